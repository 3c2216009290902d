"""Tests the /identities and /timeline routes."""

from urllib.parse import quote

import pytest
import sqlalchemy as sa

from app.database.tables import galleries, identity_marks
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    list_all_items,
    search_by_file,
    upload_images,
)
from tests.support.stores import fetch_rows, open_database

SPECIAL_NAME = "a/b?c=%2F <i>\n"


@pytest.fixture
def image_ids(api):
    upload_images(api, draw_person_jpeg(9), path="/probes", identity="p1")
    seconds = [0, 50, 100, 30, 400, None]
    return upload_images(
        api,
        *map(draw_person_jpeg, range(8)),
        identity=["p1"] * 6 + [SPECIAL_NAME, ""],
        camera=["gate", "gate", "gate", "lift", "gate", "gate", "lift", ""],
        captured_at=[
            "" if offset is None else f"2030-01-01T00:{offset // 60:02}:{offset % 60:02}Z"
            for offset in [*seconds, None, None]
        ],
    )


def get_identity_counts(api):
    identities = list_all_items(api, "/identities", limit=1)
    return {item["name"]: (item["images"], item["probes"]) for item in identities}


def test_an_identity_is_counted_renamed_and_erased(api, image_ids):
    assert get_identity_counts(api) == {"p1": (6, 1), SPECIAL_NAME: (1, 0)}
    identity_summary = assert_status(api.get("/identities/p1"))
    assert (identity_summary["cameras"], identity_summary["cover"]) == (2, image_ids[0])
    assert identity_summary["last_captured_at"] == "2030-01-01T00:06:40Z"
    assert "merge" in assert_problem(api.patch("/identities/p1", json={"name": SPECIAL_NAME}), 409)
    assert len(search_by_file(api, identity="p1")) == 6
    assert assert_status(api.patch("/identities/p1", json={"name": "p2"})) == identity_summary | {
        "name": "p2"
    }
    assert (search_by_file(api, identity="p1"), len(search_by_file(api, identity="p2"))) == ([], 6)
    assert_status(api.delete("/identities/p2"), 204)
    assert_status(api.delete(f"/identities/{quote(SPECIAL_NAME, '')}"), 204)
    assert (get_ids(list_all_items(api)), list_all_items(api, "/probes")) == (image_ids[-1:], [])
    assert "'p2'" in assert_problem(api.delete("/identities/p2"), 404)


def test_merge_and_split_are_atomic(api, image_ids):
    initial_counts, split_body = get_identity_counts(api), {"identity": "p1", "into": "p2"}
    assert_problem(
        api.post("/identities/merge", json={"sources": [SPECIAL_NAME, "none"], "into": "p1"}), 404
    )
    assert_problem(api.post("/identities/merge", json={"sources": ["p1"], "into": "p1"}), 422)
    assert_problem(api.post("/identities/split", json=split_body | {"images": image_ids[5:7]}), 409)
    assert get_identity_counts(api) == initial_counts
    assert_status(api.post("/identities/split", json=split_body | {"images": image_ids[4:6]}))
    assert_status(api.post("/identities/merge", json={"sources": [SPECIAL_NAME], "into": "p2"}))
    assert get_identity_counts(api) == {"p1": (4, 1), "p2": (3, 0)}
    assert sorted(get_ids(search_by_file(api, identity="p2"))) == image_ids[4:7]


def test_relabelling_moves_holdout_assignments_and_training_takes_precedence(
    service, api, image_ids
):
    gallery_id_query = (
        sa.select(galleries.c.id).filter_by(name=api.params["gallery"]).scalar_subquery()
    )
    with open_database(service.variables) as database, database.write() as connection:
        for name, held_out in (("p1", True), (SPECIAL_NAME, False)):
            assignment = {"gallery_id": gallery_id_query, "identity": name, "held_out": held_out}
            connection.execute(identity_marks.insert().values(assignment))

    def read_holdout_assignments():
        query = sa.select(identity_marks.c["identity", "held_out"]).filter_by(
            gallery_id=gallery_id_query
        )
        return dict(fetch_rows(service.variables, query))

    assert_status(api.patch("/identities/p1", json={"name": "p2"}))
    assert_status(
        api.post(
            "/identities/split", json={"identity": "p2", "images": image_ids[:1], "into": "p3"}
        )
    )
    assert read_holdout_assignments() == {"p2": True, "p3": True, SPECIAL_NAME: False}
    assert_status(api.post("/identities/merge", json={"sources": [SPECIAL_NAME], "into": "p3"}))
    assert read_holdout_assignments() == {"p2": True, "p3": False}


def test_a_timeline_joins_each_cameras_images_into_visits(api, image_ids):
    def list_visits(**query):
        items = list_all_items(api, "/timeline", identity="p1", limit=3, **query)
        return [
            (visit["camera"], visit["start"] and visit["start"][14:19], visit["images"])
            for visit in items
        ]

    later_visits = [("lift", "00:30", 1), ("gate", "06:40", 1), ("gate", None, 1)]
    assert list_visits() == [("gate", "00:00", 3), *later_visits]
    assert list_visits(gap=300, camera="gate") == [("gate", "00:00", 4), later_visits[-1]]
    assert list_all_items(api, "/timeline", identity="p1")[0]["cover"] == image_ids[1]
    assert_problem(api.get("/timeline", params={"identity": "none"}), 404)
    assert_problem(api.get("/timeline"), 422)
