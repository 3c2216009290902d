"""Tests the batch sizes of a large erasure."""

import pytest
import sqlalchemy as sa

from app.database.tables import removals
from app.services.erasure import batch_deletion
from tests.support.api_calls import assert_status, get_ids, list_all_items, sqlite_only
from tests.support.byte_search import find_bytes
from tests.support.vector_gallery import VectorGallery
from tests.support.vectors import generate_vectors, post_vectors_file


@sqlite_only
@pytest.mark.parametrize(
    ("target_seconds", "min_free_bytes", "expected_sizes"),
    [(1e6, 0, [5, 10, 20, 20, 5]), (0, 0, [5] * 12), (1e6, 2**62, [5] * 12)],
    ids=["fast batches", "slow batches", "little disk space"],
)
def test_batches_grow_within_limits(
    context, client, monkeypatch, target_seconds, min_free_bytes, expected_sizes
):
    monkeypatch.setattr(batch_deletion, "_BATCH_SIZE", 5)
    monkeypatch.setattr(batch_deletion, "_MAX_BATCH_SIZE", 20)
    monkeypatch.setattr(batch_deletion, "_TARGET_BATCH_SECONDS", target_seconds)
    monkeypatch.setattr(batch_deletion, "_MIN_FREE_BYTES_FOR_GROWTH", min_free_bytes)
    gallery, vectors = VectorGallery(context, client), generate_vectors(90)
    labels = [{"identity": name} for name in ["Erased Name", "Erased Name", "Retained Name"] * 30]
    ids = get_ids(assert_status(post_vectors_file(client, vectors, labels), 201)["items"])
    result = assert_status(client.post("/erase", json={"identity": ["Erased Name"]}))
    assert (result["count"], result["cleanup_pending"]) == (60, False)
    revision = removals.c.revision
    sizes = sa.select(sa.func.count(revision)).group_by(revision).order_by(revision)
    assert [size for [size] in gallery.execute_statement(sizes)] == expected_sizes
    assert get_ids(list_all_items(client)) == ids[2::3]
    patterns = [b"Erased Name", b"Retained Name"]
    assert [*find_bytes(context.settings.data_dir, patterns)] == [b"Retained Name"]
