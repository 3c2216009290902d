"""Writes `fixtures/` by running a released version on synthetic images.

    git worktree add ../released 3a46f59
    python -m tests.compatibility.generate_fixtures ../released

The fixtures represent users' stored data: never regenerate them to make a test pass.
"""

import json
import os
import signal
import sqlite3
import sys
import tarfile
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from safetensors.torch import save_file

from tests.compatibility import interface
from tests.compatibility.observations import (
    DATA_ARCHIVE,
    SERVICE_VARIABLES,
    embed_probe,
    list_records,
    match_probe,
)
from tests.models.networks.random_weights import convert_to_torchreid, create_random_osnet
from tests.support.api_calls import assert_status, draw_person_jpeg, upload_images
from tests.support.jobs import run_training, wait_until
from tests.support.processes import find_descendants, find_module_process
from tests.support.service import build_auth_headers, run_reid_checked, run_service
from tests.support.synthetic_cameras import draw_camera_jpeg, populate_gallery
from tests.support.tiny_network import PREPROCESSING_OPTIONS, save_network

EXPORTED_MODELS = ("auto-head", "kernel-head", "random-osnet")


def populate_galleries(service):
    """Fill `default` under `gog`, and `shop` under a trained head, with holds and a probe."""
    upload_images(
        service.client, *(draw_person_jpeg(person, 1) for person in range(6)), camera="hall"
    )
    upload_images(service.client, draw_person_jpeg(3), path="/probes", camera="door")
    assert_status(service.client.post("/galleries", json={"name": "shop", "model": "cells"}), 201)
    with service.connect("shop") as client:
        image_ids = list(populate_gallery(client, range(16)))
        base_request = {"extractors": ["cells"], "holdout": 0.25}
        run_training(
            client, method="mkssl", name="kernel-head", activate="never", rounds=1, **base_request
        )
        run_training(client, method="auto", name="auto-head", activate="always", **base_request)
        assert_status(client.patch("/cameras/yard", json={"name": "garden"}))
        client.post("/holds", json={"identity": "person-1", "reason": "case 1"}).raise_for_status()
        client.post("/holds", json={"image": image_ids[0]}).raise_for_status()


def export_models(output_directory, variables):
    """Export each model, and return its vector of the probe. The OSNet has seeded weights."""
    with tempfile.TemporaryDirectory() as scratch_directory:
        weights_path = Path(scratch_directory, "osnet.safetensors")
        # Values that bfloat16 can represent compress to half the size.
        weights = {
            name: tensor.bfloat16().to(tensor.dtype)
            for name, tensor in convert_to_torchreid(create_random_osnet("plain")).items()
        }
        save_file(weights, weights_path)
        variables = variables | {"REID_DATA_DIR": Path(scratch_directory, "data")}
        run_reid_checked("restore", output_directory / "reid.backup", **variables)
        run_reid_checked("models", "add", weights_path, "--name", "random-osnet", **variables)
        key = run_reid_checked("keys", "create", "exporter", "--role", "admin", **variables).strip()
        for name in EXPORTED_MODELS:
            run_reid_checked(
                "models", "export", name, output_directory / f"{name}.reid", **variables
            )
        with run_service(key=key, **variables) as service:
            probe_path = output_directory / "probe.jpg"
            return {name: embed_probe(service.client, probe_path, name) for name in EXPORTED_MODELS}


def interrupt_training(service):
    """Start a training job, kill every process of the service while it fits, and return its id."""
    body = {"method": "mkssl", "name": "resumed", "extractors": ["cells"], "activate": "never"}
    job_id = assert_status(service.client.post("/train?gallery=shop", json=body), 202)["id"]
    job_pid = wait_until(lambda: find_module_process(service.process.pid, "worker.execute", job_id))
    [database_path] = service.data_directory.glob("*.db")
    while True:
        os.kill(job_pid, signal.SIGSTOP)
        with closing(sqlite3.connect(database_path)) as connection:
            [[stage]] = connection.execute("SELECT stage FROM jobs WHERE id = ?", [job_id])
        if stage == "fitting":
            break
        os.kill(job_pid, signal.SIGCONT)
        time.sleep(0.002)
    for pid in [service.process.pid, *find_descendants(service.process.pid)]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return job_id


def generate_stored_data(output_directory, variables):
    """Write a data directory, a backup, model files, and the release's `expected.json`."""
    probe_path = output_directory / "probe.jpg"
    probe_path.write_bytes(draw_camera_jpeg(3, 0, 1))
    with tempfile.TemporaryDirectory() as scratch_directory:
        save_network(network_path := Path(scratch_directory, "cells.onnx"))
        run_reid_checked(
            "models", "add", network_path, "--name", "cells", *PREPROCESSING_OPTIONS, **variables
        )
    with run_service(**variables) as service:
        document = assert_status(service.client.get("/openapi.json"))
        interface.write_recording(
            interface.OPENAPI_RECORDING, interface.summarize_openapi(document)
        )
        populate_galleries(service)
        keys = {
            name: run_reid_checked("keys", "create", name, *options, **variables).strip()
            for name, options in {
                "admin": ("--role", "admin"),
                "shop-reader": ("--role", "read", "--gallery", "shop"),
                "revoked": ("--role", "write"),
            }.items()
        }
        run_reid_checked("keys", "revoke", "revoked", **variables)
        client = service.client
        client.headers.update(build_auth_headers(keys["admin"]))
        run_reid_checked("backup", output_directory / "reid.backup", **variables)
        expected = {
            "keys": keys,
            "records": list_records(client),
            "matches": {
                name: match_probe(client, probe_path, name) for name in ("default", "shop")
            },
            "vectors": export_models(output_directory, variables),
            "interrupted_job_id": interrupt_training(service),
        }
    (output_directory / "expected.json").write_text(json.dumps(expected))


def remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def generate_fixtures(release_directory):
    interface.FIXTURE_DIRECTORY.mkdir(exist_ok=True)
    commands = interface.summarize_commands(PYTHONPATH=release_directory)
    interface.write_recording(interface.HELP_RECORDING, commands)
    with tempfile.TemporaryDirectory() as directory_name:
        output_directory = Path(directory_name)
        data_directory = output_directory / "data"
        variables = SERVICE_VARIABLES | {
            "PYTHONPATH": release_directory,
            "REID_DATA_DIR": data_directory,
        }
        generate_stored_data(output_directory, variables)
        with tarfile.open(DATA_ARCHIVE, "w:xz") as archive:
            for path in sorted(output_directory.iterdir()):
                archive.add(path, path.name, filter=remove_owner)


if __name__ == "__main__":
    generate_fixtures(Path(sys.argv[1]).resolve())
