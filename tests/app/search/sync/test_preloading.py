"""A large gallery's next index is preloaded before its model is switched."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import sqlalchemy as sa

from app.database.galleries import lock_gallery
from app.database.tables import vectors
from app.search.snapshots import SnapshotDirectory
from app.search.sync import preloading
from app.search.sync.preloading import announce_switch, send_heartbeat, wait_for_gateways
from app.search.sync.synchronizer import IndexSynchronizer
from app.services.context import open_context
from app.services.models.activation import switch_model
from tests.app.search.galleries import SMALL_THRESHOLD, count_saved_vectors, generate_vectors
from tests.support.api_calls import draw_person_jpeg, sqlite_only, upload_images
from tests.support.jobs import wait_until
from tests.support.service import run_service
from tests.support.stores import build_settings


def announce_next_model(gallery_fixture):
    gallery_fixture.update_gallery(next_model="b", next_switches=None)
    with gallery_fixture.database.write() as connection:
        announce_switch(connection, lock_gallery(connection, "g"))


def preload_and_wait(synchronizer):
    for thread in synchronizer.preload_indexes():
        thread.join()


def commit_switch(gallery_fixture):
    gallery_fixture.update_gallery(
        model="b", next_model=None, switches=gallery_fixture.gallery.next_switches
    )
    gallery_fixture.vectors = {
        image_id: -vector for image_id, vector in gallery_fixture.vectors.items()
    }


def test_preloaded_index_applies_writes_and_erasures_without_reloading(
    gallery_fixture, create_synchronizer, index_directory
):
    synchronizer = create_synchronizer()
    gallery_fixture.assert_index_matches(synchronizer)
    announce_next_model(gallery_fixture)
    preload_and_wait(synchronizer)
    assert synchronizer.get_index_sizes() == [300, 300]
    assert gallery_fixture.gallery.loading_beats > 0
    with (
        gallery_fixture.database.write() as connection
    ):  # These vectors now exist only in the indexes.
        connection.execute(vectors.delete())
    gallery_fixture.add_vectors(generate_vectors(1, 20))
    [removed_vector] = gallery_fixture.remove_images([7])
    assert count_saved_vectors(index_directory, [removed_vector, -removed_vector]) == 2
    create_synchronizer().purge_erased_images(gallery_fixture.gallery)
    assert count_saved_vectors(index_directory, [removed_vector, -removed_vector]) == 0
    synchronizer.sync_replicas()
    synchronizer.prune_replicas()
    assert synchronizer.get_index_sizes() == [319, 319]
    commit_switch(gallery_fixture)
    gallery_fixture.assert_index_matches(synchronizer)


@sqlite_only
def test_the_index_of_a_cancelled_switch_is_never_used(
    gallery_fixture, create_synchronizer, index_directory
):
    synchronizer = create_synchronizer()
    announce_next_model(gallery_fixture)
    preload_and_wait(synchronizer)
    cancelled_state = gallery_fixture.gallery.next_state
    gallery_fixture.update_gallery(next_model=None)
    assert not send_heartbeat(gallery_fixture.database, cancelled_state)
    with (
        gallery_fixture.database.write() as connection
    ):  # Like a model switch, this creates no new revision.
        other_vector_query = sa.select(vectors.c.data).where(
            vectors.c.image_id == 2, vectors.c.model == "b"
        )
        condition = (vectors.c.image_id == 1) & (vectors.c.model == "b")
        connection.execute(
            vectors.update().where(condition).values(data=other_vector_query.scalar_subquery())
        )
    gallery_fixture.vectors[1] = gallery_fixture.vectors[2]
    announce_next_model(gallery_fixture)
    commit_switch(gallery_fixture)
    gallery_fixture.assert_index_matches(synchronizer)
    wait_until(lambda: synchronizer.prune_replicas() or synchronizer.get_index_sizes() == [300])
    assert len(list(index_directory.glob("*.vectors"))) == 1


@sqlite_only
def test_a_switch_waits_for_a_blocked_gateway(
    gallery_fixture, create_synchronizer, index_directory, monkeypatch
):
    monkeypatch.setattr(preloading, "_MAX_MISSED_HEARTBEATS", 3)
    announce_next_model(gallery_fixture)
    synchronizer = create_synchronizer()
    with ThreadPoolExecutor(1) as pool:
        with SnapshotDirectory(
            index_directory.parent
        ).acquire_lock():  # Simulates another gateway that is compressing its index.
            synchronizer.preload_indexes()
            wait_future = pool.submit(
                wait_for_gateways, gallery_fixture.database, gallery_fixture.gallery, lambda: None
            )
            time.sleep(3)
            assert not wait_future.done()
        wait_future.result(60)
    assert synchronizer.get_index_sizes() == [300]


@sqlite_only
def test_a_failing_preload_does_not_block_the_switch(gallery_fixture, create_synchronizer, caplog):
    announce_next_model(gallery_fixture)
    with gallery_fixture.database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE vectors RENAME TO unreadable")
    preload_and_wait(synchronizer := create_synchronizer())
    assert "after the model switch" in caplog.text
    assert (synchronizer.preload_indexes(), synchronizer.get_index_sizes()) == ([], [])


def test_gateway_has_loaded_the_index_when_a_switch_completes(store):
    with run_service(**store, REID_LOCAL_WORKER=False) as service:
        upload_images(service.client, *map(draw_person_jpeg, range(SMALL_THRESHOLD)))
    settings = build_settings(store)
    with open_context(settings) as context:
        job_synchronizer, gateway_synchronizer = (
            IndexSynchronizer(context.database, settings.data_dir, SMALL_THRESHOLD) for _ in "ab"
        )
        initial_gallery, model = (
            context.get_gallery("default"),
            context.registry.get_model("whos").name,
        )
        with gateway_synchronizer.run_maintenance():
            switch_model(
                replace(context, index_synchronizer=job_synchronizer),
                gallery=initial_gallery,
                model=model,
            )
        switched_gallery = context.get_gallery("default")
        assert (switched_gallery.model, switched_gallery.next_state) == ("whos", None)
        with context.database.write() as connection:
            connection.execute(vectors.delete())
        assert len(gateway_synchronizer.get_index(switched_gallery).labels) == SMALL_THRESHOLD
