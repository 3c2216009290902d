"""Tests the /vectors routes."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from models.arrays import l2_normalize
from reid_client import Client
from tests.support.api_calls import (
    assert_problem,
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
from tests.support.vectors import (
    MODEL,
    create_external_gallery,
    encode_npy,
    generate_vectors,
    post_text,
    post_vectors_file,
    post_vectors_json,
)


@pytest.fixture
def vector_client(service):
    with create_external_gallery(service) as client:
        yield client


def test_labels_are_kept_and_scores_are_cosines(vector_client):
    vectors = generate_vectors(3) * np.float32([[1e30], [1e-30], [1]])
    labels = {
        "identity": 'Zoë\t"\\N" ]}',
        "camera": "door",
        "track": "7",
        "captured_at": "2030-05-17T09:30:00.000500Z",
        "external_id": "a\nb",
        "box": [1, 2, 30, 40],
        "metadata": {"pose": [[1, 2], {"x": "\\"}]},
    }
    items = [labels | {"vector": vectors[0]}, vectors[1], {"vector": vectors[2], "camera": None}]
    image_ids = get_ids(
        assert_status(post_vectors_json(vector_client, *items, camera="hall"), 201)["items"]
    )
    records = list_all_items(vector_client)
    assert get_ids(records) == image_ids
    assert records[0].items() >= (labels | {"width": 0, "height": 0}).items()
    assert [item["camera"] for item in records] == ["door", "hall", None]
    assert records[1]["metadata"] is None
    assert (
        get_ids(
            list_all_items(vector_client, since=labels["captured_at"], until=labels["captured_at"])
        )
        == image_ids[:1]
    )
    result, cosines = (
        get_match_response(vector_client, image=image_ids[0]),
        l2_normalize(generate_vectors(3)) @ l2_normalize(generate_vectors(3))[0],
    )
    assert result["warnings"] == []
    assert {item["id"]: item["score"] for item in result["matches"]} == pytest.approx(
        dict(zip(image_ids[1:], cosines[1:], strict=True)), abs=2e-3
    )


def test_each_of_many_vectors_keeps_its_own_labels(vector_client):
    vectors, url = generate_vectors(5100), str(vector_client.base_url)
    with Client(url, gallery=vector_client.params["gallery"]) as client:
        labels = [{"external_id": str(index)} for index in range(len(vectors))]
        stored_items = client.add_vectors(vectors, labels, model=MODEL).items
        queries = [{"vector": vector} for vector in vectors[::200]]
        top_matches = [
            item.matches[0] for item in client.match_batch(queries, model=MODEL, k=1).items
        ]
    assert [(item.id, item.external_id) for item in top_matches] == [
        (item.id, str(item.index)) for item in stored_items[::200]
    ]


@sqlite_only
@pytest.mark.parametrize("array_format", [np.float64, ">f4", np.asfortranarray])
def test_npy_file_and_json_vectors_are_duplicates(vector_client, array_format):
    original_items = assert_status(post_vectors_json(vector_client, *generate_vectors(3)), 201)[
        "items"
    ]
    array = (
        array_format(generate_vectors(3))
        if callable(array_format)
        else generate_vectors(3).astype(array_format)
    )
    assert assert_status(post_vectors_file(vector_client, array), 201)["items"] == [
        item | {"created": False} for item in original_items
    ]


def test_duplicates_and_conflicts_behave_as_for_uploads(vector_client):
    vector_a, vector_b, vector_c = generate_vectors(3)
    initial_items = [
        {"vector": vector_a, "identity": "ann"},
        {"vector": vector_b, "external_id": "x"},
    ]
    original_ids = get_ids(
        assert_status(post_vectors_json(vector_client, *initial_items), 201)["items"]
    )
    response = post_vectors_json(
        vector_client,
        {"vector": vector_a, "identity": "bob"},
        {"vector": vector_c, "external_id": "x"},
        {"vector": vector_b, "external_id": "x"},
        {"vector": vector_a, "camera": "door"},
        {"vector": vector_a, "camera": "door"},
    )
    items, errors = assert_status(response, 207).values()
    assert [(item["index"], item["status"]) for item in errors] == [(0, 409), (1, 409)]
    assert f"duplicates image {original_ids[0]}" in errors[0]["detail"]
    assert [item["created"] for item in items] == [False, True, False]
    assert get_ids(items) == [original_ids[1], items[1]["id"], items[1]["id"]]
    assert len(list_all_items(vector_client)) == 3


def test_concurrent_requests_store_a_vector_once(vector_client):
    with ThreadPoolExecutor(4) as pool:
        item_lists = list(
            pool.map(
                lambda _: assert_status(
                    post_vectors_file(vector_client, generate_vectors(50)), 201
                )["items"],
                range(4),
            )
        )
    assert [get_ids(items) for items in item_lists] == [get_ids(list_all_items(vector_client))] * 4
    assert sum(item["created"] for items in item_lists for item in items) == 50


@sqlite_only
def test_invalid_item_does_not_fail_the_others(vector_client):
    invalid_items = {
        "8 values, not 7": [1] * 7,
        "NaN": [float("nan")] * 8,
        "too large": [1e39] * 8,
        "all zeros": [0] * 8,
        "valid number": ["1"] * 8,
        "specify its `vector`": {"camera": "door"},
        "colour: no such option": {"vector": [1] * 8, "colour": "red"},
        "metadata is over": {"vector": [1] * 8, "metadata": {"a": "b" * 20_000}},
        "JSON is over": [1] * 500_000,
    }
    items, errors = assert_status(
        post_vectors_json(vector_client, *invalid_items.values(), [1] * 8), 207
    ).values()
    assert [item["index"] for item in items] == [len(invalid_items)]
    assert all(
        expected_message in item["detail"]
        for expected_message, item in zip(invalid_items, errors, strict=True)
    )
    assert "all zeros" in assert_problem(post_vectors_json(vector_client, [0] * 8), 422)
    assert len(list_all_items(vector_client)) == 1


@sqlite_only
def test_invalid_request_stores_nothing(vector_client):
    vector, file = [1] * 8, encode_npy(generate_vectors(2))
    oversized_file = file.replace(b"(2, 8), }" + b" " * 11, b"(2, 800000000000), }")
    json_body = json.dumps({"model": MODEL, "items": [{"vector": vector}]})
    for response, status, expected_message in [
        (post_vectors_json(vector_client, vector, model="gog"), 422, f"served by {MODEL}"),
        (post_vectors_json(vector_client, vector, model=None), 422, "model"),
        (post_vectors_json(vector_client, vector, gallery="default"), 422, "more than one gallery"),
        (post_vectors_json(vector_client), 422, "at least one"),
        (post_vectors_json(vector_client, *[{}] * 10_001), 413, "10000 vectors"),
        (post_text(vector_client, json_body[:-2]), 422, "Invalid JSON"),
        (post_text(vector_client, json_body.replace("[{", "[1, {")), 422, "one list, of objects"),
        (vector_client.post("/vectors", content=json_body), 422, "Content-Type"),
        (post_vectors_file(vector_client, np.ones((2, 9))), 422, "8 values, not 9"),
        (
            post_vectors_file(vector_client, np.ones((10_001, 8), dtype=np.int8)),
            413,
            "10000 vectors",
        ),
        (post_vectors_file(vector_client, file, [{}]), 422, "1 items for 2 vectors"),
        (post_vectors_file(vector_client, file[:-4]), 422, ".npy"),
        (post_vectors_file(vector_client, oversized_file), 422, ".npy"),
        (post_vectors_file(vector_client, file.replace(b"'<f4'", b"()   ")), 422, ".npy"),
        (post_vectors_file(vector_client, np.array([{}], dtype=object)), 422, ".npy"),
        (post_vectors_file(vector_client, draw_person_jpeg()), 422, ".npy"),
        (post_text(vector_client, (b" " * 2**20 for _ in range(65))), 413, "67108864 bytes"),
    ]:
        assert expected_message in assert_problem(response, status)
    assert list_all_items(vector_client) == []


@sqlite_only
def test_precomputed_vectors_and_uploads_of_one_model_are_searched_together(api):
    [uploaded_id], [vector] = (
        upload_images(api, draw_person_jpeg(1)),
        embed_files(api, draw_person_jpeg(0)),
    )
    [vector_id] = get_ids(assert_status(post_vectors_json(api, vector, model="gog"), 201)["items"])
    [probe_id] = get_ids(
        assert_status(post_vectors_json(api, vector, model="gog", role="probe"), 201)["items"]
    )
    assert get_ids(list_all_items(api, "/probes")) == [probe_id]
    assert (
        get_ids(search_by_file(api, draw_person_jpeg(0)))
        == get_ids(get_match_response(api, probe=probe_id)["matches"])
        == [vector_id, uploaded_id]
    )
