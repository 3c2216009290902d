"""Tests that imported boxes and numeric labels reach the service and its exports."""

import csv

from tests.app.importing.scenes import encode_frame, write_files
from tests.support.api_calls import assert_status, list_all_items
from tests.support.service import run_reid_checked


def test_a_mot_box_is_exported_and_integer_labels_are_text(api, tmp_path):
    boxes = "0,7,25,51,73,151,0.9,4,-1\n0,8,1,1,91,31,0.9,0,-1"
    write_files(tmp_path, {"run.txt": boxes, "frames/1.png": encode_frame(0)})
    run_reid_checked(
        *("import", tmp_path / "run.txt", "--frames", tmp_path / "frames", "--camera", "lobby"),
        *("--box-format", "xyxy", "--person-class", 4),
        *("--url", api.base_url, "--gallery", api.params["gallery"]),
    )
    [image] = list_all_items(api)
    assert (image["width"], image["height"]) == (48, 100)
    labels = {"identity": 17, "camera": 2, "track": 2**64 - 2}
    assert_status(api.patch(f"/gallery/{image['id']}", json=labels))
    for value in (True, 1.5):
        assert api.patch(f"/gallery/{image['id']}", json={"track": value}).status_code == 422
    [row] = csv.DictReader(api.get("/export/labels").content.decode("utf-8-sig").splitlines())
    assert [row[name] for name in (*labels, "box")] == ["17", "2", str(2**64 - 2), "24,50,48,100"]
