"""Stores reviewers' answers about image pairs, and converts them to training labels."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import sqlalchemy as sa

from app.audit.entry import record_details, record_image_ids
from app.database.galleries import Gallery, find_gallery, lock_gallery
from app.database.image_address import ImageAddress
from app.database.images import is_visible_in
from app.database.review import pair_answers
from app.database.tables import images
from app.errors import InvalidError, NotFoundError, StaleStateError
from app.schemas.values import Page
from app.services.context import Context
from app.services.training.label_arrays import ImageLabels
from models.arrays import Integers, Mask
from models.groups import assign_singleton_groups
from models.learning import sampling
from models.learning.examples import LabelArrays
from reid_client.responses import PairAnswer, Reply

_HOLDOUT_FRACTION = 0.2
_COLUMN = pair_answers.c


def _build_gallery_condition(gallery: Gallery) -> sa.ColumnElement[bool]:
    def build_exists_clause(column: sa.Column[int]) -> sa.Exists:
        return sa.exists().where(images.c.id == column, is_visible_in(gallery, "gallery"))

    return build_exists_clause(_COLUMN.first) & build_exists_clause(_COLUMN.second)


@dataclass(frozen=True)
class AnswerArrays:
    """Pair answers as arrays, oldest first. `pairs` (P, 2) contains image ids."""

    pairs: Integers
    same: Mask
    different: Mask
    held_out: Mask

    def restrict_to_ids(self, ids: Integers) -> AnswerArrays:
        """Return the answers whose images are both in `ids`, with indices in place of ids."""
        is_included, order = np.isin(self.pairs, ids).all(axis=1), np.argsort(ids)
        pairs = order[np.searchsorted(ids[order], self.pairs[is_included])]
        return AnswerArrays(
            pairs, self.same[is_included], self.different[is_included], self.held_out[is_included]
        )


def read_answers(
    connection: sa.Connection, gallery: Gallery, until: datetime | None = None
) -> AnswerArrays:
    answer_columns = _COLUMN.answer == "same", _COLUMN.answer == "different"
    query = sa.select(_COLUMN.first, _COLUMN.second, *answer_columns, _COLUMN.held_out).where(
        _build_gallery_condition(gallery)
    )
    query = query.where(_COLUMN.answered_at <= until) if until else query
    rows = connection.execute(query.order_by(_COLUMN.id)).all()
    table = np.array([tuple(row) for row in rows], dtype=np.int64).reshape(-1, 5)
    return AnswerArrays(table[:, :2], *table[:, 2:].T.astype(bool))


def merge_answer_labels(metadata: ImageLabels, answers: AnswerArrays) -> tuple[LabelArrays, Mask]:
    """Return the labels merged with `answers`, and a mask of the images that they hold out.

    Unnamed identities are numbered after named identities.
    """
    local_answers, labels = answers.restrict_to_ids(metadata.ids), metadata.labels
    same_pairs, different_pairs = (
        local_answers.pairs[local_answers.same],
        local_answers.pairs[local_answers.different],
    )
    identities = sampling.propagate_pair_labels(labels, same_pairs, different_pairs)
    groups = assign_singleton_groups(identities)

    def mask_linked_images(answer_mask: Mask) -> Mask:
        return np.isin(
            groups, groups[np.isin(metadata.ids, answers.pairs[answers.same & answer_mask])]
        )

    is_held_out = mask_linked_images(answers.held_out) & ~mask_linked_images(~answers.held_out)
    return replace(labels, identities=identities, different=different_pairs), is_held_out


def _should_hold_out(connection: sa.Connection, gallery: Gallery, pair: list[int]) -> bool:
    """Return the split of earlier answers on these images, or else fill the holdout quota."""
    is_same_answer = (_COLUMN.answer == "same") & _build_gallery_condition(gallery)
    shares_image = _COLUMN.first.in_(pair) | _COLUMN.second.in_(pair)
    if assignments := connection.scalars(
        sa.select(_COLUMN.held_out).where(is_same_answer, shares_image)
    ).all():
        return all(assignments)
    counts = sa.select(sa.func.count(), sa.func.count().filter(_COLUMN.held_out)).where(
        is_same_answer
    )
    total, held_out_count = connection.execute(counts).one()
    return held_out_count < sampling.compute_holdout_count(total + 1, _HOLDOUT_FRACTION)


def store_answer(
    context: Context, *, gallery: str, first: int, second: int, answer: Reply, replace: bool = True
) -> PairAnswer:
    """Store `answer`. An earlier answer for the pair is an error unless `replace` is True."""
    record_image_ids([first, second])
    if first == second:
        raise InvalidError("first and second are the same image")
    pair = sorted((first, second))
    with context.database.write() as connection:
        locked_gallery = lock_gallery(connection, gallery)
        is_in_pair = images.c.id.in_(pair) & is_visible_in(locked_gallery, "gallery")
        names = dict(
            connection.execute(sa.select(images.c.id, images.c.identity).where(is_in_pair)).all()
        )
        if missing_ids := set(pair) - names.keys():
            raise ImageAddress(gallery, "gallery", min(missing_ids)).create_not_found_error()
        # A named identity's split comes from its holdout assignment.
        is_held_out = (
            answer == "same"
            and not any(names.values())
            and _should_hold_out(connection, locked_gallery, pair)
        )
        row = {"first": pair[0], "second": pair[1]}
        delete = pair_answers.delete().filter_by(**row).returning(_COLUMN.answer)
        if (earlier_answer := connection.scalar(delete)) and not replace:
            raise StaleStateError(
                f"images {pair[0]} and {pair[1]} have the answer {earlier_answer!r} already, "
                "which was kept"
            )
        insert = pair_answers.insert().values(
            **row, answer=answer, held_out=is_held_out, answered_at=datetime.now(UTC)
        )
        return PairAnswer(**connection.execute(insert.returning(pair_answers)).mappings().one())


def list_answers(context: Context, *, gallery: str, after: int, limit: int) -> Page[PairAnswer]:
    with context.database.read() as connection:
        query = sa.select(pair_answers).where(
            _build_gallery_condition(find_gallery(connection, gallery))
        )
        query = query.where(_COLUMN.id > after).order_by(_COLUMN.id).limit(limit + 1)
        answers = [PairAnswer(**row) for row in connection.execute(query).mappings()]
    page = Page[PairAnswer].from_items(answers, limit, lambda answer: answer.id)
    record_image_ids(image_id for item in page.items for image_id in (item.first, item.second))
    record_details(items=len(page.items))
    return page


def withdraw_answer(context: Context, *, gallery: str, answer_id: int) -> None:
    with context.database.write() as connection:
        condition = (_COLUMN.id == answer_id) & _build_gallery_condition(
            lock_gallery(connection, gallery)
        )
        delete = pair_answers.delete().where(condition).returning(_COLUMN.first, _COLUMN.second)
        if (pair := connection.execute(delete).first()) is None:
            raise NotFoundError(f"there is no answer {answer_id} in the gallery {gallery!r}")
    record_image_ids(pair)
