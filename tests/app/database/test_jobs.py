"""Tests job leases on a service that has no worker."""

from contextlib import closing

import pytest
from sqlalchemy.exc import DBAPIError

from app.database.jobs import (
    LeasedDatabase,
    LeaseLostError,
    claim_job,
    is_lease_expired,
    release_jobs,
    update_job,
)
from tests.support.api_calls import assert_status, draw_person_jpeg, upload_images
from tests.support.jobs import fetch_job
from tests.support.service import run_service
from tests.support.stores import build_settings, open_database


@pytest.fixture
def api(store):
    with run_service(**store, REID_LOCAL_WORKER="false") as service:
        upload_images(
            service.client, draw_person_jpeg(0, 0), draw_person_jpeg(0, 1), identity="ada"
        )
        yield service.client


def test_only_the_latest_uncancelled_lease_can_write(store, api):
    job = assert_status(api.post("/evaluate"), 202)

    def write_stage(lease, stage):
        with (
            closing(LeasedDatabase(build_settings(store), lease)) as leased_database,
            leased_database.write() as transaction,
        ):
            update_job(transaction, job["id"], stage=stage)

    with open_database(store) as database, database.write() as connection:
        stale_lease = claim_job(connection, job["id"], -1)
        assert claim_job(connection, job["id"], 60) is None
        release_jobs(connection, is_lease_expired(), "it was late")
        latest_lease = claim_job(connection, job["id"], -1)
    write_stage(latest_lease, "latest")
    with pytest.raises(LeaseLostError):
        write_stage(stale_lease, "stale")
    assert fetch_job(api, job)["stage"] == "latest"

    # The lease has expired, so no worker reads the cancellation flag.
    assert assert_status(api.post(f"/jobs/{job['id']}/cancel"))["status"] == "cancelled"
    with pytest.raises(LeaseLostError):
        write_stage(latest_lease, "cancelled")


@pytest.mark.parametrize("database", ["postgresql"])
def test_worker_that_stalls_in_a_transaction_loses_its_locks(store, api):
    job = assert_status(api.post("/evaluate"), 202)
    with open_database(store) as database, database.write() as connection:
        lease = claim_job(connection, job["id"], 1)
    with closing(
        LeasedDatabase(build_settings(store, job_lease_seconds=1), lease)
    ) as leased_database:
        write_transaction = leased_database.write()
        update_job(write_transaction.__enter__(), job["id"], progress=0.5)
        cancelled_job = assert_status(api.post(f"/jobs/{job['id']}/cancel"))
        assert (cancelled_job["cancel_requested"], cancelled_job["progress"]) == (True, 0)
        with pytest.raises(DBAPIError):
            write_transaction.__exit__(None, None, None)
