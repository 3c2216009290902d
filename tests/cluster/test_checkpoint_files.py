"""Tests checkpoint files that move between workers through shared storage."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sqlalchemy as sa

from app.database.jobs import LeaseLostError, finish_job
from app.database.tables import job_lines, jobs
from app.errors import ConflictError
from app.services.models.model_transfer import remove_model
from tests.cluster.test_model_store import register_test_model
from tests.support.api_calls import sqlite_only
from tests.support.jobs import wait_until
from tests.support.stores import fetch_rows
from tests.support.tiny_network import write_network
from worker.checkpoint_files import CheckpointFileCollector
from worker.training import descriptor_files
from worker.training.descriptor_files import DescriptorFiles


def persist_state(attempt, text):
    (attempt.directory / "state").write_text(text)
    attempt.persist_file("state")


def test_the_newest_version_is_restored_and_a_stale_attempt_cannot_overwrite_it(
    machines, start_attempt
):
    first_attempt = start_attempt("a")
    assert first_attempt.restore_file("state") is None
    persist_state(first_attempt, "1")
    persist_state(first_attempt, "2")
    second_attempt = start_attempt("b")
    assert second_attempt.restore_file("state").read_text() == "2"
    persist_state(second_attempt, "3")
    with pytest.raises(LeaseLostError):
        persist_state(first_attempt, "stale")
    assert start_attempt("a").restore_file("state").read_text() == "3"
    assert len(machines.list_stored_files()) == 1


@sqlite_only
def test_an_attempt_that_loses_its_lease_during_an_upload_does_not_overwrite_the_file(
    machines, start_attempt
):
    first_attempt = start_attempt("a")
    storage = first_attempt.context.registry.store.storage
    upload_file = storage.upload_file

    def upload_after_losing_lease(file, key):
        persist_state(start_attempt("b"), "successor")
        upload_file(file, key)

    storage.upload_file = upload_after_losing_lease
    with pytest.raises(LeaseLostError):
        persist_state(first_attempt, "stale")
    assert start_attempt("c").restore_file("state").read_text() == "successor"
    assert len(machines.list_stored_files()) == 1


@sqlite_only
def test_without_storage_a_file_stays_in_the_job_directory(machines, start_attempt):
    persist_state(first_attempt := start_attempt("a", storage=False), "1")
    assert (
        start_attempt("a", storage=False).restore_file("state") == first_attempt.directory / "state"
    )
    assert list(first_attempt.directory.iterdir()) == [first_attempt.directory / "state"]
    with pytest.raises(LeaseLostError):
        first_attempt.persist_file("state")


@sqlite_only
def test_a_job_retries_during_a_storage_outage(machines, start_attempt):
    attempt, log_query = start_attempt("a"), sa.select(job_lines.c.message)
    with ThreadPoolExecutor() as pool:
        with machines.simulate_outage():
            future = pool.submit(persist_state, attempt, "1")
            [[line]] = wait_until(lambda: fetch_rows(machines.variables, log_query))
        future.result()
    assert line.startswith("Waiting to retry, because the job cannot use the storage at file://")
    assert start_attempt("b").restore_file("state").read_text() == "1"


@sqlite_only
def test_descriptors_are_uploaded_once_and_reassembled(machines, start_attempt, monkeypatch):
    """Each image's descriptor is its id, and the first worker stops after two batches."""
    image_ids, batch_size, first_requested_ids = (
        list(range(300)),
        descriptor_files.EMBEDDING_BATCH_SIZE,
        [],
    )

    def extract_fake_descriptors(context, image_ids, methods):
        first_requested_ids.append(image_ids[0])
        for start in range(0, len(image_ids), batch_size):
            yield {
                image_id: dict.fromkeys(methods, image_id)
                for image_id in image_ids[start : start + batch_size]
            }

    def extract_on_machine(machine, deadline):
        attempt = start_attempt(machine)
        extractor_specs = attempt.context.registry.get_model("whos").extractors
        files = DescriptorFiles(
            attempt, image_ids, attempt.context.registry.get_descriptor_methods(extractor_specs)
        )
        files.extract_descriptors(0, 1, deadline)
        return files

    monkeypatch.setattr(descriptor_files, "extract_stored_crops", extract_fake_descriptors)
    monkeypatch.setattr(descriptor_files, "_CHECKPOINT_SECONDS", 0)
    extract_on_machine("a", 0)
    [descriptor] = extract_on_machine("b", math.inf).read_descriptors(np.arange(300))
    assert first_requested_ids == [0, 2 * batch_size]
    assert (descriptor.values == np.c_[image_ids]).all()
    file_sizes = [path.stat().st_size for path in machines.list_stored_files()]
    assert (len(file_sizes), sum(file_sizes)) == (
        3,
        pytest.approx(descriptor.values.nbytes, rel=0.01),
    )


@sqlite_only
def test_storage_is_listed_and_files_are_deleted_only_after_a_job_finishes(
    machines, gateway, job, start_attempt
):
    persist_state(start_attempt("a"), "1")
    collector = CheckpointFileCollector(gateway.registry.store.storage, gateway.database)
    collector.collect_garbage()
    assert len(machines.list_stored_files()) == 1
    with machines.simulate_outage():
        collector.collect_garbage()  # Would raise if it listed the storage.
        with gateway.database.write() as connection:
            finish_job(connection, job, "cancelled")
        with pytest.raises(Exception, match="cannot use the storage"):
            collector.collect_garbage()
    collector.collect_garbage()
    assert not machines.list_stored_files()

    with gateway.database.write() as connection:
        connection.execute(jobs.update().values(status="queued"))
    assert start_attempt("b").restore_file("state") is None


@sqlite_only
def test_a_network_in_use_by_a_job_cannot_be_removed(gateway, job, start_attempt):
    extractor_specs, attempt = gateway.registry.store_network(write_network), start_attempt("a")
    register_test_model(gateway, "tuned", extractor_specs)
    with attempt.context.database.write() as connection:
        attempt.save_checkpoint(connection, gateway.registry.get_model("tuned"))
    with pytest.raises(ConflictError, match=f"job {job}, which builds on tuned"):
        remove_model(gateway, name="tuned")
