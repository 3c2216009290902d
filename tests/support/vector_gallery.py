"""A gallery of precomputed vectors in an in-process application, for tests of tracks and people."""

import itertools
import json
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from app.database.galleries import lock_gallery
from app.database.people import assign_tracks, create_people
from app.database.tables import images, tracks
from tests.support.api_calls import assert_status, get_ids
from tests.support.vectors import DIMENSION, MODEL, generate_vectors, post_vectors_json

START = datetime(2026, 5, 17, 9, tzinfo=UTC)
_seeds = itertools.count()


def format_time(seconds):
    return (START + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


class VectorGallery:
    """A new gallery on `MODEL`. It replaces the `gallery` query parameter of `client`."""

    def __init__(self, context, client):
        self.context, self.client, self.name = context, client, uuid.uuid4().hex
        client.params = {}
        client.post("/models", json={"name": MODEL, "dimension": DIMENSION}).raise_for_status()
        assert_status(client.post("/galleries", json={"name": self.name, "model": MODEL}), 201)
        client.params = {"gallery": self.name}

    def get_json(self, path, **query):
        return assert_status(self.client.get(path, params=query))

    def add_frames(self, camera, track, *seconds, role="gallery", **fields):
        """Store a frame at each of `seconds` after `START`, and return their ids."""
        items = [
            {"vector": vector, "camera": camera, "track": track, **fields}
            | {"captured_at": None if time is None else format_time(time)}
            for time, vector in zip(
                seconds, generate_vectors(len(seconds), next(_seeds)), strict=True
            )
        ]
        response = assert_status(post_vectors_json(self.client, *items, role=role), 201)
        assert not response["errors"]
        return get_ids(response["items"])

    def add_track(self, camera, track, *seconds, **fields):
        """Store frames as `add_frames` does, and return the track id of the first frame."""
        return self.get_track_id(self.add_frames(camera, track, *seconds, **fields)[0])

    def get_track_id(self, image_id):
        return self.execute_statement(sa.select(images.c.track_id).filter_by(id=image_id))[
            0
        ].track_id

    def read_track(self, track_id):
        return next(iter(self.execute_statement(tracks.select().filter_by(id=track_id))), None)

    def execute_statement(self, statement):
        with self.context.database.write() as connection:
            result = connection.execute(statement)
            return result.all() if result.returns_rows else None

    @contextmanager
    def acquire_lock(self):
        """Yield a write connection and the gallery's locked row."""
        with self.context.database.write() as connection:
            yield connection, lock_gallery(connection, self.name)

    def link_tracks(self, *track_ids, person_id=None):
        """Assign `track_ids` to a person as linking does, by default to a new person."""
        with self.acquire_lock() as (connection, gallery_row):
            person_id = person_id or create_people(connection, 1)[0]
            assign_tracks(connection, gallery_row, dict.fromkeys(track_ids, person_id))
        return person_id

    def read_events(self, headers=None, **query):
        """Return the data of the stored events, and check their `id` and `event` lines."""
        response = self.client.get("/events", params={"follow": False, **query}, headers=headers)
        assert response.headers["content-type"].startswith("text/event-stream")
        events = []
        for block in response.text.split("\n\n")[1:-1]:
            fields = dict(line.split(": ", 1) for line in block.split("\n"))
            events.append(event := json.loads(fields["data"]))
            assert (fields["id"], fields["event"]) == (str(event["id"]), event["type"])
        return events
