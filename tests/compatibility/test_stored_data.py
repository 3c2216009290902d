"""A data directory, a backup and model files from the first release open without data loss."""

import json
import tarfile

import numpy as np
import pytest

from models.extractors.spec import NetworkSpec
from models.networks.trainable import load_network
from tests.compatibility.interface import find_changes
from tests.compatibility.observations import (
    DATA_ARCHIVE,
    SERVICE_VARIABLES,
    embed_probe,
    list_records,
    match_probe,
)
from tests.support.api_calls import assert_status, list_all_items, sqlite_only
from tests.support.jobs import fetch_job_log, wait_for_job, wait_until
from tests.support.service import build_auth_headers, run_reid_checked, run_service
from tests.support.stores import build_settings

# Absolute, for scores and the components of unit vectors. Processors round differently.
TOLERANCE = 1e-3


@pytest.fixture
def release_files(tmp_path):
    """The directory into which the fixtures are extracted."""
    with tarfile.open(DATA_ARCHIVE) as archive:
        archive.extractall(tmp_path / "release")
    return tmp_path / "release"


@pytest.fixture
def expected(release_files):
    return json.loads((release_files / "expected.json").read_text())


def assert_same_contents(client, release_files, expected):
    assert list(find_changes(expected["records"], list_records(client))) == []
    for gallery, expected_matches in expected["matches"].items():
        matches = match_probe(client, release_files / "probe.jpg", gallery)
        np.testing.assert_allclose(matches, expected_matches, rtol=0, atol=TOLERANCE)

    def get_status(key_name, gallery):
        headers = build_auth_headers(expected["keys"][key_name])
        return client.get("/gallery", params={"gallery": gallery}, headers=headers).status_code

    assert get_status("shop-reader", "shop") == 200
    assert get_status("shop-reader", "default") in (403, 404)
    assert get_status("revoked", "shop") == 401
    erasure = client.post("/erase?gallery=shop", json={"identity": ["person-1"]})
    assert erasure.status_code == 409, "the hold on person-1 must block the erasure"


def test_data_directory_opens_and_its_interrupted_job_resumes(release_files, expected):
    variables = SERVICE_VARIABLES | {"REID_DATA_DIR": release_files / "data"}
    with run_service(key=expected["keys"]["admin"], **variables) as service:
        assert_same_contents(service.client, release_files, expected)
        job = wait_for_job(service.client, {"id": expected["interrupted_job_id"]})
        assert job["result"]["model"] == "resumed"
        messages = fetch_job_log(service.client, job)
        # The plan was read from its checkpoint, and so were the descriptors.
        assert sum(message.startswith("Training on") for message in messages) == 1
        assert any(message.startswith("Resuming") for message in messages)


def test_erasure_deletes_the_descriptor_files_of_an_interrupted_job(release_files, expected):
    job_directory = release_files / "data" / "jobs" / str(expected["interrupted_job_id"])
    variables = SERVICE_VARIABLES | {
        "REID_DATA_DIR": release_files / "data",
        "REID_LOCAL_WORKER": "false",
    }
    with run_service(key=expected["keys"]["admin"], **variables) as service:
        assert list(job_directory.glob("*.npy"))
        with service.connect("shop") as client:
            assert_status(client.post("/erase", json={"camera": ["hall"], "skip_held": True}))
        wait_until(lambda: not list(job_directory.glob("*.npy")))


def test_backup_restores(store, release_files, expected):
    variables = store | SERVICE_VARIABLES
    run_reid_checked("restore", release_files / "reid.backup", **variables)
    with run_service(key=expected["keys"]["admin"], **variables) as service:
        assert_same_contents(service.client, release_files, expected)
        jobs = list_all_items(service.client, "/jobs", gallery="shop")
        assert {job["result"]["model"] for job in jobs} == {"auto-head", "kernel-head"}


@sqlite_only
def test_exported_models_import_and_yield_the_same_vectors(store, release_files, expected):
    variables = store | SERVICE_VARIABLES
    for name in expected["vectors"]:
        run_reid_checked("models", "import", release_files / f"{name}.reid", **variables)
    with run_service(**variables) as service:
        for name, expected_vector in expected["vectors"].items():
            vector = embed_probe(service.client, release_files / "probe.jpg", name)
            np.testing.assert_allclose(vector, expected_vector, rtol=0, atol=TOLERANCE)
        [extractor] = assert_status(service.client.get("/models/random-osnet"))["extractors"]
    # Training loads the stored weights strictly, by the attribute names of the PyTorch modules.
    network_directory = build_settings(store).model_store / extractor["folder"]
    network = load_network(NetworkSpec.model_validate(extractor), network_directory)
    assert network.architecture == extractor["architecture"]
