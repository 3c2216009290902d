"""Tests `reid import`, `reid match`, `reid export` and their HTTP client."""

import csv
import json
import socket
from datetime import UTC, datetime

import pytest
from PIL import Image

from app.importing.entries import ImportEntry
from app.importing.uploader import upload_entries
from reid_client import Client, File, ServiceError
from tests.support.api_calls import draw_person_jpeg, list_all_items, sqlite_only, upload_images
from tests.support.service import run_reid, run_reid_checked, run_service

pytestmark = sqlite_only


def test_match_searches_with_a_stored_track(api):
    files = [draw_person_jpeg(0, 0, shot) for shot in range(3)]
    image_ids = upload_images(api, *files, camera="door", track=["a", "a", "b"])
    track_id = api.get(f"/gallery/{image_ids[0]}").json()["track_id"]
    options = "--url", api.base_url, "--gallery", api.params["gallery"], "--json"
    result = run_reid("match", "--probe-track", track_id, *options)
    assert [match["id"] for match in json.loads(result.stdout)["matches"]] == image_ids[2:]
    assert "either image files or --probe-track" in run_reid("match", *options).stderr


def test_images_are_imported_once_then_matched_and_exported(service, tmp_path):
    names = ["=1+1", "007", "\x1b[31m"]
    for person, name in enumerate(names):
        (directory := tmp_path / "people" / name).mkdir(parents=True)
        for shot in range(2):
            (directory / f"{shot}.jpg").write_bytes(draw_person_jpeg(person, 0, shot))
    (directory / "cut.jpg").write_bytes(draw_person_jpeg()[:900])
    target_options = "--url", service.client.base_url, "--gallery", tmp_path.name

    result = run_reid(
        "import",
        tmp_path / "people",
        "--layout=people",
        "--create",
        "--camera",
        "gate",
        *target_options,
    )
    assert result.returncode == 1
    assert result.stdout.startswith("Refused \\x1b[31m/cut.jpg: the image is truncated")
    assert result.stdout.endswith("Added 6, already there 0, refused 1.\n")

    run_reid_checked(
        "export",
        labels_path := tmp_path / "people" / "labels.csv",
        "--identity",
        "=1+1",
        *target_options,
    )
    rows = list(csv.DictReader(labels_path.read_text("utf-8-sig").splitlines()))
    assert [(row["identity"], row["camera"]) for row in rows] == [("'=1+1", "gate")] * 2
    reimport_summary = json.loads(
        run_reid_checked("import", labels_path, "--json", *target_options)
    )
    assert reimport_summary == {"added": 0, "repeated": 2, "refused": []}

    (probe_path := tmp_path / "who.jpg").write_bytes(draw_person_jpeg(2, 0, 1))
    output_options = "--sheet", tmp_path / "sheet.png", "--csv", tmp_path / "found.csv"
    table = run_reid_checked("match", probe_path, "-k", 3, *output_options, *target_options)
    assert ("\\x1b[31m" in table, "\x1b[31m" in table, "1.000" in table) == (True, False, True)
    matches = list(csv.DictReader((tmp_path / "found.csv").read_text("utf-8-sig").splitlines()))
    assert (len(matches), matches[0]["identity"]) == (3, names[2])
    assert Image.open(tmp_path / "sheet.png").width == 4 * 120 + 8


def test_the_client_preserves_labels_and_reports_errors(api):
    time = datetime(2030, 5, 17, 9, 30, tzinfo=UTC)
    labels = {"identity": "a&b", "captured_at": time, "box": (1, 2, 50, 100), "metadata": {"n": 1}}
    with Client(str(api.base_url), gallery=api.params["gallery"]) as client:
        response = client.add(
            File("a", draw_person_jpeg(), labels),
            File("b", draw_person_jpeg(1)),
            File("c", b"text"),
        )
        first_item, second_item = response.items
        assert (first_item.box, first_item.metadata, second_item.identity) == (
            [1, 2, 50, 100],
            {"n": 1},
            None,
        )
        assert [error.index for error in response.errors + client.add(File("c", b"")).errors] == [
            2,
            0,
        ]
        assert client.match(File("who", draw_person_jpeg(1)), k=1).matches[0].id == second_item.id
        assert [item.id for item in client.images(since=time, identity=["a&b"])] == [first_item.id]
        client.label(second_item.id, "a&b")
        assert [(item.name, item.images) for item in client.identities()] == [("a&b", 2)]
        assert [visit.start for visit in client.timeline("a&b")] == [time, None]
        client.erase(first_item.id)
        with pytest.raises(ServiceError, match=f"no image {first_item.id}") as exception_info:
            client.crop(first_item.id)
        assert exception_info.value.status == 404


def test_batch_size_is_reduced_to_the_service_limit(store):
    entries = [
        ImportEntry(f"{index}.jpg", lambda index=index: draw_person_jpeg(index))
        for index in range(7)
    ]
    with run_service(**store, REID_MAX_REQUEST_FILES=2, REID_LOCAL_WORKER=False) as service:
        with Client(str(service.client.base_url)) as client:
            assert sum(summary.added for summary in upload_entries(client, entries, "probes")) == 7
        assert len(list_all_items(service.client, "/probes")) == 7


def test_an_unreachable_service_is_reported(database):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        result = run_reid("export", REID_PORT=unlistening_socket.getsockname()[1])
    assert (result.returncode, "is `reid serve` running?" in result.stderr) == (1, True)
