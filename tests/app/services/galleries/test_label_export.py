"""Tests that the label export, which reads columns, equals the CSV of the listed records."""

from app.database import listing
from app.escaping import iterate_csv_chunks
from app.schemas.label_export import LABEL_COLUMNS, fill_frame_boxes
from reid_client.responses import ImageRecord
from tests.support.api_calls import assert_status, list_all_items
from tests.support.vector_gallery import VectorGallery
from tests.support.vectors import generate_vectors, post_vectors_json

ITEMS = [
    {},
    {"identity": "=cmd()", "camera": 'a "b", c', "track": "x;@y", "external_id": "-1"},
    {"identity": "王\\芳 \N{GRINNING FACE}", "camera": "null", "track": "[1, 2]"},
    {"captured_at": "2026-05-17T09:00:00Z"},
    {"captured_at": "2026-05-17T09:00:00.5+02:00"},
    {"captured_at": "2026-05-17T09:00:10.000001Z"},
    {"captured_at": "0987-01-02T03:04:05Z"},
    {"metadata": {"video": "a.mp4", "box": [1, 2, 3, 4]}},
    {"metadata": {"box": [1, 2, 3, 4]}},
    {"metadata": {"frame": 7, "box": [1.5, 2, 3, 4]}},
    {"metadata": {}},
]


def test_export_equals_the_csv_of_the_records(application, monkeypatch):
    monkeypatch.setattr(listing, "_PAGE_SIZE", 3)
    gallery = VectorGallery(*application)
    vectors = generate_vectors(len(ITEMS))
    items = [item | {"vector": vector} for item, vector in zip(ITEMS, vectors, strict=True)]
    assert not assert_status(post_vectors_json(gallery.client, *items), 201)["errors"]
    records = [ImageRecord(**record) for record in list_all_items(gallery.client)]
    expected = "".join(iterate_csv_chunks(LABEL_COLUMNS, fill_frame_boxes(records)))
    assert expected.count('"1,2,3,4"') == 1
    assert gallery.client.get("/export/labels").content.decode("utf-8-sig") == expected
