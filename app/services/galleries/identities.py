"""Lists, renames, merges, splits and erases identities, which exist while images use them."""

from collections.abc import Callable

import sqlalchemy as sa

from app.audit.entry import record_details, record_identities, record_image_ids
from app.database.galleries import Gallery, find_gallery
from app.database.holds import transfer_identity_holds
from app.database.images import Condition, delete_unused_assignments, is_unexpired, is_visible_in
from app.database.listing import list_distinct_names
from app.database.tables import identity_marks, images, tracks
from app.database.track_labels import EFFECTIVE_IDENTITY, select_covered_images
from app.database.tracks import update_images
from app.errors import ConflictError, InvalidError, NotFoundError
from app.schemas.values import Page
from app.services.context import Context
from app.services.erasure.erasure_requests import Selection, erase_selection
from app.services.erasure.gallery_reservations import write_when_unreserved
from reid_client.responses import Identity


def _describe_identities(
    connection: sa.Connection,
    gallery: Gallery,
    match_name: Callable[[sa.Column[str]], Condition],
    limit: int,
) -> list[Identity]:
    """Describe the identities that meet `match_name`, counting the rest of their tracks."""
    columns = images.c["id", "role", "camera", "captured_at"]
    labelled_query = sa.select(images.c.identity, *columns).where(is_visible_in(gallery))
    covered_query = select_covered_images(gallery, tracks.c.identity, *columns).where(
        is_unexpired(gallery)
    )
    image = (
        sa.union_all(
            labelled_query.where(match_name(images.c.identity)),
            covered_query.where(match_name(tracks.c.identity)),
        )
        .subquery()
        .c
    )
    in_gallery = image.role == "gallery"
    query = sa.select(
        image.identity.label("name"),
        sa.func.count().filter(in_gallery).label("images"),
        sa.func.count().filter(~in_gallery).label("probes"),
        sa.func.count(image.camera.distinct()).label("cameras"),
        sa.func.min(image.captured_at).label("first_captured_at"),
        sa.func.max(image.captured_at).label("last_captured_at"),
        sa.func.min(image.id).filter(in_gallery).label("cover"),
    )
    query = query.group_by(image.identity).order_by(image.identity).limit(limit)
    return [Identity(**row) for row in connection.execute(query).mappings()]


def _has_identity(connection: sa.Connection, gallery: Gallery, name: str) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(_is_labelled_as(gallery, [name])))))


def _build_not_found_error(name: str, gallery: Gallery) -> NotFoundError:
    return NotFoundError(f"there is no identity named {name!r} in the gallery {gallery.name!r}")


def find_identity(connection: sa.Connection, gallery: Gallery, name: str) -> Identity:
    identities = _describe_identities(connection, gallery, lambda column: column == name, 1)
    if not (identities and _has_identity(connection, gallery, name)):
        raise _build_not_found_error(name, gallery)
    return identities[0]


def list_identities(context: Context, *, gallery: str, after: str, limit: int) -> Page[Identity]:
    with context.database.read() as connection:
        target_gallery = find_gallery(connection, gallery)
        names = list_distinct_names(connection, target_gallery, images.c.identity, after, limit)
        # With an `IN` list instead of bounds, SQLite scans the whole gallery.
        last_name = (names.items or [after])[-1]
        # One more than `limit`, as a name may have been added since `names` was read.
        identities = _describe_identities(
            connection,
            target_gallery,
            lambda column: (column > after) & (column <= last_name),
            limit + 1,
        )
    page = Page[Identity].from_items(identities, limit, lambda identity: identity.name)
    record_identities(identity.name for identity in page.items)
    record_image_ids(identity.cover for identity in page.items if identity.cover)
    record_details(items=len(page.items))
    return Page[Identity](items=page.items, next=page.next or names.next)


def get_identity(context: Context, *, gallery: str, name: str) -> Identity:
    with context.database.read() as connection:
        identity = find_identity(connection, find_gallery(connection, gallery), name)
    record_image_ids([identity.cover] if identity.cover else [])
    return identity


def _is_labelled_as(gallery: Gallery, names: list[str]) -> Condition:
    return is_visible_in(gallery) & images.c.identity.in_(names)


def move_to_identity(
    connection: sa.Connection,
    locked_gallery: Gallery,
    sources: list[str],
    condition: Condition,
    target_identity: str,
) -> Identity:
    """Relabel the images of `sources` that match `condition` as `target_identity`.

    It is held out only if all merged identities were, to avoid training data leakage.
    """
    assignments, in_gallery = identity_marks.c, identity_marks.c.gallery_id == locked_gallery.id
    is_affected = in_gallery & assignments.identity.in_([*sources, target_identity])
    held_out_flags = connection.scalars(sa.select(assignments.held_out).where(is_affected)).all()
    record_image_ids(update_images(connection, locked_gallery, condition, identity=target_identity))
    transfer_identity_holds(connection, locked_gallery, sources, target_identity)
    delete_unused_assignments(connection, locked_gallery, sources)
    connection.execute(
        identity_marks.delete().where(in_gallery, assignments.identity == target_identity)
    )
    if held_out_flags:
        assignment = {
            "gallery_id": locked_gallery.id,
            "identity": target_identity,
            "held_out": all(held_out_flags),
        }
        connection.execute(identity_marks.insert(), assignment)
    return find_identity(connection, locked_gallery, target_identity)


def rename_identity(context: Context, *, gallery: str, name: str, new_name: str) -> Identity:
    record_identities([name, new_name])
    with write_when_unreserved(context, context.get_gallery(gallery)) as (
        connection,
        locked_gallery,
    ):
        find_identity(connection, locked_gallery, name)
        if new_name != name and _has_identity(connection, locked_gallery, new_name):
            raise ConflictError(
                f"an identity is named {new_name!r}; POST /identities/merge merges two identities"
            )
        return move_to_identity(
            connection, locked_gallery, [name], _is_labelled_as(locked_gallery, [name]), new_name
        )


def merge_identities(context: Context, *, gallery: str, sources: list[str], into: str) -> Identity:
    record_identities([*sources, into])
    if into in sources:
        raise InvalidError("an identity cannot be merged into itself")
    with write_when_unreserved(context, context.get_gallery(gallery)) as (
        connection,
        locked_gallery,
    ):
        for name in sources:
            find_identity(connection, locked_gallery, name)
        return move_to_identity(
            connection, locked_gallery, sources, _is_labelled_as(locked_gallery, sources), into
        )


def split_identity(
    context: Context, *, gallery: str, name: str, image_ids: list[int], into: str
) -> Identity:
    record_identities([name, into])
    if into == name:
        raise InvalidError("into: must differ from the identity that is split")
    is_selected = images.c.id.in_(image_ids)
    with write_when_unreserved(context, context.get_gallery(gallery)) as (
        connection,
        locked_gallery,
    ):
        find_identity(connection, locked_gallery, name)
        query = sa.select(images.c.id).where(
            is_visible_in(locked_gallery), EFFECTIVE_IDENTITY.in_([name]), is_selected
        )
        if foreign_ids := set(image_ids) - set(connection.scalars(query)):
            raise ConflictError(f"image {min(foreign_ids)} does not belong to identity {name!r}")
        return move_to_identity(connection, locked_gallery, [name], is_selected, into)


def erase_identity(context: Context, *, gallery: str, name: str) -> None:
    target_gallery = context.get_gallery(gallery)
    if not erase_selection(context, target_gallery, Selection(identity=[name])):
        raise _build_not_found_error(name, target_gallery)
