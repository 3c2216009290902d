"""Tests the cleanup after an erasure across processes and machines."""

from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from app.database.jobs import LeaseLostError, finish_job, update_job
from app.database.tables import galleries, images, jobs, model_images
from app.registry.model_record import HeadRecord
from app.services.context import open_context
from app.services.erasure.erasure_requests import remove_selection
from app.services.erasure.job_directories import clear_job_directories
from app.services.erasure.refit_scheduling import schedule_refits
from app.services.models.file_collector import ModelFileCollector
from app.services.models.model_transfer import remove_model
from app.services.models.withdrawal import get_erasure_status
from app.services.startup import prepare_service, resolve_default_model
from models.errors import TrainingError
from models.extractors.spec import DESCRIPTORS
from models.learning.head_file import load_head
from tests.cluster.test_checkpoint_files import persist_state
from tests.cluster.test_model_store import (
    embed_test_batch,
    register_network_and_head,
    register_test_model,
)
from tests.support.api_calls import assert_status, draw_person_jpeg, sqlite_only, upload_images
from tests.support.byte_search import find_bytes
from tests.support.jobs import wait_until
from tests.support.service import run_service
from tests.support.stores import build_settings
from tests.support.tiny_network import write_network
from worker.checkpoint_files import CheckpointFileCollector
from worker.training.fit_failures import limit_fit_failures


def execute_write(context, statement):
    with context.database.write() as connection:
        connection.execute(statement)


def collect_model_files(context):
    ModelFileCollector(context.database, context.registry.store).collect_files()


@sqlite_only
def test_an_interrupted_cleanup_completes_at_the_next_start(store):
    with run_service(**store) as service:
        upload_images(
            service.client, draw_person_jpeg(0), draw_person_jpeg(1), identity=["Kept", "Zebedee"]
        )
        service.process.kill()
    patterns = [b"Zebedee", draw_person_jpeg(1)[-60:]]
    with open_context(build_settings(store)) as context:  # An open connection preserves the WAL.
        gallery, now = context.get_gallery("default"), datetime.now(UTC)
        failed_values = {"kind": "train", "queue": "cpu", "status": "failed", "created_at": now}
        selector = {"identity": ["Zebedee", "Kept"]}
        execute_write(
            context, jobs.insert().values(**failed_values, gallery_id=gallery.id, settings=selector)
        )
        (directory := service.data_directory / "jobs" / "1").mkdir(parents=True)
        (directory / "training.pt").write_bytes(draw_person_jpeg(1))
        remove_selection(context, gallery, images.c.identity == "Zebedee")
        assert len(find_bytes(service.data_directory, patterns)) == 2
        with run_service(**store, REID_LOCAL_WORKER=False) as service:
            wait_until(
                lambda: not assert_status(service.client.get("/retention"))["cleanup_pending"]
            )
            assert not find_bytes(service.data_directory, patterns)
            assert assert_status(service.client.get("/jobs/1"))["settings"]["identity"] == [
                "(erased)",
                "Kept",
            ]


@sqlite_only
def test_a_removed_model_is_deleted_from_every_machine_and_unrelated_files_stay(machines):
    local_context, remote_context = machines.open_machine("local"), machines.open_machine("remote")
    register_network_and_head(local_context)
    embed_test_batch(remote_context, "headed")
    (unrelated_file := remote_context.settings.model_store / "head-0123.safetensors").touch()
    for name in ("headed", "tuned"):
        remove_model(local_context, name=name)
    collect_model_files(remote_context)
    remaining_files = [
        path for path in remote_context.settings.model_store.rglob("*") if path.suffix != ".lock"
    ]
    assert (remaining_files, machines.list_stored_files()) == ([unrelated_file], [])


def test_unregistered_model_files_are_deleted_when_their_job_finishes(
    machines, gateway, job, start_attempt
):
    other_machine = machines.open_machine("other", storage=False)
    model = register_network_and_head(other_machine)
    head = load_head(other_machine.registry.store.fetch_head(model.head))
    with gateway.database.write() as connection:
        connection.execute(sa.text("DELETE FROM models"))
    worker = start_attempt("worker").context
    file = worker.registry.store.fetch_head(worker.registry.store_head(head))
    directory = worker.registry.fetch_network(worker.registry.store_network(write_network))
    (temporary_directory := worker.settings.model_store / f"job-{job}-killed").mkdir()
    collect_model_files(worker)
    assert all(
        [
            file.exists(),
            directory.exists(),
            temporary_directory.exists(),
            machines.list_stored_files(),
        ]
    )
    with gateway.database.write() as connection:
        finish_job(connection, job, "failed")
    collect_model_files(worker)
    assert not any(
        [
            file.exists(),
            directory.exists(),
            temporary_directory.exists(),
            machines.list_stored_files(),
        ]
    )


def test_an_erasure_deletes_only_a_jobs_per_image_files(machines, gateway, job, start_attempt):
    attempt = start_attempt("worker")
    persist_state(attempt, "weights")
    (embeddings_path := attempt.directory / "guide.npy").write_text("vectors")
    attempt.persist_file(embeddings_path.name)
    with gateway.database.write() as connection:
        update_job(connection, job, lost_images=True)
    CheckpointFileCollector(gateway.registry.store.storage, gateway.database).collect_garbage()
    with attempt.lock_per_image_files() as is_allowed:
        assert not is_allowed
        assert not clear_job_directories(gateway.database, attempt.context.settings)
    assert clear_job_directories(gateway.database, attempt.context.settings)
    assert not embeddings_path.exists()
    assert [path.read_text() for path in machines.list_stored_files()] == ["weights"]


def test_only_fit_errors_count_towards_the_failure_limit(gateway, job, start_attempt):
    attempt = start_attempt("worker")

    def simulate_fit_error(error):
        with pytest.raises(type(error)), limit_fit_failures(attempt):
            raise error

    for _ in range(5):
        simulate_fit_error(LeaseLostError())  # Like a kill, it records no failure.
        simulate_fit_error(OSError("No space left on device"))
    for loss_count in (1, 2, 3):
        simulate_fit_error(LeaseLostError())
        execute_write(gateway, jobs.update().values(losses=loss_count))
    simulate_fit_error(MemoryError())
    with pytest.raises(TrainingError, match="4 fits"), limit_fit_failures(attempt):
        pass


@sqlite_only
def test_a_service_starts_when_its_named_model_has_been_deleted(store):
    with open_context(build_settings(store, model="gog")) as context:
        prepare_service(context)
        register_test_model(context, "deleted", DESCRIPTORS["gog"])
        remove_model(context, name="deleted")
    with open_context(build_settings(store, model="deleted")) as context:
        prepare_service(context)
        assert resolve_default_model(context) == "gog"


def test_refits_are_queued_once_with_backoff_and_only_kernel_models_are_withdrawn(gateway, job):
    """The previous refit took one minute, and the model's only image has been erased."""
    now, gog_spec = datetime.now(UTC), DESCRIPTORS["gog"]
    network_model = register_test_model(gateway, "network", gog_spec)
    head = HeadRecord(kind="kernel", sha256="0", uses_cameras=False)
    training = network_model.training.model_copy(update={"job": job})
    kernel_model = register_test_model(gateway, "kernel", gog_spec, head=head, training=training)
    derived_model = register_test_model(gateway, "derived", gog_spec, head=head)
    for model, is_own in (("network", True), ("kernel", True), ("derived", False)):
        execute_write(gateway, model_images.insert().values(model=model, image_id=1, own=is_own))
    execute_write(gateway, galleries.insert().values(name="g", model="kernel", created_at=now))
    statuses = [
        get_erasure_status(gateway, model) for model in (network_model, kernel_model, derived_model)
    ]
    assert [(status.erased_images, status.withdrawn) for status in statuses] == [
        (1, False),
        (1, True),
        (1, False),
    ]

    def list_queued_job_ids(minutes):
        finished_at = now - timedelta(minutes=minutes)
        times = {"started_at": finished_at - timedelta(minutes=1), "finished_at": finished_at}
        statement = (
            jobs.update().filter_by(id=job).values(status="succeeded", settings={"refits": "x"})
        )
        execute_write(gateway, statement.values(**times))
        assert schedule_refits(gateway)
        with gateway.database.read() as connection:
            return connection.scalars(sa.select(jobs.c.id).filter_by(status="queued")).all()

    assert list_queued_job_ids(3) == []
    [refit_job_id] = list_queued_job_ids(5)
    assert list_queued_job_ids(6) == [refit_job_id]
    failed_values = {"status": "failed", "finished_at": now - timedelta(minutes=1)}
    execute_write(gateway, jobs.update().filter_by(id=refit_job_id).values(**failed_values))
    assert list_queued_job_ids(6) == [refit_job_id]
