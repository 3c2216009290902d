"""A user's corrections of people. Each pins the tracks involved, so that linking keeps it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from app.audit.entry import record_details, record_identities, record_image_ids
from app.database import people as store
from app.database.galleries import Gallery
from app.database.holds import pin_identity_holds
from app.database.images import delete_unused_assignments
from app.database.tables import images, person_separations, tracks
from app.database.tracks import update_images
from app.errors import ConflictError, InvalidError
from app.services.context import Context
from app.services.erasure.gallery_reservations import write_when_unreserved
from app.services.galleries.identities import move_to_identity
from app.services.people.people import find_person, find_person_tracks
from app.services.people.tracks import find_tracks
from app.services.people.visible_tracks import VisibleTracks
from reid_client.people_responses import Person


@contextmanager
def _begin_correction(
    context: Context, gallery: str
) -> Iterator[tuple[sa.Connection, Gallery, VisibleTracks]]:
    with write_when_unreserved(context, context.get_gallery(gallery)) as (
        connection,
        locked_gallery,
    ):
        yield connection, locked_gallery, VisibleTracks(connection, locked_gallery)


def _set_pinned(
    connection: sa.Connection,
    locked_gallery: Gallery,
    person_ids: Collection[int],
    *,
    is_pinned: bool,
) -> None:
    update = tracks.update().where(store.belongs_to(locked_gallery, person_ids))
    connection.execute(update.values(is_pinned=is_pinned, revision=locked_gallery.revision))


def _join_people(
    connection: sa.Connection, locked_gallery: Gallery, target_id: int, sources: Collection[int]
) -> None:
    """Merge `sources` into the person `target_id`, overriding any earlier split between them."""
    person_ids, pair = {target_id, *sources}, person_separations.c
    is_overridden = pair.person_id.in_(person_ids) & pair.other_id.in_(person_ids)
    connection.execute(person_separations.delete().where(is_overridden))
    store.merge_people(connection, locked_gallery, target_id, sources)


def _clear_identity(
    connection: sa.Connection, locked_gallery: Gallery, track_ids: Collection[int]
) -> None:
    in_tracks = images.c.track_id.in_(track_ids)
    names = set(connection.scalars(sa.select(images.c.identity).where(in_tracks).distinct()))
    record_identities(names)
    pin_identity_holds(connection, in_tracks)
    is_labelled = in_tracks & images.c.identity.is_not(None)
    record_image_ids(update_images(connection, locked_gallery, is_labelled, identity=None))
    delete_unused_assignments(connection, locked_gallery, filter(None, names))


def merge_people(
    context: Context, *, gallery: str, sources: Sequence[int], track_ids: Sequence[int], into: int
) -> Person:
    """Add the people `sources`, and the unlinked tracks `track_ids`, to the person `into`."""
    if into in sources:
        raise InvalidError("a person cannot be merged into itself")
    with _begin_correction(context, gallery) as (connection, locked_gallery, visible_tracks):
        people = find_person_tracks(connection, visible_tracks, [into, *sources])
        added_rows = find_tracks(connection, visible_tracks, track_ids)
        for row in added_rows:
            if row.person_id not in (None, *people):
                raise ConflictError(
                    f"track {row.id} belongs to person {row.person_id}; "
                    "POST /people/split makes it a person that can be merged"
                )
        rows = {row.id: row for rows in (*people.values(), added_rows) for row in rows}
        store.check_one_person(list(rows.values()))
        _join_people(connection, locked_gallery, into, sources)
        store.assign_tracks(connection, locked_gallery, dict.fromkeys(track_ids, into))
        _set_pinned(connection, locked_gallery, [into], is_pinned=True)
        record_details(person=into, tracks=len(rows))
        return find_person(connection, locked_gallery, into)


def split_person(
    context: Context, *, gallery: str, person_id: int, track_ids: Sequence[int]
) -> Person:
    """Move `track_ids` to a new person. They lose a label that a remaining track also has."""
    moved_ids = set(track_ids)
    with _begin_correction(context, gallery) as (connection, locked_gallery, visible_tracks):
        rows = find_person_tracks(connection, visible_tracks, [person_id])[person_id]
        if foreign_ids := moved_ids - {row.id for row in rows}:
            raise ConflictError(f"track {min(foreign_ids)} does not belong to person {person_id}")
        if len(moved_ids) == len(rows):
            raise InvalidError(f"tracks: at least one must remain in person {person_id}")
        [new_id] = store.create_people(connection, 1)
        _set_pinned(connection, locked_gallery, [person_id], is_pinned=False)
        store.assign_tracks(connection, locked_gallery, dict.fromkeys(moved_ids, new_id))
        _set_pinned(connection, locked_gallery, [person_id, new_id], is_pinned=True)
        separated_ids = store.read_separated_ids(connection, [person_id])
        store.add_separations(connection, new_id, {person_id, *separated_ids})
        if any(row.identity for row in rows if row.id not in moved_ids):
            labelled_ids = [row.id for row in rows if row.identity and row.id in moved_ids]
            _clear_identity(connection, locked_gallery, labelled_ids)
        record_details(person=person_id, new_person=new_id, tracks=len(moved_ids))
        return find_person(connection, locked_gallery, new_id)


def name_person(context: Context, *, gallery: str, person_id: int, identity: str | None) -> Person:
    """Label every image of a person. Other people with that `identity` are merged into it."""
    with _begin_correction(context, gallery) as (connection, locked_gallery, visible_tracks):
        rows = find_person_tracks(connection, visible_tracks, [person_id])[person_id]
        record_details(person=person_id, tracks=len(rows))
        if identity is None:
            _clear_identity(connection, locked_gallery, [row.id for row in rows])
            return find_person(connection, locked_gallery, person_id)
        record_identities([identity])
        column = visible_tracks.rows.c
        query = sa.select(column.person_id).where(column.identity == identity)
        same_identity_ids = set(connection.scalars(query)) - {None, person_id}
        for same_identity_rows in find_person_tracks(
            connection, visible_tracks, [*same_identity_ids]
        ).values():
            store.check_not_concurrent(rows, same_identity_rows)
        in_tracks = images.c.track_id.in_([row.id for row in rows])
        names = set(connection.scalars(sa.select(images.c.identity).where(in_tracks).distinct()))
        record_identities(names)
        move_to_identity(
            connection, locked_gallery, [*names - {None, identity}], in_tracks, identity
        )
        _join_people(connection, locked_gallery, person_id, same_identity_ids)
        _set_pinned(connection, locked_gallery, [person_id], is_pinned=True)
        return find_person(connection, locked_gallery, person_id)
