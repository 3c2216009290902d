"""Tests which travel times serve a gallery after a link job that fits none."""

from datetime import UTC, datetime

import numpy as np
import pytest

from app.registry.transitions import TransitionRecord, store_transitions
from models.transitions.fitting import fit_transitions
from tests.support.api_calls import assert_status
from tests.support.synthetic_cameras import CAMERAS
from tests.support.travel import simulate_walks
from tests.support.vector_gallery import VectorGallery, format_time
from tests.support.vectors import DIMENSION, MODEL, post_vectors_json
from worker.attempt import Attempt
from worker.jobs.link import run_link_job


@pytest.mark.parametrize(
    ("person_count", "is_shuffled", "expected_sources"),
    [(4, False, {"training"}), (30, True, set()), (30, False, {"linking"})],
)
def test_trained_travel_times_serve_unless_linking_replaces_or_contradicts_them(
    application, person_count, is_shuffled, expected_sources
):
    gallery, training = VectorGallery(*application), simulate_walks(60)
    model = fit_transitions(training.observations, training.person_ids, weight=0.1)
    with gallery.acquire_lock() as (connection, _):
        record = TransitionRecord.from_fit(model, CAMERAS, datetime.now(UTC))
        store_transitions(connection, MODEL, record)
    walks = simulate_walks(person_count, seed=1, dimension=DIMENSION, noise=0.1)
    times = np.random.default_rng(0).permutation(walks.times) if is_shuffled else walks.times
    items = [
        {"vector": vector, "camera": CAMERAS[camera], "captured_at": format_time(time - 1.9e9)}
        for vector, camera, time in zip(walks.vectors, walks.cameras, times, strict=True)
    ]
    assert_status(post_vectors_json(gallery.client, *items), 201)
    job = assert_status(gallery.client.post("/people/link"), 202)
    run_link_job(Attempt(gallery.context, job["id"]))
    pairs = gallery.get_json("/transitions")["items"]
    assert {pair["fitted_by"] for pair in pairs} == expected_sources
