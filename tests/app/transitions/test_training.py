"""Tests that training fits travel times, and that they are stored with the model."""

import json
from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.database.transitions import transition_models
from tests.support.api_calls import (
    assert_status,
    draw_person_jpeg,
    list_all_items,
    post_files,
    sqlite_only,
)
from tests.support.jobs import run_training, wait_for_success
from tests.support.service import run_reid_checked
from tests.support.stores import fetch_rows
from tests.support.synthetic_cameras import draw_camera_jpeg
from tests.support.travel import START_TIME, TRAVEL_SECONDS, upload_walks

pytestmark = sqlite_only


def test_travel_times_are_trained_exported_and_removed_with_the_model(service, api, tmp_path):
    upload_walks(api, range(20))
    model = run_training(api, extractors=["gog"], activate="always")["model"]
    transitions = list_all_items(api, "/transitions")
    routes = {(item["from_camera"], item["to_camera"]): item for item in transitions[:2]}
    assert routes.keys() == {("door", "hall"), ("hall", "yard")}
    assert routes["door", "hall"]["median_seconds"] == pytest.approx(TRAVEL_SECONDS, abs=6)
    fields = {"camera": "door", "captured_at": (START_TIME + timedelta(hours=1)).isoformat()}
    response = post_files(api, "/match?rerank=spatiotemporal", draw_camera_jpeg(3, 0, 2), **fields)
    assert assert_status(response)["warnings"] == []

    file, copy_name = tmp_path / "model.safetensors", f"{model}-copy"
    run_reid_checked("models", "export", model, file, **service.variables)
    run_reid_checked("models", "import", file, "--name", copy_name, **service.variables)
    wait_for_success(api, api.post(f"/models/{copy_name}/activate"))
    assert_status(api.delete(f"/models/{model}"), 204)
    assert list_all_items(api, "/transitions") == transitions
    assert fetch_rows(service.variables, sa.select(transition_models).filter_by(model=model)) == []


@pytest.mark.slow
def test_the_benchmark_reads_and_reports_market_times(store, tmp_path):
    directories = {
        "bounding_box_train": range(1, 17),
        "bounding_box_test": range(17, 29),
        "query": range(17, 29),
    }
    for directory, person_ids in directories.items():
        (tmp_path / directory).mkdir()
        for person in person_ids:
            appearance_id = (
                person if person < 17 else person // 2
            )  # Test pairs differ only in time.
            for camera in range(3):
                for shot in [2] if directory == "query" else [0, 1]:
                    frame = 9000 * person + 1500 * camera + 25 * shot
                    name = f"{person:04}_c{camera + 1}s1_{frame:06}_00.jpg"
                    (tmp_path / directory / name).write_bytes(
                        draw_person_jpeg(appearance_id, camera, shot + 3 * person)
                    )
    arguments = "benchmark", "market1501", tmp_path
    baseline_result, reranked_result = (
        json.loads(run_reid_checked(*arguments, "--json", *options, **store))
        for options in ([], ["--rerank", "spatiotemporal"])
    )
    assert [
        result["settings"]["options"]["times"] for result in (baseline_result, reranked_result)
    ] == [False, True]
    assert reranked_result["map"] > baseline_result["map"] + 10
    options = "--rerank", "spatiotemporal", "--rerank", "manifold", "--method", "auto"
    assert "pass only once" in run_reid_checked(*arguments, *options, "--extractors=gog", **store)
