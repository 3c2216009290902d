"""Tests `reid models export` and `reid models import`."""

import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tests.support.api_calls import assert_status, embed_files, list_all_items, sqlite_only
from tests.support.jobs import run_training
from tests.support.service import run_reid, run_reid_checked, run_service
from tests.support.synthetic_cameras import draw_camera_jpeg, populate_gallery

pytestmark = sqlite_only


@pytest.mark.slow
def test_a_model_with_a_network_yields_the_same_vectors_after_import(
    service, api, store, tiny_model, tmp_path
):
    file, probes = tmp_path / "model.reid", [draw_camera_jpeg(70, camera) for camera in range(3)]
    cameras = ["door", "hall", "unseen"]
    run_reid_checked("models", "add", *tiny_model, **service.variables)
    populate_gallery(api, range(12))
    model = run_training(api, extractors=["tiny", "whos"], activate="always")["model"]
    run_reid_checked("models", "export", model, file, **service.variables)
    assert "new file" in run_reid("models", "export", model, file, **service.variables).stderr

    run_reid_checked("models", "import", file, "--name", "moved", **store)
    assert "taken" in run_reid("models", "import", file, "--name", "moved", **store).stderr
    with run_service(**store | {"REID_MODEL": "moved"}) as other_service:
        imported_vectors = embed_files(other_service.client, *probes, camera=cameras)
        record = assert_status(other_service.client.get("/models/moved"))
    assert np.array(imported_vectors) == pytest.approx(
        np.array(embed_files(api, *probes, camera=cameras)), abs=1e-5
    )
    assert (record["cameras"], record["training"]["job"]) == (["door", "hall", "yard"], None)


def test_corrupt_and_foreign_files_are_rejected(service, trained_gallery, tmp_path):
    valid_path, invalid_path = tmp_path / "good", tmp_path / "bad"
    run_reid_checked("models", "export", trained_gallery.model, valid_path, **service.variables)
    data, tensors, initial_models = (
        valid_path.read_bytes(),
        load_file(valid_path),
        list_all_items(service.client, "/models"),
    )
    with safe_open(valid_path, "numpy") as file:
        metadata = file.metadata()
    edited_metadata = json.dumps(json.loads(metadata["model"]) | {"dimension": 3})

    for corrupt_file, message in [
        (lambda: invalid_path.write_bytes(data[:-100]), "damaged"),
        (lambda: invalid_path.write_bytes(data[:-1] + bytes([data[-1] ^ 1])), "checksum"),
        (lambda: invalid_path.write_bytes(draw_camera_jpeg(0, 0)), "not an exported model"),
        (
            lambda: save_file({"weight": np.ones(3)}, invalid_path),
            "`reid models add` takes weights",
        ),
        (lambda: save_file(tensors, invalid_path, metadata | {"reid": "2"}), "later release"),
        (
            lambda: save_file(tensors, invalid_path, metadata | {"model": edited_metadata}),
            "checksum",
        ),
    ]:
        corrupt_file()
        result = run_reid("models", "import", invalid_path, "--name", "spoilt", **service.variables)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert message in result.stderr
    assert list_all_items(service.client, "/models") == initial_models
