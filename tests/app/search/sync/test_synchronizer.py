"""Each gateway's index stays synchronized with writes from any process."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from app.search.index import COMPRESSION_THRESHOLD
from reid_client import Client
from tests.app.search.galleries import generate_embeddings
from tests.support.api_calls import (
    assert_status,
    draw_person_jpeg,
    get_ids,
    get_match_response,
    list_all_items,
    post_files,
    search_by_file,
    upload_images,
)
from tests.support.service import run_service


def run_concurrently(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(*call) for call in calls]]


def test_acknowledged_write_is_visible_to_the_next_search_on_any_replica(service, api):
    [probe_id] = upload_images(api, draw_person_jpeg(), path="/probes")
    permanent_ids = upload_images(api, *map(draw_person_jpeg, range(1, 6)), camera="lasting")

    def search_ids(client, camera):
        return get_ids(
            get_match_response(client, probe=probe_id, camera=camera, rerank="manifold")["matches"]
        )

    def write_and_verify(write_client, read_client, name):
        for step in range(6):
            image_ids = upload_images(
                write_client,
                draw_person_jpeg(0, 0, step),
                draw_person_jpeg(1, 0, step),
                camera=name,
            )
            assert sorted(search_ids(read_client, name)) == image_ids
            assert_status(write_client.patch(f"/gallery/{image_ids[0]}", json={"camera": "kept"}))
            assert search_ids(read_client, name) == image_ids[1:]
            assert_status(write_client.delete(f"/gallery/{image_ids[1]}"), 204)
            assert search_ids(read_client, name) == []
            assert sorted(search_ids(read_client, "lasting")) == permanent_ids

    with (
        run_service(**service.variables) as replica,
        replica.connect(api.params["gallery"]) as replica_client,
    ):
        pairs = [
            (api, api),
            (api, replica_client),
            (replica_client, api),
            (replica_client, replica_client),
            (api, replica_client),
            (replica_client, api),
        ]
        run_concurrently(
            *((write_and_verify, *pair, f"camera {index}") for index, pair in enumerate(pairs))
        )
        assert len(list_all_items(api, camera="kept")) == 36
        for client in (api, replica_client):
            assert sorted(get_ids(search_by_file(client, k=100))) == get_ids(list_all_items(api))


def test_concurrent_duplicate_uploads_are_stored_once(api):
    files = [draw_person_jpeg(person) for person in range(4)]
    responses = run_concurrently(*[(post_files, api, "/gallery", *files)] * 6)
    items = [assert_status(response, 201)["items"] for response in responses]
    assert [get_ids(batch) for batch in items] == [get_ids(list_all_items(api))] * 6
    assert sum(item["created"] for batch in items for item in batch) == 4


def test_uploads_that_race_a_merge_are_moved_or_rejected(service, api):
    with service.create_gallery() as source_client:
        image_ids = upload_images(source_client, draw_person_jpeg())

        def upload_person(person):
            for shot in range(8):
                response = post_files(source_client, "/gallery", draw_person_jpeg(person, 0, shot))
                if response.status_code != 404:
                    image_ids.extend(get_ids(assert_status(response, 201)["items"]))

        def merge_galleries():
            image_ids.extend(upload_images(source_client, draw_person_jpeg(9)))
            body = {"sources": [source_client.params["gallery"]], "into": api.params["gallery"]}
            assert_status(service.client.post("/galleries/merge", json=body))

        run_concurrently(
            (upload_person, 1), (upload_person, 2), (upload_person, 3), (merge_galleries,)
        )
    assert (
        sorted(get_ids(search_by_file(api, k=100)))
        == get_ids(list_all_items(api))
        == sorted(image_ids)
    )


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_large_gallery_is_searched_saved_and_erased(store):
    vectors = generate_embeddings(np.random.default_rng(0), COMPRESSION_THRESHOLD + 100, 32)
    with (
        run_service(**store, REID_LOCAL_WORKER=False) as service,
        Client(str(service.client.base_url), gallery="large") as client,
    ):
        client.add_model("outside", dimension=32)
        client.create_gallery(model="outside")
        responses = [
            client.add_vectors(batch, model="outside") for batch in np.array_split(vectors, 4)
        ]
        image_ids = np.array([item.id for response in responses for item in response.items])

        def find_nearest_ids():
            [result] = client.match_batch([{"vector": vectors[7]}], model="outside", k=3).items
            return [item.id for item in result.matches]

        def is_saved():
            vector_bytes = vectors[7].astype(np.float16).tobytes()
            return any(
                vector_bytes in path.read_bytes()
                for path in service.data_directory.glob("indexes/*")
            )

        expected_ids = image_ids[np.argsort(-vectors @ vectors[7])].tolist()
        assert (find_nearest_ids(), is_saved()) == (expected_ids[:3], True)
        client.erase(expected_ids[0])
        assert (is_saved(), find_nearest_ids()) == (False, expected_ids[1:4])
        client.request("DELETE", "/galleries/large", {"gallery": None})
        assert not list(service.data_directory.glob("indexes/*"))
