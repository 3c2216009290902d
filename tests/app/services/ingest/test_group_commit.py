"""Concurrent uploads share a transaction, and each keeps its own outcome."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import sqlalchemy as sa

from app.auth.authorization import ForbiddenError, Principal, use_principal
from app.database.galleries import lock_gallery, update_gallery
from app.database.tables import images, pack_vector, vectors
from app.services.ingest import image_commit, image_ingest
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    list_all_items,
    post_files,
)
from tests.support.jobs import wait_until


class QueuedRequests:
    """Sends requests to a new gallery while its lock is held, so that they form one batch."""

    def __init__(self, context, client, coalescer):
        self.coalescer = coalescer
        self.context, self.client, self.name = context, client, uuid.uuid4().hex
        assert_status(client.post("/galleries", json={"name": self.name}), 201)
        self.params = {"gallery": self.name}

    def prepare_upload(self, *files, **fields):
        return partial(post_files, self.client, "/gallery", *files, params=self.params, **fields)

    def prepare_vector(self, vector, **fields):
        body = {"model": "gog", "items": [{"vector": vector, **fields}]}
        return partial(self.client.post, "/vectors", params=self.params, json=body)

    @contextmanager
    def queue_requests(self, *requests):
        """Yield the locking connection and the responses' futures. The first is its own batch."""

        def get_queued_count():
            return sum(queue.item_count for queue in list(self.coalescer._queues.values()))

        with ThreadPoolExecutor(len(requests)) as pool, self.context.database.write() as connection:
            lock_gallery(connection, self.name)
            futures = []
            for request in requests:
                futures.append(pool.submit(request))
                wait_until(lambda: get_queued_count() == len(futures))
            assert not any(future.done() for future in futures)
            yield connection, futures

    def send_requests(self, *requests):
        with self.queue_requests(*requests) as (_, futures):
            pass
        return [future.result() for future in futures]

    def read_revisions(self, items):
        query = sa.select(images.c.revision).where(images.c.id.in_([item["id"] for item in items]))
        with self.context.database.read() as connection:
            return set(connection.scalars(query))


@pytest.fixture(params=["shared chunk", "shared transaction"])
def queue(request, application, monkeypatch):
    if request.param == "shared chunk":
        monkeypatch.setattr(image_ingest._SMALL_REQUESTS, "_concurrency", 1)
        return QueuedRequests(*application, image_ingest._SMALL_REQUESTS)
    monkeypatch.setattr(image_ingest, "_MAX_SMALL_REQUEST_FILES", 0)
    return QueuedRequests(*application, image_commit._COMMITS)


def get_item(response):
    [item] = assert_status(response, 201)["items"]
    return item


def test_batch_has_one_revision_and_an_audit_entry_for_each_request(queue):
    responses = queue.send_requests(
        *(
            queue.prepare_upload(draw_person_jpeg(person), camera="door", track=str(person % 2))
            for person in range(5)
        )
    )
    items = [get_item(response) for response in responses]
    assert len(queue.read_revisions(items[1:])) == 1
    assert list_all_items(queue.client, **queue.params) == [
        {name: value for name, value in item.items() if name not in ("index", "created")}
        for item in items
    ]
    tracks = list_all_items(queue.client, "/tracks", **queue.params)
    assert sorted(track["image_count"] for track in tracks) == [2, 3]
    entries = list_all_items(queue.client, "/audit", **queue.params)
    image_ids = {entry["request_id"]: entry["images"] for entry in entries}
    for person, (response, item) in enumerate(zip(responses, items, strict=True)):
        assert image_ids[response.headers["x-request-id"]] == [item["id"]]
        crop = queue.client.get(f"/gallery/{item['id']}/image", params=queue.params)
        assert crop.content == draw_person_jpeg(person)


def test_duplicates_in_a_batch_have_the_outcomes_of_serial_requests(queue):
    _, first, duplicate, other_image, other_identity, unrelated = queue.send_requests(
        queue.prepare_upload(draw_person_jpeg(0)),
        queue.prepare_upload(draw_person_jpeg(1), external_id="a", identity="ann"),
        queue.prepare_upload(draw_person_jpeg(1), external_id="a"),
        queue.prepare_upload(draw_person_jpeg(2), external_id="a"),
        queue.prepare_upload(draw_person_jpeg(1), external_id="a", identity="bob"),
        queue.prepare_upload(draw_person_jpeg(2), external_id="b"),
    )
    assert get_item(first)["created"]
    assert get_item(duplicate) == get_item(first) | {"created": False}
    assert "content differs" in assert_problem(other_image, 409)
    assert "whose identity is 'ann'" in assert_problem(other_identity, 409)
    assert get_item(unrelated)["created"]
    assert len(list_all_items(queue.client, **queue.params)) == 3


@pytest.mark.parametrize("queue", ["shared transaction"], indirect=True)
def test_single_vectors_share_a_transaction(queue):
    dimension = queue.context.registry.get_model("gog").dimension
    axes = [[float(index == axis) for index in range(dimension)] for axis in range(3)]
    *responses, conflict = queue.send_requests(
        *(queue.prepare_vector(axis, external_id=str(index)) for index, axis in enumerate(axes)),
        queue.prepare_vector(axes[0], external_id="1"),
    )
    items = [get_item(response) for response in responses]
    assert len(queue.read_revisions(items[1:])) == 1
    assert "content differs" in assert_problem(conflict, 409)
    with queue.context.database.read() as connection:
        for item, axis in zip(items, axes, strict=True):
            stored = connection.scalar(sa.select(vectors.c.data).filter_by(image_id=item["id"]))
            assert stored == pack_vector(np.array(axis))


def test_database_error_fails_only_the_request_that_causes_it(queue):
    def reject_camera(connection, cursor, statement, parameters, context, executemany):
        if statement.startswith("INSERT INTO images") and "faulty" in str(parameters):
            raise sa.exc.OperationalError(statement, None, OSError("injected fault"))

    cameras = ["door", "door", "faulty", "door"]
    uploads = [
        queue.prepare_upload(draw_person_jpeg(person), camera=camera)
        for person, camera in enumerate(cameras)
    ]
    sa.event.listen(queue.context.database.engine, "before_cursor_execute", reject_camera)
    try:
        responses = queue.send_requests(*uploads)
    finally:
        sa.event.remove(queue.context.database.engine, "before_cursor_execute", reject_camera)
    assert_problem(responses.pop(2), 503)
    items = [get_item(response) for response in responses]
    assert all(item["created"] for item in items)
    assert get_ids(list_all_items(queue.client, **queue.params)) == sorted(get_ids(items))
    assert len(list_all_items(queue.client, "/tracks", **queue.params)) == 3


def test_batch_is_embedded_again_after_a_camera_rename(queue):
    uploads = [queue.prepare_upload(draw_person_jpeg(person)) for person in range(3)]
    with queue.queue_requests(*uploads) as (connection, futures):
        renames = [["door", "gate", "2030-01-01T00:00:00+00:00"]]
        update_gallery(connection, lock_gallery(connection, queue.name), camera_renames=renames)
    assert [get_item(future.result())["created"] for future in futures] == [True] * 3
    assert len(list_all_items(queue.client, **queue.params)) == 3


@pytest.mark.parametrize("queue", ["shared chunk"], indirect=True)
def test_invalid_file_is_reported_to_its_own_request(queue):
    _, invalid, partly_valid, valid = queue.send_requests(
        queue.prepare_upload(draw_person_jpeg(0)),
        queue.prepare_upload(("first.txt", b"text")),
        queue.prepare_upload(("second.txt", b"text"), draw_person_jpeg(1)),
        queue.prepare_upload(draw_person_jpeg(2)),
    )
    assert assert_problem(invalid, 422).startswith("first.txt: ")
    body = assert_status(partly_valid, 207)
    assert [(error["index"], error["filename"]) for error in body["errors"]] == [(0, "second.txt")]
    assert [item["index"] for item in body["items"]] == [1]
    assert len(queue.read_revisions([*body["items"], get_item(valid)])) == 1


@pytest.mark.parametrize("queue", ["shared chunk"], indirect=True)
def test_key_for_another_gallery_cannot_join_a_batch(queue):
    uploads = [queue.prepare_upload(draw_person_jpeg(person)) for person in range(2)]
    with (
        queue.queue_requests(*uploads),
        use_principal(Principal("write", frozenset())),
        pytest.raises(ForbiddenError),
    ):
        image_ingest.ingest_uploads(queue.context, gallery=queue.name, role="gallery", uploads=[])
