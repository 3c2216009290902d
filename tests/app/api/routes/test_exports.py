"""Tests the /export routes."""

import csv
import io
import json

from hypothesis import given
from hypothesis import strategies as st

from app.escaping import unescape_formula
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_match_response,
    sqlite_only,
    upload_images,
)
from tests.support.service import run_reid_checked


def parse_csv(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    assert response.content.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))


@sqlite_only
def test_label_export_is_filtered_escaped_and_equal_to_the_command_output(api, tmp_path):
    upload_images(
        api,
        *map(draw_person_jpeg, range(3)),
        identity=["=cmd()", "王,芳", "Bo"],
        camera=["a", "a", "b"],
    )
    upload_images(api, draw_person_jpeg(), path="/probes", camera="a")
    response = api.get("/export/labels", params={"camera": "a"})
    assert [row["identity"] for row in parse_csv(response)] == ["'=cmd()", "王,芳"]
    options = "--url", api.base_url, "--gallery", api.params["gallery"]
    run_reid_checked("export", tmp_path / "labels.csv", "--camera", "a", *options)
    assert (tmp_path / "labels.csv").read_bytes() == response.content


def test_label_export_includes_every_page(service):
    assert_status(service.client.post("/models", json={"name": "exported", "dimension": 2}), 201)
    with service.create_gallery(model="exported") as api:
        assert parse_csv(api.get("/export/labels")) == []
        for start in (0, 700, 1400):
            items = [{"vector": [1, 0], "external_id": str(start + index)} for index in range(700)]
            assert_status(api.post("/vectors", json={"model": "exported", "items": items}), 201)
        rows = parse_csv(api.get("/export/labels"))
    assert [row["external_id"] for row in rows] == list(map(str, range(2100)))


@sqlite_only
def test_errors_are_problem_documents(api):
    assert_problem(api.get("/export/labels", params={"gallery": "none"}), 404)
    assert "cameras" in assert_problem(api.get("/export/labels", params={"cameras": "a"}), 422)
    assert "matches" in assert_problem(api.post("/export/matches", json={}), 422)


@sqlite_only
def test_match_export_escapes_formulas(api):
    probe_image_id, matched_image_id = upload_images(api, draw_person_jpeg(), draw_person_jpeg(1))
    result = get_match_response(api, image=probe_image_id)
    [top_match] = result["matches"]

    @given(st.text('=+-@\t\r\n;," é1', min_size=1))
    def check_export(name):
        body = result | {"matches": [top_match | {"identity": name}]}
        [row] = parse_csv(api.post("/export/matches", json=body))
        assert (int(row["id"]), float(row["score"])) == (matched_image_id, top_match["score"])
        assert not row["identity"].lstrip().startswith(tuple("=+-@"))
        assert unescape_formula(row["identity"]) == name

    check_export()
    surrogate_body = json.dumps({"matches": [top_match | {"identity": "\ud800"}]})
    headers = {"content-type": "application/json"}
    assert (
        parse_csv(api.post("/export/matches", content=surrogate_body, headers=headers))[0][
            "identity"
        ]
        == "?"
    )
