"""Tests `reid serve`."""

import json
import socket
import stat
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support.api_calls import (
    assert_status,
    draw_person_jpeg,
    embed_files,
    get_ids,
    get_match_response,
    list_all_items,
    search_by_file,
    sqlite_only,
    upload_images,
)
from tests.support.service import run_reid, run_service

# Python runs this at the start of each process. It blocks and logs non-loopback calls.
AUDIT_HOOK = """
import atexit, json, os, pathlib, sys

calls = []

def block_network_calls(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect", "socket.sendto"):
        if "127.0.0.1" not in repr(arguments[:1] if "info" in event else arguments[1:]):
            calls.append(repr(arguments))
            raise OSError("no network")

def write_report():
    module_names = [name for name, module in sys.modules.items() if module]
    file = pathlib.Path(__file__).with_name(f"{os.getpid()}.json")
    file.write_text(json.dumps({"modules": module_names, "calls": calls}))

sys.addaudithook(block_network_calls)
atexit.register(write_report)
"""


def get_startup_error(*arguments, **variables):
    result = run_reid("serve", *arguments, **variables)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


@pytest.mark.slow_with(database="sqlite")
def test_acknowledged_writes_persist_after_sigkill(store):
    with run_service(**store) as service:
        api = service.client
        image_ids = upload_images(
            api, *map(draw_person_jpeg, range(5)), identity=list("abcde"), camera="gate"
        )
        [probe_id] = upload_images(api, draw_person_jpeg(1, 1), path="/probes")
        [deleted_id] = upload_images(api, draw_person_jpeg(9))
        assert_status(api.delete(f"/gallery/{deleted_id}"), 204)
        assert_status(api.patch(f"/gallery/{image_ids[1]}", json={"identity": "bo"}))
        initial_state = (
            list_all_items(api),
            get_match_response(api, probe=probe_id),
            api.get(f"/probes/{probe_id}/image").content,
        )
        service.process.kill()
    with run_service(**store) as service:
        api = service.client
        restarted_state = (
            list_all_items(api),
            get_match_response(api, probe=probe_id),
            api.get(f"/probes/{probe_id}/image").content,
        )
        assert restarted_state == initial_state
        assert upload_images(api, draw_person_jpeg(0), camera="gate") == image_ids[:1]
        assert upload_images(api, draw_person_jpeg(9))[0] > deleted_id

        with service.create_gallery() as other_client:
            for source, target in ((api, other_client), (other_client, api)):
                names = [client.params.get("gallery", "default") for client in (source, target)]
                assert_status(
                    api.post("/galleries/merge", json={"sources": names[:1], "into": names[1]})
                )
        assert sorted(get_ids(search_by_file(api))) == get_ids(list_all_items(api))
        assert len(list_all_items(api)) == 6


@sqlite_only
def test_files_are_private_and_erased_data_is_absent_from_disk_and_log(store):
    directory = Path(store["REID_DATA_DIR"])

    def read_all_files():
        return b"".join(file.read_bytes() for file in directory.rglob("*") if file.is_file())

    with run_service(**store) as service:
        _, erased_id = upload_images(
            service.client,
            draw_person_jpeg(0),
            draw_person_jpeg(1),
            identity=["Ada Kept", "Bo Erased"],
        )
        erased_patterns = b"Bo Erased", draw_person_jpeg(1)[-60:]
        assert search_by_file(service.client, identity="Bo Erased")
        assert all(pattern in read_all_files() for pattern in erased_patterns)
        assert_status(service.client.delete(f"/gallery/{erased_id}"), 204)
        assert not any(pattern in read_all_files() for pattern in erased_patterns)
        assert b"Ada Kept" in read_all_files()
        assert "Erased" not in service.log
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700


@sqlite_only
def test_serving_loads_no_torch_or_telemetry_and_opens_no_connections(store, tiny_model, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AUDIT_HOOK)
    user_directory = tmp_path / "own"
    user_directory.mkdir()
    for name in ("app", "models", "worker"):
        (user_directory / f"{name}.py").write_text(
            "raise SystemExit('a file of the user was imported')"
        )
    store = store | {"PYTHONPATH": tmp_path, "REID_MODEL": "tiny"}
    add_result = run_reid("models", "add", *tiny_model, cwd=user_directory, **store)
    assert add_result.returncode == 0, add_result.stderr
    with run_service(cwd=user_directory, **store) as service:
        upload_images(service.client, draw_person_jpeg())
        assert len(search_by_file(service.client, rerank="manifold")) == 1
        assert len(embed_files(service.client, draw_person_jpeg())[0]) == 96
    reports = {int(file.stem): json.loads(file.read_text()) for file in tmp_path.glob("*.json")}
    gateway_modules = reports[service.process.pid]["modules"]
    assert "openvino" in gateway_modules
    assert "torch" not in gateway_modules
    for report in reports.values():
        assert report["calls"] == []
        assert not {"openvino_telemetry", "opentelemetry.sdk"} & set(report["modules"])


@sqlite_only
def test_first_start_without_the_hub_falls_back_to_gog_and_persists_it(store, tmp_path):
    requested_paths = []

    class EmptyHub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested_paths.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        store = store | {
            "REID_MODEL": "",
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": tmp_path / "hub",
            "HF_HUB_CACHE": tmp_path / "hub",
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "*",
        }
        for is_first_start in (True, False):
            requested_paths.clear()
            with run_service(**store) as service:
                assert assert_status(service.client.get("/ready"))["model"] == "gog"
                assert ("reid models activate osnet-ain" in service.log) == is_first_start
                assert (
                    any(path.startswith("/kaiyangzhou/osnet/") for path in requested_paths)
                    == is_first_start
                )
        hub.shutdown()


@sqlite_only
class TestStartupErrors:
    def test_missing_configured_model_is_reported(self, store, tmp_path):
        missing_path = tmp_path / "missing.pth"
        assert str(missing_path) in get_startup_error(
            "--port", 0, **store | {"REID_MODEL": missing_path}
        )

    @pytest.mark.parametrize(
        ("arguments", "variables"), [(["--host", "0.0.0.0"], {}), ([], {"REID_HOST": "::"})]
    )
    def test_non_loopback_address_without_a_key_is_rejected(self, store, arguments, variables):
        invalid_model_store = store | {
            "REID_MODEL": "missing.pth"
        }  # The address is rejected before the model is loaded.
        assert "reid keys create" in get_startup_error(
            "--port", 0, *arguments, **invalid_model_store, **variables
        )

    def test_port_in_use_is_reported(self, store):
        with socket.create_server(("127.0.0.1", 0)) as listening_socket:
            assert "--port" in get_startup_error(
                "--port", listening_socket.getsockname()[1], **store
            )

    def test_invalid_setting_is_reported(self, store):
        assert "max_k" in get_startup_error("--port", 0, **store, REID_MAX_K="many").lower()
