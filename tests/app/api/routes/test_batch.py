"""Tests POST /match/batch."""

import pytest

from reid_client import Client, File
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    embed_files,
    get_ids,
    get_match_response,
    post_files,
    sqlite_only,
    upload_images,
)


def post_batch(client, *queries, params=None, **fields):
    return client.post("/match/batch", json={"queries": queries, **fields}, params=params)


def remove_indices(items):
    return [{name: value for name, value in item.items() if name != "index"} for item in items]


@pytest.fixture
def image_ids(api):
    identities = [0, 0, 1, 1, 2, 2]
    files = [draw_person_jpeg(person, index % 2) for index, person in enumerate(identities)]
    return upload_images(
        api, *files, identity=list(map(str, identities)), camera=["door", "hall"] * 3
    )


@pytest.mark.parametrize(
    "options", [{"k": 2, "camera": "hall"}, {"group_by": "identity", "rerank": "k-reciprocal"}]
)
def test_each_result_equals_that_of_a_single_search(api, image_ids, options):
    [probe_id], [vector] = (
        upload_images(api, draw_person_jpeg(1, 2), path="/probes"),
        embed_files(api, draw_person_jpeg(1, 2)),
    )
    id_queries = [{"image": image_ids[1]}, {"probe": probe_id}, {"image": image_ids[1]}]
    items = assert_status(
        post_batch(api, {"vector": vector}, *id_queries, model="gog", params=options)
    )["items"]
    items += assert_status(post_files(api, "/match/batch", draw_person_jpeg(1, 2), params=options))[
        "items"
    ]
    single_results = [
        get_match_response(api, **query, **options)
        for query in (id_queries[1], *id_queries, id_queries[1])
    ]
    assert [item["index"] for item in items] == [0, 1, 2, 3, 0]
    for item, expected in zip(remove_indices(items), single_results, strict=True):
        assert item.keys() == expected.keys()
        assert item["searched"] == expected["searched"]
        assert get_ids(item["matches"]) == get_ids(expected["matches"])


@sqlite_only
def test_invalid_query_does_not_fail_the_batch(api, image_ids):
    queries = (
        {"probe": image_ids[0]},
        {"image": image_ids[0]},
        {"vector": [1]},
        {"probe": 1, "image": 1},
    )
    items, errors = assert_status(post_batch(api, *queries, model="gog"), 207).values()
    assert [item["index"] for item in items] == [1]
    assert [(item["index"], item["status"]) for item in errors] == [(0, 404), (2, 422), (3, 422)]
    with Client(str(api.base_url), gallery=api.params["gallery"]) as client:
        result = client.match_each(File("a.txt", b"text"), File("b.jpg", draw_person_jpeg(2)), k=1)
    assert [(item.index, item.matches[0].identity) for item in result.items] == [(1, "2")]
    assert [item.filename for item in result.errors] == ["a.txt"]


@sqlite_only
def test_invalid_request_is_rejected_entirely(api):
    query = {"image": 1}
    for response, status, expected_message in [
        (post_batch(api), 422, "queries"),
        (post_batch(api, {"vector": [1]}), 422, "name the model"),
        (post_batch(api, {"vector": [1]}, model="lomo"), 422, "served by gog"),
        (post_batch(api, query, k=3), 422, "k: no such option"),
        (post_batch(api, query, params={"k": 1001}), 422, "k is over"),
        (post_batch(api, *[query] * 1001), 413, "1000 queries"),
        (post_batch(api, *[query] * 101, params={"k": 1000}), 413, "100000 matches"),
        (post_files(api, "/match/batch", *[b"x"] * 101, params={"k": 1000}), 413, "100000 matches"),
    ]:
        assert expected_message in assert_problem(response, status)
