"""The audit log lists the images that services access, regardless of the response body."""

from types import SimpleNamespace

from app.audit.entry import MAX_IDS
from app.database.audit import audit_entries
from app.services.erasure.batch_deletion import remove_expired_images
from app.services.review.suggestions import SuggestedCluster, replace_suggestions
from app.settings import MEGABYTE
from tests.app.api.routes.test_retention import backdate_images
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    list_all_items,
    sqlite_only,
    upload_images,
)
from tests.support.vectors import DIMENSION, MODEL, generate_vectors, post_vectors_file


def list_entries(client, route, **filters):
    return [
        entry for entry in list_all_items(client, "/audit", **filters) if entry["call"] == route
    ]


def get_entry(client, route, **filters):
    [entry] = list_entries(client, route, **filters)
    return entry


def add_vectors(client, count, **fields):
    assert_status(client.post("/models", json={"name": MODEL, "dimension": DIMENSION}), 201)
    assert_status(client.post("/galleries", json={"name": "vectors", "model": MODEL}), 201)
    client.params = {"gallery": "vectors"}
    return [
        image_id
        for start in range(0, count, 10_000)
        for array in [generate_vectors(min(10_000, count - start), seed=start)]
        for image_id in get_ids(
            assert_status(post_vectors_file(client, array, **fields), 201)["items"]
        )
    ]


@sqlite_only
def test_a_response_over_32_mib_logs_its_results(client):
    long_name = "n" * 500
    image_ids = add_vectors(client, 1000, identity=long_name, camera=long_name)
    queries = [{"vector": vector} for vector in generate_vectors(32, seed=1).tolist()]
    body = {"model": MODEL, "queries": queries}
    response = client.post("/match/batch", params={"k": 1000}, json=body)
    assert len(response.content) > 32 * MEGABYTE
    entry = get_entry(client, "POST /match/batch", identity=long_name)
    assert sorted(entry["images"]) == image_ids
    assert entry["details"] == {"items": 32, "errors": 0}


def test_an_export_logs_every_image_in_continuation_entries(client):
    image_ids = add_vectors(client, MAX_IDS + 5, identity="ada")
    assert client.get("/export/labels").status_code == 200
    continuation_entry, first_entry = list_entries(client, "GET /export/labels")
    assert first_entry["images"] + continuation_entry["images"] == image_ids
    assert continuation_entry["details"] == {"continuation": 1}
    assert get_entry(client, "GET /export/labels", identity="ada") == first_entry


def test_suggestions_log_all_their_images(client, context):
    image_ids = upload_images(client, *map(draw_person_jpeg, range(6)))
    groups = [
        SuggestedCluster(image_ids[:4], 0.9, None),
        SuggestedCluster(image_ids[4:], 0.8, None),
    ]
    replace_suggestions(context, context.get_gallery("default"), groups)
    accepted_id, rejected_id = get_ids(list_all_items(client, "/suggestions"))
    body = {"identity": "ada", "without": image_ids[:1]}
    assert_status(client.post(f"/suggestions/{accepted_id}/accept", json=body))
    assert_status(client.post(f"/suggestions/{rejected_id}/reject"), 204)
    assert get_entry(client, "GET /suggestions")["images"] == image_ids
    entry = get_entry(client, "POST /suggestions/{id}/accept", identity="ada")
    assert entry["images"] == image_ids[1:4]
    assert sorted(get_entry(client, "POST /suggestions/{id}/reject")["images"]) == image_ids[4:]


def test_reads_and_reviews_log_their_images_and_identities(client):
    image_ids = upload_images(
        client, draw_person_jpeg(1), draw_person_jpeg(2), identity=["ada", "ben"]
    )
    [probe_id] = upload_images(client, draw_person_jpeg(3), path="/probes", identity="ada")
    answer = {"first": image_ids[0], "second": image_ids[1], "answer": "different"}
    answer_id = assert_status(client.post("/review/answers", json=answer), 201)["id"]
    for path in ("/gallery", "/probes", "/review/answers", "/timeline?identity=ada"):
        assert_status(client.get(path))
    assert_status(client.delete(f"/review/answers/{answer_id}"), 204)
    assert_status(client.post("/match/batch", json={"queries": [{"probe": probe_id}]}))
    for route, expected_images, expected_probes in [
        ("POST /gallery", image_ids, []),
        ("POST /probes", [], [probe_id]),
        ("GET /gallery", image_ids, []),
        ("GET /probes", [], [probe_id]),
        ("GET /timeline", image_ids[:1], []),
        ("POST /review/answers", image_ids, []),
        ("GET /review/answers", image_ids, []),
        ("DELETE /review/answers/{id}", image_ids, []),
        ("POST /match/batch", image_ids, [probe_id]),
    ]:
        entry = get_entry(client, route, identity="ada")
        assert (sorted(entry["images"]), entry["probes"]) == (expected_images, expected_probes)


def test_an_erased_selection_lists_its_probes_as_probes(client):
    image_ids = upload_images(client, draw_person_jpeg(1), identity="ada")
    probe_ids = upload_images(client, draw_person_jpeg(2), path="/probes", identity="ada")
    assert_status(client.delete("/identities/ada"), 204)
    entry = get_entry(client, "DELETE /identities/{name}")
    assert (entry["images"], entry["probes"]) == (image_ids, probe_ids)


def test_expiry_is_logged_under_the_key_local(client, context, store):
    assert_status(client.put("/retention", json={"days": 30}))
    image_ids = upload_images(client, draw_person_jpeg())
    backdate_images(SimpleNamespace(variables=store), image_ids, 31)
    remove_expired_images(context, context.get_gallery("default"))
    assert get_entry(client, "retention", key="local")["images"] == image_ids
    with context.database.write() as connection:  # The storage format of release 0.1.0.
        connection.execute(audit_entries.update().values(key=None))
    assert get_entry(client, "retention", key="local")["key"] == "local"


@sqlite_only
def test_only_valid_ids_are_recorded_from_a_url(client):
    query = {"image": ["7", "²", "-1", "9" * 30], "identity": "\0", "gallery": "\0"}
    assert_problem(client.get("/match", params=query), 422)
    assert get_entry(client, "GET /match")["images"] == [7]


@sqlite_only
def test_head_request_is_logged_as_get(client):
    image_ids = upload_images(client, draw_person_jpeg())
    assert client.head(f"/gallery/{image_ids[0]}/image").status_code == 200
    assert get_entry(client, "GET /gallery/{id}/image")["images"] == image_ids
