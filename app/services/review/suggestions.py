"""Stores, lists, accepts and rejects suggested identities. Only accepting changes a label."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from app.audit.entry import record_details, record_identities, record_image_ids
from app.database.galleries import Gallery, find_gallery, lock_gallery
from app.database.images import is_visible_in, matches_selector
from app.database.review import suggested_images, suggestions
from app.database.tables import images
from app.database.tracks import update_images
from app.errors import InvalidError, NotFoundError
from app.queue.job_requests import SuggestRequest
from app.runtime.batching import iterate_batches
from app.schemas.values import Page
from app.services.context import Context
from app.services.erasure.gallery_reservations import write_when_unreserved
from app.services.galleries.identities import find_identity
from app.services.jobs.jobs import Job, submit_job
from reid_client.responses import Identity, Suggestion

_BATCH_SIZE = 100
_MEMBER = suggested_images.c


@dataclass(frozen=True)
class SuggestedCluster:
    """A cluster of image ids. `resembles` is the id of a similar labelled image."""

    images: list[int]
    score: float
    resembles: int | None


def _build_pending_condition(gallery: Gallery) -> sa.ColumnElement[bool]:
    return (suggestions.c.gallery_id == gallery.id) & ~suggestions.c.rejected


def _select_members(gallery: Gallery) -> sa.Select[int, int, str | None]:
    """Select the suggested images that still exist and have no identity."""
    query = sa.select(_MEMBER.suggestion_id, images.c.id, images.c.camera)
    # CASE prevents the planner from choosing an index that scans the gallery.
    is_pending = sa.case((is_visible_in(gallery, "gallery") & images.c.identity.is_(None), 1)) == 1
    return query.join_from(suggested_images, images).where(is_pending)


def submit_suggestion_job(context: Context, *, gallery: str, request: SuggestRequest) -> Job:
    with context.database.read() as connection:
        target_gallery = find_gallery(connection, gallery)
        conditions = (
            is_visible_in(target_gallery, "gallery"),
            matches_selector(request),
            images.c.identity.is_(None),
        )
        if not connection.scalar(sa.select(sa.exists().where(*conditions))):
            raise InvalidError("no gallery image without an identity is selected")
    return submit_job(context, "suggest", target_gallery, request)


def _drop_rejected_groups(
    connection: sa.Connection, gallery: Gallery, groups: Sequence[SuggestedCluster]
) -> list[SuggestedCluster]:
    """Return the `groups` that do not share a majority of images with a rejected suggestion."""
    query = sa.select(_MEMBER.image_id, _MEMBER.suggestion_id).join(suggestions)
    rejections = defaultdict(list)
    for image_id, suggestion in connection.execute(
        query.where(suggestions.c.gallery_id == gallery.id, suggestions.c.rejected)
    ):
        rejections[image_id].append(suggestion)
    sizes = Counter(rejected_id for batch in rejections.values() for rejected_id in batch)

    def matches_rejection(group: SuggestedCluster) -> bool:
        overlaps = Counter(
            rejected_id for image_id in group.images for rejected_id in rejections.get(image_id, ())
        )
        return any(
            2 * count > max(len(group.images), sizes[rejected_id])
            for rejected_id, count in overlaps.items()
        )

    return [group for group in groups if not matches_rejection(group)]


def replace_suggestions(
    context: Context, gallery: Gallery, groups: Sequence[SuggestedCluster]
) -> list[SuggestedCluster]:
    """Replace the pending suggestions with `groups`. Return the stored groups, in order."""
    with context.database.write() as connection:
        connection.execute(
            suggestions.delete().where(_build_pending_condition(lock_gallery(connection, gallery)))
        )
        groups = _drop_rejected_groups(connection, gallery, groups)
    for batch in iterate_batches(groups, _BATCH_SIZE):
        with context.database.write() as connection:
            lock_gallery(connection, gallery)  # Blocks concurrent erasures.
            for group in batch:
                row = {"gallery_id": gallery.id, "score": group.score, "resembles": group.resembles}
                suggestion_id = connection.scalar(
                    suggestions.insert().returning(suggestions.c.id), row
                )
                existing_images = sa.select(sa.literal(suggestion_id), images.c.id).where(
                    images.c.id.in_(group.images)
                )
                connection.execute(
                    suggested_images.insert().from_select(_MEMBER.keys(), existing_images)
                )
    return groups


def list_suggestions(context: Context, *, gallery: str, after: int, limit: int) -> Page[Suggestion]:
    with context.database.read() as connection:
        target_gallery = find_gallery(connection, gallery)
        members, is_resembled = (
            _select_members(target_gallery),
            images.c.id == suggestions.c.resembles,
        )
        name = (
            sa.select(images.c.identity)
            .where(is_resembled, is_visible_in(target_gallery))
            .scalar_subquery()
        )
        is_pending = members.where(_MEMBER.suggestion_id == suggestions.c.id).exists()
        query = sa.select(suggestions.c.id, suggestions.c.score, name)
        query = query.where(
            _build_pending_condition(target_gallery), suggestions.c.id > after, is_pending
        )
        rows = connection.execute(query.order_by(suggestions.c.id).limit(limit + 1)).all()
        cameras: dict[int, dict[int, str | None]] = defaultdict(dict)
        member_query = members.where(_MEMBER.suggestion_id.in_([row.id for row in rows]))
        for suggestion_id, image_id, camera in connection.execute(member_query):
            cameras[suggestion_id][image_id] = camera
    items = [
        Suggestion(
            id=suggestion_id,
            images=sorted(cameras[suggestion_id]),
            cameras=len(set(cameras[suggestion_id].values()) - {None}),
            score=score,
            resembles=resembles,
        )
        for suggestion_id, score, resembles in rows
    ]
    page = Page[Suggestion].from_items(items, limit, lambda suggestion: suggestion.id)
    record_image_ids(image_id for item in page.items for image_id in item.images)
    record_identities(item.resembles for item in page.items)
    record_details(items=len(page.items))
    return page


def _create_not_found_error(suggestion_id: int, gallery: str) -> NotFoundError:
    return NotFoundError(
        f"no suggestion {suggestion_id} is waiting in the gallery {gallery!r}; "
        "it may have been accepted or rejected, or replaced by a later job's"
    )


def accept_suggestion(
    context: Context, *, gallery: str, suggestion_id: int, identity: str, without: Sequence[int]
) -> Identity:
    """Assign `identity` to the suggestion's images that are still unlabelled."""
    record_identities([identity])
    with write_when_unreserved(context, context.get_gallery(gallery)) as (
        connection,
        locked_gallery,
    ):
        condition = _build_pending_condition(locked_gallery) & (suggestions.c.id == suggestion_id)
        members = _select_members(locked_gallery).where(
            _MEMBER.suggestion_id.in_(sa.select(suggestions.c.id).where(condition))
        )
        if not (member_ids := {row.id for row in connection.execute(members)}):
            raise _create_not_found_error(suggestion_id, gallery)
        ids = member_ids.difference(without)
        if not ids:
            raise InvalidError("no image of the suggestion is left to label; reject it instead")
        record_image_ids(sorted(ids))
        update_images(connection, locked_gallery, images.c.id.in_(ids), identity=identity)
        # The suggestion is retained, so that it is pending again if its labels are removed.
        is_excluded = _MEMBER.image_id.in_(member_ids - ids)
        connection.execute(
            suggested_images.delete().where(_MEMBER.suggestion_id == suggestion_id, is_excluded)
        )
        return find_identity(connection, locked_gallery, identity)


def set_rejection(context: Context, *, gallery: str, suggestion_id: int, rejected: bool) -> None:
    """Reject a pending suggestion, or with `rejected` False make a rejected one pending again."""
    with context.database.write() as connection:
        locked_gallery = lock_gallery(connection, gallery)
        members = _select_members(locked_gallery).where(_MEMBER.suggestion_id == suggestion_id)
        image_ids = [row.id for row in connection.execute(members)]
        update = suggestions.update().filter_by(
            id=suggestion_id, gallery_id=locked_gallery.id, rejected=not rejected
        )
        if not image_ids or not connection.execute(update.values(rejected=rejected)).rowcount:
            if rejected:
                raise _create_not_found_error(suggestion_id, gallery)
            raise NotFoundError(
                f"there is no rejected suggestion {suggestion_id} with unlabelled images "
                f"in the gallery {gallery!r}"
            )
        record_image_ids(image_ids)
