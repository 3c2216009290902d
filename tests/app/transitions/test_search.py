"""Tests of `rerank=spatiotemporal` and GET /transitions, on precomputed vectors."""

from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest

from app.registry.transitions import TransitionRecord, store_transitions
from models.transitions.fitting import compute_weight, fit_transitions
from tests.support.api_calls import assert_problem, assert_status, get_ids, list_all_items
from tests.support.synthetic_cameras import CAMERAS
from tests.support.travel import TRAVEL_SECONDS, simulate_walks
from tests.support.vector_gallery import VectorGallery, format_time
from tests.support.vectors import DIMENSION, MODEL, post_vectors_json


@pytest.fixture
def travel_gallery(application):
    """A gallery of simulated trajectories, with travel times fitted on a separate sample."""
    gallery = VectorGallery(*application)
    training_trajectories, trajectories = (
        simulate_walks(60, seed=seed, dimension=DIMENSION, noise=0.5) for seed in (0, 1)
    )
    items = [
        {"vector": vector, "camera": CAMERAS[camera], "captured_at": format_time(time - 1.9e9)}
        for vector, camera, time in zip(
            trajectories.vectors, trajectories.cameras, trajectories.times, strict=True
        )
    ]
    image_ids = get_ids(assert_status(post_vectors_json(gallery.client, *items), 201)["items"])
    model = fit_transitions(
        training_trajectories.observations,
        training_trajectories.person_ids,
        weight=compute_weight(training_trajectories.vectors),
    )
    with gallery.acquire_lock() as (connection, gallery_row):
        record = TransitionRecord.from_fit(model, CAMERAS, datetime.now(UTC))
        store_transitions(connection, MODEL, record, gallery_row)
    person_ids = dict(zip(image_ids, trajectories.person_ids, strict=True))
    return SimpleNamespace(gallery=gallery, items=items, image_ids=image_ids, person_ids=person_ids)


def search_batch(gallery, queries, **options):
    body = {
        "model": MODEL,
        "queries": [
            query | ({"vector": query["vector"].tolist()} if "vector" in query else {})
            for query in queries
        ],
    }
    return assert_status(gallery.client.post("/match/batch", params=options, json=body))["items"]


def test_spatiotemporal_reranking_raises_precision_alone_and_with_a_graph(travel_gallery):
    def compute_precision(*rerank):
        probe_ids = travel_gallery.image_ids[::9]
        queries = [{"image": image_id} for image_id in probe_ids]
        results = search_batch(
            travel_gallery.gallery, queries, k=6, exclude_camera="door", rerank=rerank
        )
        return np.mean(
            [
                travel_gallery.person_ids[match["id"]] == travel_gallery.person_ids[probe_id]
                for probe_id, result in zip(probe_ids, results, strict=True)
                for match in result["matches"]
            ]
        )

    assert compute_precision("spatiotemporal") > compute_precision("none") + 0.2
    for graph in ("manifold", "k-reciprocal"):
        assert compute_precision(graph, "spatiotemporal") > compute_precision(graph) + 0.2
    response = travel_gallery.gallery.client.get(
        "/match", params={"rerank": ["manifold", "k-reciprocal"]}
    )
    assert "only spatiotemporal combines" in assert_problem(response, 422)


def test_vector_query_uses_captured_at_and_warns_without_it(travel_gallery):
    gallery, item, options = (
        travel_gallery.gallery,
        travel_gallery.items[0],
        {"exclude_camera": "door"},
    )
    queries = [item, {"vector": item["vector"]}, item | {"camera": "roof"}]
    timed_result, *untimed_results = search_batch(
        gallery, queries, rerank="spatiotemporal", **options
    )
    stored_image_result = gallery.get_json(
        "/match", image=travel_gallery.image_ids[0], rerank="spatiotemporal", **options
    )
    assert (get_ids(timed_result["matches"]), timed_result["warnings"]) == (
        get_ids(stored_image_result["matches"]),
        [],
    )
    for result, baseline_result in zip(
        untimed_results, search_batch(gallery, queries[1:], **options), strict=True
    ):
        assert result["matches"] == baseline_result["matches"]
        assert "needs a captured_at" in result["warnings"][0]


def test_travel_times_do_not_change_a_decision(travel_gallery):
    gallery, probes = travel_gallery.gallery, travel_gallery.items[::9]
    for index, image_id in enumerate(travel_gallery.image_ids[:270]):
        gallery.client.patch(f"/gallery/{image_id}", json={"identity": f"person-{index // 9}"})
    # Each probe has a copy in the gallery, and another person's time.
    queries = [
        item | {"captured_at": other_item["captured_at"]}
        for item, other_item in zip(probes, probes[::-1], strict=True)
    ]
    baseline_results, reranked_results = (
        search_batch(gallery, queries, k=1, false_match_rate=0.3, rerank=rerank)
        for rerank in ("none", "spatiotemporal")
    )
    assert sum(result["decision"] == "match" for result in baseline_results) > 30
    for baseline_result, reranked_result in zip(baseline_results, reranked_results, strict=True):
        assert (reranked_result["decision"], reranked_result["threshold"]) == (
            baseline_result["decision"],
            baseline_result["threshold"],
        )
        assert (
            reranked_result["matches"][0]["accepted"] == baseline_result["matches"][0]["accepted"]
        )


def test_camera_rename_and_erasure_update_transitions(travel_gallery):
    gallery = travel_gallery.gallery
    original_result = gallery.get_json(
        "/match", image=travel_gallery.image_ids[0], rerank="spatiotemporal"
    )
    assert_status(gallery.client.patch("/cameras/hall", json={"name": "lobby"}))
    renamed_result = gallery.get_json(
        "/match", image=travel_gallery.image_ids[0], rerank="spatiotemporal"
    )
    assert get_ids(renamed_result["matches"]) == get_ids(original_result["matches"])
    items = list_all_items(gallery.client, "/transitions", limit=2)
    assert items == gallery.get_json("/transitions")["items"]
    routes = {(item["from_camera"], item["to_camera"]): item for item in items}
    assert len(routes) == len(items) == 9
    assert {key for key in routes if routes[key]["direct_support"]} == {
        ("door", "lobby"),
        ("lobby", "yard"),
    }
    route = routes["door", "lobby"]
    assert (route["support"], route["fitted_by"]) == (60, "linking")
    assert route["median_seconds"] == pytest.approx(TRAVEL_SECONDS, abs=8)
    peak_interval = max(route["intervals"], key=lambda interval: interval["likelihood_ratio"])
    assert 45 < peak_interval["min_seconds"] < peak_interval["max_seconds"] < 75
    assert (
        max(interval["likelihood_ratio"] for interval in routes["lobby", "door"]["intervals"]) < 1
    )
    assert_status(gallery.client.delete("/cameras/yard"), 204)
    assert len(gallery.get_json("/transitions")["items"]) == 4


def test_transitions_fitted_by_linking_are_scoped_to_their_gallery(travel_gallery, application):
    gallery = VectorGallery(*application)
    [image_id] = gallery.add_frames("door", None, 0)
    assert gallery.get_json("/transitions") == {"items": [], "next": None}
    [warning] = gallery.get_json("/match", image=image_id, rerank="spatiotemporal")["warnings"]
    assert "has no travel times" in warning
