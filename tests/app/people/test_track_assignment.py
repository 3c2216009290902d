"""The assignment of images to tracks, on upload, on relabelling and by the migration."""

import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.database.bulk import allocate_ids
from app.database.connection import Database
from app.database.migration_paths import MIGRATIONS_DIRECTORY
from app.database.revisions import upgrade_schema
from app.database.tables import galleries, images, models, tracks
from app.database.tracks import SUMMARY_COLUMNS, summarize_tracks
from app.schemas.values import Selector
from app.services.training.label_arrays import read_image_labels
from tests.support.api_calls import assert_problem, assert_status
from tests.support.service import run_reid_checked
from tests.support.stores import build_settings
from tests.support.vector_gallery import START, VectorGallery, format_time
from tests.support.vectors import post_vectors_json


def generate_frames(seed):
    """Return cameras, track names and times, with gaps at and around the limit."""
    rng = random.Random(seed)
    times = [None, *(600 * step + offset for step in range(9) for offset in (0.5, 0.500001))]
    choices = (["a", "b", None], ["1", "1", "2", None], times)
    return [tuple(map(rng.choice, choices)) for _ in range(70)]


def compute_expected_tracks(frames):
    """Return the sets of ids that form a track. `frames` maps ids to cameras, names and times."""
    groups, last_times, counts = defaultdict(set), {}, defaultdict(int)
    for image_id, (camera, name, time) in sorted(frames.items(), key=lambda item: item[1][2] or 0):
        key = camera, name or image_id, time is None
        counts[key] += time is not None and round(time - last_times.get(key, time), 6) > 600
        last_times[key] = time
        groups[key, counts[key]].add(image_id)
    return set(map(frozenset, groups.values()))


def assert_tracks(connection, frames):
    groups = defaultdict(set)
    for row in connection.execute(images.select().where(images.c.id.in_(frames))):
        groups[row.track_id].add(row.id)
    assert set(map(frozenset, groups.values())) == compute_expected_tracks(frames)
    summaries = summarize_tracks(connection, groups)
    rows = connection.execute(tracks.select().where(tracks.c.gallery_id == row.gallery_id)).all()
    assert {row.id: {name: getattr(row, name) for name in SUMMARY_COLUMNS} for row in rows} == {
        track_id: summary.to_columns() for track_id, summary in summaries.items()
    }
    assert all(frames[min(groups[row.id])][:2] == (row.camera, row.name) for row in rows)


@pytest.mark.parametrize("thread_count", [1, 4])
def test_tracks_do_not_depend_on_upload_order(gallery, thread_count):
    frames = generate_frames(thread_count)

    def upload_frame(index):
        return gallery.add_frames(*frames[index], identity=["ann", "bob", None, None][index % 4])[0]

    with ThreadPoolExecutor(thread_count) as pool:
        image_ids = list(pool.map(upload_frame, range(len(frames))))
    with gallery.context.database.read() as connection:
        assert_tracks(connection, dict(zip(image_ids, frames, strict=True)))


def test_bulk_upload_splits_a_reused_name(gallery):
    times = [700 * (index // 100) + index % 100 - 1 for index in range(300)]
    image_ids = gallery.add_frames("a", "1", *times[::-1])[::-1]
    gallery_row = gallery.context.get_gallery(gallery.name)
    with gallery.context.database.read() as connection:
        assert_tracks(
            connection,
            {image_id: ("a", "1", time) for image_id, time in zip(image_ids, times, strict=True)},
        )
        labels = read_image_labels(connection, gallery_row, Selector(), "gallery").labels
    assert labels.tracks.tolist() == [0] * 100 + [1] * 100 + [2] * 100


def store_frames_before_migration(store, frames):
    [migration] = MIGRATIONS_DIRECTORY.glob("versions/*_tracks.py")
    with closing(Database(build_settings(store))) as database, database.write() as connection:
        upgrade_schema(connection, f"{int(migration.name[:4]) - 1:04}")
        model = {"name": "m", "extractors": [{"kind": "outside"}], "dimension": 1, "cameras": []}
        connection.execute(models.insert().values(**model, created_at=START))
        connection.execute(galleries.insert().values(name="g", model="m", created_at=START))
        common_columns = {"gallery_id": 1, "revision": 1, "filename": "", "received_at": START}
        rows = [
            {"id": image_id, "camera": camera, "track": name, **common_columns}
            | {"captured_at": time and START + timedelta(seconds=time)}
            | {"identity": ["ann", "bob", None, None, None][image_id % 5]}
            | {"role": "gallery" if image_id % 7 else "probe"}
            for image_id, (camera, name, time) in frames.items()
        ]
        connection.execute(images.insert().values(width=0, height=0, blank=False), rows)


@pytest.mark.parametrize("is_restored", [False, True], ids=["in_place", "from_backup"])
def test_migration_assigns_stored_images(store, tmp_path, is_restored):
    frames = dict(enumerate(generate_frames(0), 1))
    store_frames_before_migration(store, frames)
    if is_restored:
        run_reid_checked("backup", tmp_path / "backup", **store)
        run_reid_checked("restore", "--replace", tmp_path / "backup", **store)
    with closing(Database(build_settings(store))) as database:
        if not is_restored:
            database.migrate_schema()
        with database.write() as connection:
            assert_tracks(connection, frames)
            last_id = connection.scalar(sa.select(sa.func.max(tracks.c.id)))
            # A restore skips ids that the replaced database may have used.
            [next_id] = allocate_ids(connection, tracks, 1)
            assert next_id > last_id if is_restored else next_id == last_id + 1


def test_tracks_merged_by_a_new_frame_keep_their_person(gallery):
    first_track_id, second_track_id = (
        gallery.add_track("a", "1", 0),
        gallery.add_track("a", "1", 1000),
    )
    person_id = gallery.link_tracks(second_track_id)
    assert gallery.add_track("a", "1", 500) == second_track_id
    assert gallery.read_track(first_track_id) is None
    assert {
        (item["track_id"], item["person_id"]) for item in gallery.get_json("/gallery")["items"]
    } == {(second_track_id, person_id)}


def test_track_extent_is_wider_than_its_frames(gallery):
    extent = {"track_start": format_time(0), "track_end": format_time(2000)}
    track = gallery.read_track(gallery.add_track("a", "1", 10, 1900, **extent))
    assert (track.first_seen, track.image_count) == (START, 2)
    assert track.last_seen == START + timedelta(seconds=2000)
    for fields in (extent, extent | {"captured_at": format_time(2001)}):
        response = post_vectors_json(gallery.client, {"vector": [1.0] * 8, **fields})
        assert "between track_start and track_end" in assert_problem(response, 422)


def test_extreme_times_are_stored(gallery):
    times = "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"
    items = [{"vector": [1.0] * 8, "track": "1", "captured_at": time} for time in times]
    assert_status(post_vectors_json(gallery.client, *items), 201)
    assert len({item["track_id"] for item in gallery.get_json("/gallery")["items"]}) == 2


def test_track_with_extreme_times_is_searchable(gallery):
    extent = {"track_start": "0001-01-01T00:00:00Z", "track_end": "9999-12-31T23:59:59Z"}
    track_ids = [gallery.add_track("a", str(name), 5, 6, **extent) for name in range(8)]
    assert gallery.get_json("/calibration")["site_statistics"]
    assert gallery.get_json("/match", probe_track=track_ids[0])["searched"] == 14


def test_relabelled_image_changes_track(gallery):
    first_image_id, second_image_id = gallery.add_frames("a", "1", 0, 1)
    [third_image_id] = gallery.add_frames("a", None, 2)
    third_track_id = gallery.get_track_id(third_image_id)
    for image_id, labels in [(second_image_id, {"track": "2"}), (third_image_id, {"camera": "b"})]:
        assert_status(gallery.client.patch(f"/gallery/{image_id}", json=labels))
    assert gallery.get_track_id(third_image_id) == third_track_id
    frames = {
        first_image_id: ("a", "1", 0),
        second_image_id: ("a", "2", 1),
        third_image_id: ("b", None, 2),
    }
    with gallery.context.database.read() as connection:
        assert_tracks(connection, frames)
    assert_status(
        gallery.client.patch(f"/gallery/{third_image_id}", json={"camera": "a", "track": "1"})
    )
    assert_status(gallery.client.delete(f"/gallery/{second_image_id}"), 204)
    with gallery.context.database.read() as connection:
        assert_tracks(connection, {first_image_id: ("a", "1", 0), third_image_id: ("a", "1", 2)})


def get_person_ids(gallery, *track_ids):
    return [gallery.read_track(track_id).person_id for track_id in track_ids]


def test_track_is_unlinked_when_it_overlaps_another_track_of_its_person(gallery):
    first_track_id, second_track_id = (
        gallery.add_track("a", "1", 0, 5),
        gallery.add_track("a", "2", 10, 20),
    )
    person_id = gallery.link_tracks(first_track_id, second_track_id)
    gallery.add_frames("a", "1", 9)
    assert get_person_ids(gallery, first_track_id, second_track_id) == [person_id, person_id]
    gallery.add_frames("a", "1", 10)
    assert get_person_ids(gallery, first_track_id, second_track_id) == [None, person_id]


def test_track_is_unlinked_when_it_gets_a_conflicting_identity(gallery):
    [image_id] = gallery.add_frames("a", "1", 0)
    track_ids = [gallery.get_track_id(image_id), gallery.add_track("b", "1", 0)]
    track_ids.append(gallery.add_track("c", "1", 0, identity="ann"))
    person_id = gallery.link_tracks(*track_ids)
    assert_status(gallery.client.patch("/identities/ann", json={"name": "anne"}))
    assert get_person_ids(gallery, *track_ids) == [person_id] * 3
    assert_status(gallery.client.patch(f"/gallery/{image_id}", json={"identity": "bob"}))
    gallery.add_frames("b", "1", 1, identity="cy")
    assert get_person_ids(gallery, *track_ids) == [None, None, person_id]


def test_camera_and_gallery_moves_keep_tracks_and_people(gallery, application, monkeypatch):
    monkeypatch.setattr("app.services.galleries.relabelling._BATCH_SIZE", 2)
    monkeypatch.setattr("app.services.galleries.gallery_merge.BULK_BATCH_SIZE", 2)
    track_ids = [gallery.add_track(camera, "1", 0, 1, 2) for camera in "abc"]
    person_id = gallery.link_tracks(*track_ids)
    assert_status(gallery.client.patch("/cameras/a", json={"name": "d"}))
    assert_status(gallery.client.post("/cameras/merge", json={"sources": ["b"], "into": "c"}))
    target_gallery = VectorGallery(*application)
    target_gallery.add_frames("d", "1", 3)
    gallery.client.params = {}
    body = {"sources": [gallery.name], "into": target_gallery.name}
    assert_status(gallery.client.post("/galleries/merge", json=body))
    rows = [gallery.read_track(track_id) for track_id in track_ids]
    assert [(row.camera, row.name, row.image_count, row.person_id) for row in rows] == [
        ("d", f"{gallery.name}/1", 3, person_id),
        ("c", "b/1", 3, None),
        ("c", "1", 3, person_id),
    ]
    assert {row.gallery_id for row in rows} == {gallery.context.get_gallery(target_gallery.name).id}


def test_search_groups_by_stored_track(gallery):
    probe_id, *_ = gallery.add_frames("b", None, 0) + gallery.add_frames("a", "1", 0, 1, 1000, 1001)
    matches = gallery.get_json("/match", image=probe_id, group_by="track")["matches"]
    assert sorted(match["captured_at"] > format_time(500) for match in matches) == [False, True]
