"""A job and its assistants share a model switch. Both run in this process, in a fixed order."""

from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from app.api.application import create_app
from app.database import embedding_ranges as range_module
from app.database.embedding_ranges import AssistantLease, find_job_to_assist, find_switch_ranges
from app.database.jobs import LeasedDatabase, LeaseLostError, claim_job, release_jobs, update_job
from app.database.tables import crops, embedding_ranges, vectors
from app.errors import InvalidError
from app.services.context import open_context
from app.services.models import crop_embedding
from app.services.models.activation import switch_model
from app.services.startup import prepare_service
from tests.support.api_calls import assert_status, draw_person_jpeg, upload_images
from tests.support.stores import build_settings, create_store
from worker.assist import assist_job
from worker.attempt import JobProcess
from worker.range_embedding import embed_with_assistants

MODEL = "whos"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def database(request):
    return request.param


@pytest.fixture(scope="module")
def gateway(database, tmp_path_factory):
    with (
        create_store(database, tmp_path_factory.mktemp(database)) as variables,
        open_context(build_settings(variables, model="gog")) as context,
    ):
        prepare_service(context)
        yield context, TestClient(create_app(context), base_url="http://localhost")


@pytest.fixture
def switch(gateway, monkeypatch, request):
    """A claimed job that switches a gallery of three ranges, each of two images."""
    context, client = gateway
    monkeypatch.setattr(range_module, "_MIN_RANGE_SIZE", 2)
    client.params = {"gallery": (name := request.node.originalname)}
    assert_status(client.post("/galleries", json={"name": name}), 201)
    image_ids = upload_images(client, *map(draw_person_jpeg, range(6)))
    job_id = assert_status(client.post(f"/models/{MODEL}/activate"), 202)["id"]
    with context.database.write() as connection:
        lease = claim_job(connection, job_id, 600)
        update_job(connection, job_id, switching_to=MODEL)
    embedded_ids, decode_crop = [], crop_embedding._decode_crop

    def record_and_decode(context, image_id, data):
        embedded_ids.append((context, image_id))
        return decode_crop(context, image_id, data)

    monkeypatch.setattr(crop_embedding, "_decode_crop", record_and_decode)
    with ExitStack() as stack:
        assistant_lease, settings = AssistantLease(job_id, "assistant"), context.settings
        job_context, assistant_context = (
            stack.enter_context(open_context(settings, LeasedDatabase(settings, process_lease)))
            for process_lease in (lease, assistant_lease)
        )

        def run_job(after_first_batch=lambda: None, extracted=None, job_context=job_context):
            callbacks = [after_first_batch]
            embed_gallery = partial(
                embed_with_assistants,
                JobProcess(job_context, job_id),
                MODEL,
                extracted or {},
                lambda *_: callbacks and callbacks.pop()(),
            )
            gallery = context.get_gallery(name)
            switch_model(job_context, gallery=gallery, model=MODEL, embed_gallery=embed_gallery)
            assert context.get_gallery(name).model == MODEL

        yield SimpleNamespace(
            context=context,
            client=client,
            write=context.database.write,
            image_ids=image_ids,
            lease=lease,
            assistant_lease=assistant_lease,
            job_context=job_context,
            assistant_context=assistant_context,
            run_job=run_job,
            run_assistant=partial(assist_job, assistant_context, assistant_lease),
            list_embedded=lambda process: sorted(i for c, i in embedded_ids if c is process),
        )
    with context.database.write() as connection:
        connection.execute(embedding_ranges.delete())


def test_an_assistant_embeds_the_ranges_that_the_job_has_not_claimed(switch):
    def assist():
        with switch.write() as connection:
            assert find_job_to_assist(connection, ()) == switch.lease
            assert find_job_to_assist(connection, {switch.lease}) is None
        switch.run_assistant()

    switch.run_job(assist)
    assert switch.list_embedded(switch.job_context) == switch.image_ids[:2]
    assert switch.list_embedded(switch.assistant_context) == switch.image_ids[2:]


def test_descriptors_of_a_training_job_are_not_extracted_again(switch):
    methods = switch.job_context.registry.get_pipeline(MODEL).methods
    [extracted] = crop_embedding.extract_stored_crops(
        switch.context, switch.image_ids[1::2], methods
    )
    switch.run_job(switch.run_assistant, extracted)
    assert switch.list_embedded(switch.job_context) == switch.image_ids[::2]


def test_the_job_takes_over_an_expired_range_and_its_owner_cannot_write(switch):
    def claim_and_stall():
        with switch.write() as connection:
            ranges = find_switch_ranges(connection, switch.assistant_lease)
            assert ranges.claim_range(connection, 600) == tuple(switch.image_ids[2:4])
            switch.assistant_lease.renew(connection, -1)
        stalled_ranges.append(ranges)

    stalled_ranges = []
    switch.run_job(claim_and_stall)
    assert switch.list_embedded(switch.job_context) == switch.image_ids
    with pytest.raises(LeaseLostError), switch.write() as connection:
        stalled_ranges[0].record_batch(connection, 2)


def test_an_assistant_continues_while_the_job_is_requeued(switch):
    def requeue_job():
        with switch.write() as connection:
            release_jobs(connection, switch.lease.ownership_condition, "its worker was killed")

    with pytest.raises(LeaseLostError):
        switch.run_job(requeue_job)
    switch.run_assistant()
    with switch.write() as connection:
        lease = claim_job(connection, switch.lease.job_id, 600)
    settings = switch.context.settings
    with open_context(settings, LeasedDatabase(settings, lease)) as next_context:
        switch.run_job(job_context=next_context)
    assert switch.list_embedded(switch.job_context) == switch.image_ids[:2]
    assert switch.list_embedded(switch.assistant_context) == switch.image_ids[2:]
    assert not switch.list_embedded(next_context)


def test_the_job_reports_an_image_on_which_an_assistant_failed(switch):
    image_id = switch.image_ids[3]
    with switch.write() as connection:
        connection.execute(crops.update().filter_by(image_id=image_id).values(data=b"?"))

    def fail_and_release():
        with pytest.raises(InvalidError):
            switch.run_assistant()
        with switch.write() as connection:
            switch.assistant_lease.release(connection)

    with pytest.raises(InvalidError, match=f"image {image_id} cannot be embedded"):
        switch.run_job(fail_and_release)


def test_cancellation_stops_an_assistant_and_deletes_the_ranges(switch):
    def cancel():
        assert_status(switch.client.post(f"/jobs/{switch.lease.job_id}/cancel"))
        with pytest.raises(LeaseLostError):
            switch.run_assistant()

    with pytest.raises(LeaseLostError):
        switch.run_job(cancel)
    with switch.write() as connection:
        release_jobs(connection, switch.lease.ownership_condition, None)
        assert not connection.execute(embedding_ranges.select()).all()
        query = sa.select(vectors.c.image_id).filter_by(model=MODEL)
        stored_ids = set(connection.scalars(query)) & set(switch.image_ids)
    assert stored_ids == set(switch.image_ids[:2])
