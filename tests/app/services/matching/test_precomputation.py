"""Galleries are calibrated in the background, so that a search finds a calibration ready."""

import threading
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from app.api.application import create_app
from app.database.galleries import lock_gallery, update_gallery
from app.database.tables import vectors
from app.search.sync.preloading import announce_switch
from app.services.context import open_context
from app.services.maintenance import run_sweeper
from app.services.matching import decisions, precomputation
from app.services.matching.calibration import calibrate_gallery
from app.services.matching.precomputation import CalibrationPrecomputer
from app.services.startup import prepare_service
from tests.support.api_calls import assert_status
from tests.support.jobs import wait_until
from tests.support.stores import build_settings
from tests.support.vectors import DIMENSION, MODEL, generate_vectors, post_vectors_file


@pytest.fixture
def gateway(store, monkeypatch):
    """An application with no sweeper. `calibrated` has each calibration's thread and gallery."""
    calibrated = []

    def record_and_calibrate(context, gallery):
        calibrations = calibrate_gallery(context, gallery)
        calibrated.append((threading.current_thread(), gallery))
        return calibrations

    for module in (decisions, precomputation):
        monkeypatch.setattr(module, "calibrate_gallery", record_and_calibrate)
    with open_context(build_settings(store, model="gog")) as context:
        prepare_service(context)
        client = TestClient(create_app(context), base_url="http://localhost")
        for model in (MODEL, "next"):
            assert_status(client.post("/models", json={"name": model, "dimension": DIMENSION}), 201)
        assert_status(client.post("/galleries", json={"name": "shop", "model": MODEL}), 201)
        client.params = {"gallery": "shop"}
        yield SimpleNamespace(context=context, client=client, calibrated=calibrated)


def upload_vectors(gateway, count, seed, camera="door"):
    items = [{"camera": camera}] * count
    assert_status(post_vectors_file(gateway.client, generate_vectors(count, seed), items), 201)


def get_without_waiting(gateway):
    """Return the calibrations that a search gets. Assert that its thread computed none."""
    start = len(gateway.calibrated)
    calibrations = decisions.get_calibrations(gateway.context, gateway.context.get_gallery("shop"))
    assert threading.current_thread() not in dict(gateway.calibrated[start:])
    return calibrations


def test_a_gallery_is_calibrated_when_writes_pause_or_at_the_deadline(gateway, monkeypatch):
    precomputer = CalibrationPrecomputer(gateway.context)
    for seed in range(2):
        upload_vectors(gateway, 210, seed)
        precomputer.precompute_changed()
    assert not gateway.calibrated
    precomputer.precompute_changed()
    assert get_without_waiting(gateway).composition.image_count == 420

    monkeypatch.setattr(precomputation, "_CHECK_INTERVAL_SECONDS", 0)
    precomputer = CalibrationPrecomputer(gateway.context)
    precomputer.precompute_changed()
    assert len(gateway.calibrated) == 1
    upload_vectors(gateway, 5, 2, camera="hall")
    precomputer.precompute_changed()
    assert "hall" in get_without_waiting(gateway).composition.balanced_counts


@pytest.mark.parametrize("database", ["sqlite"])
def test_the_first_search_recomputes_a_calibration_from_before_the_last_upload(gateway):
    context = gateway.context
    upload_vectors(gateway, 210, 0)
    precomputation.precompute_calibrations(context, context.get_gallery("shop"))
    upload_vectors(gateway, 10, 1)
    calibrations = decisions.get_calibrations(context, context.get_gallery("shop"))
    assert calibrations.composition.image_count == 220


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_search_waits_for_the_calibration_of_a_small_new_camera(gateway):
    context = gateway.context
    upload_vectors(gateway, 1000, 0)
    decisions.get_calibrations(context, context.get_gallery("shop"))
    upload_vectors(gateway, 10, 1, camera="hall")
    calibrations = decisions.get_calibrations(context, context.get_gallery("shop"))
    assert "hall" in calibrations.composition.balanced_counts


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_value_is_not_reused_by_a_later_model_with_the_same_name(gateway):
    cache, gallery = gateway.context.calibrations, gateway.context.get_gallery("shop")
    assert cache.get(gallery, lambda: "old") == "old"
    assert cache.get(replace(gallery, switches=gallery.switches + 2), lambda: "new") == "new"


@pytest.mark.parametrize("database", ["sqlite"])
def test_an_erasure_refits_or_drops_a_calibration_that_no_search_has_read(gateway):
    context = gateway.context
    upload_vectors(gateway, 210, 0)
    precomputation.precompute_calibrations(context, context.get_gallery("shop"))

    def erase_and_purge(image_id, *, is_recent):
        assert_status(gateway.client.delete(f"/gallery/{image_id}"), 204)
        gallery = context.get_gallery("shop")
        context.calibrations.purge_stale_values(
            {gallery.id: gallery}, partial(calibrate_gallery, context), [gallery.id] * is_recent
        )
        return gallery

    assert context.calibrations.get(erase_and_purge(1, is_recent=False), list) == []
    gallery = erase_and_purge(2, is_recent=True)
    assert context.calibrations.get(gallery, pytest.fail).composition.image_count == 208


def test_the_sweeper_calibrates_at_startup_and_before_a_switch(gateway):
    context = gateway.context
    upload_vectors(gateway, 210, 0)
    with run_sweeper(context):
        wait_until(lambda: gateway.calibrated)
        before = get_without_waiting(gateway)
        with context.database.write() as connection:
            gallery = lock_gallery(connection, "shop")
            rows = connection.execute(vectors.select()).mappings()
            connection.execute(vectors.insert(), [{**row, "model": "next"} for row in rows])
            update_gallery(connection, gallery, next_model="next")
            announce_switch(connection, gallery)
        for thread in context.index_synchronizer.preload_indexes():
            thread.join()
        assert get_without_waiting(gateway) is before
        next_state = context.get_gallery("shop").next_state
        assert context.calibrations.get(next_state, pytest.fail) is not before
