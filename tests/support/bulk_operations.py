"""Two small galleries, the bulk operations on them, and a hook between their batches."""

import threading

import sqlalchemy as sa

from app.database.bulk_operations import Lease
from app.database.tables import bulk_operations
from app.services.erasure import batch_deletion
from app.services.galleries import gallery_merge, relabelling
from app.services.galleries.bulk_recovery import finish_abandoned_operations
from tests.support.api_calls import assert_status, list_all_items
from tests.support.jobs import wait_until
from tests.support.vectors import DIMENSION, MODEL, generate_vectors

_RENEW_LEASE = Lease.extend_expiry
MERGE_REQUEST = "POST", "/galleries/merge", {"sources": ["a"], "into": "b"}
OPERATION_REQUESTS = {
    "gallery merge": MERGE_REQUEST,
    "gallery erasure": ("DELETE", "/galleries/a", None),
    "camera rename": ("PATCH", "/cameras/x?gallery=a", {"name": "z"}),
    "camera merge": ("POST", "/cameras/merge?gallery=a", {"sources": ["x"], "into": "y"}),
    "identity erasure": ("DELETE", "/identities/Zebedee?gallery=a", None),
    "selection": ("POST", "/erase?gallery=a", {"camera": ["x"], "until": "2031-01-01T00:00:00Z"}),
}


def send_request(client, request):
    method, path, body = request
    return client.request(method, path, json=body)


def upload_labelled_vectors(client, gallery, labels, seed=0):
    items = [
        {"vector": vector.tolist(), "captured_at": "2030-01-01T00:00:00Z"} | item
        for vector, item in zip(generate_vectors(len(labels), seed), labels, strict=True)
    ]
    body = {"model": MODEL, "items": items}
    response = client.post("/vectors", params={"gallery": gallery}, json=body)
    assert_status(response, 201)


def create_galleries(client):
    for gallery, identity in (("a", "Zebedee"), ("b", "bob")):
        client.delete(f"/galleries/{gallery}")
        assert_status(client.post("/galleries", json={"name": gallery, "model": MODEL}), 201)
        labels = [
            {"identity": identity, "camera": camera, "track": track}
            for camera in "xy"
            for track in "1212"
        ]
        upload_labelled_vectors(client, gallery, labels)


def read_gallery_labels(client):
    return {
        name: [
            (image["identity"], image["camera"], image["track"])
            for image in list_all_items(client, gallery=name)
        ]
        for name in (gallery["name"] for gallery in list_all_items(client, "/galleries"))
    }


def count_rows(context, table):
    with context.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def wait_for_recovery(context):
    wait_until(
        lambda: finish_abandoned_operations(context) or not count_rows(context, bulk_operations)
    )


def prepare_small_batches(client, monkeypatch):
    monkeypatch.setattr(gallery_merge, "BULK_BATCH_SIZE", 3)
    monkeypatch.setattr(relabelling, "_BATCH_SIZE", 3)
    monkeypatch.setattr(batch_deletion, "_BATCH_SIZE", 3)
    assert_status(client.post("/models", json={"name": MODEL, "dimension": DIMENSION}), 201)
    create_galleries(client)


def install_batch_hook(context, monkeypatch, index, action):
    """Run `action` before a first attempt's transaction number `index`.

    Return a list that is non-empty once `action` has executed.
    """
    thread_state, invocations = threading.local(), []

    def extend_expiry(lease, connection):
        _RENEW_LEASE(lease, connection)
        if lease.attempt == 1:
            thread_state.batch_count = getattr(thread_state, "batch_count", 0) + 1

    def open_write_transaction():
        if getattr(thread_state, "batch_count", 0) == index and not invocations:
            invocations.append(True)
            action()
        return type(context.database).write(context.database)

    monkeypatch.setattr(Lease, "extend_expiry", extend_expiry)
    monkeypatch.setattr(context.database, "write", open_write_transaction)
    return invocations
