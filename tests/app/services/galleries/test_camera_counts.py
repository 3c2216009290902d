"""Tests that camera counts from a compressed index equal those of the stored records."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from app.database.tables import images
from app.search.sync.synchronizer import IndexSynchronizer
from app.services.galleries.cameras import list_cameras
from tests.support.api_calls import assert_status, get_ids, list_all_items
from tests.support.vector_gallery import VectorGallery, format_time
from tests.support.vectors import generate_vectors, post_vectors_json

# More cameras than one pass over the index counts.
CAMERAS = [None, *(f"camera-{index}" for index in range(70))]
IDENTITIES = [None, None, *"abcdef"]


def add_random_images(client, count, seed, role="gallery"):
    rng = random.Random(seed)
    items = [
        {
            "vector": vector,
            "camera": rng.choice(CAMERAS if role == "gallery" else [*CAMERAS, "probes only"]),
            "identity": rng.choice(IDENTITIES if role == "gallery" else [*IDENTITIES, "g", "h"]),
            "captured_at": format_time(rng.uniform(-4e9, 1e6)) if rng.random() < 0.3 else None,
        }
        for vector in generate_vectors(count, seed)
    ]
    return get_ids(assert_status(post_vectors_json(client, *items, role=role), 201)["items"])


def count_records(client):
    gallery_images, probes = list_all_items(client, "/gallery"), list_all_items(client, "/probes")
    counts = {}
    for camera in {record["camera"] for record in gallery_images + probes} - {None}:
        records = [record for record in gallery_images + probes if record["camera"] == camera]
        probe_count = sum(record["camera"] == camera for record in probes)
        times = [datetime.fromisoformat(t) for record in records if (t := record["captured_at"])]
        counts[camera] = (
            len(records) - probe_count,
            probe_count,
            len({record["identity"] for record in records} - {None}),
            max(times, default=None),
        )
    return counts


def test_counts_follow_the_writes_of_another_gateway(application, tmp_path):
    context, client = application
    gallery = VectorGallery(context, client)
    synchronizer = IndexSynchronizer(context.database, tmp_path, compression_threshold=100)
    other_context = replace(context, index_synchronizer=synchronizer)

    def assert_counts():
        expected = count_records(client)
        for gateway in (context, other_context):
            cameras = list_cameras(gateway, gallery=gallery.name, after="", limit=100).items
            assert expected == {
                camera.name: (
                    camera.images,
                    camera.probes,
                    camera.identities,
                    camera.last_captured_at,
                )
                for camera in cameras
            }

    ids = add_random_images(client, 300, seed=0) + add_random_images(client, 200, 1, "probe")
    assert_counts()
    assert not synchronizer.get_index_sizes()
    assert synchronizer.get_index(context.get_gallery(gallery.name)).compressed
    assert_counts()

    add_random_images(client, 50, seed=2)
    for labels in ({"identity": "new"}, {"camera": "new"}, {"captured_at": format_time(2e6)}):
        assert_status(client.patch(f"/gallery/{ids.pop(0)}", json=labels))
    assert_status(client.post("/erase", json={"identity": ["a"]}))
    assert_status(client.post("/identities/merge", json={"sources": ["b"], "into": "c"}))
    assert_status(client.post("/cameras/merge", json={"sources": ["camera-1"], "into": "new"}))
    assert_counts()

    assert_status(client.put("/retention", json={"days": 30, "probe_days": 30}))
    assert_status(client.post("/holds", json={"identity": "d"}), 201)
    expiry = images.update().values(received_at=datetime.now(UTC) - timedelta(days=31))
    gallery.execute_statement(expiry.where(images.c.id.in_(ids[::2])))
    assert_counts()
