"""Keyset pagination of images and their labels, without a full gallery scan."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from app.database.columns import read_columns
from app.database.connection import Database
from app.database.galleries import Gallery, read_gallery_by_id
from app.database.images import (
    RECORD_COLUMNS,
    ROLES,
    Condition,
    Role,
    is_visible_in,
    matches_selector,
)
from app.database.tables import UtcTime, images
from app.schemas.values import Page, Selector

_MAX_RANGE_ROWS, _PAGE_SIZE = 20_000, 5000
_FULL_ID_RANGE = 0, 2**63 - 1


def _select_distinct_names(
    condition: Condition, column: sa.Column[str], after: str, limit: int
) -> sa.Select[Any]:
    """Select the distinct values of `column` with a loose index scan."""

    def select_next_name(name: object) -> sa.ScalarSelect[str]:
        query = sa.select(column).where(condition, column > name).order_by(column).limit(1)
        return query.correlate_except(images).scalar_subquery()

    anchor_query: sa.Select[str, int] = sa.select(
        select_next_name(after).label("name"), sa.literal_column("1").label("position")
    )
    scan = anchor_query.cte(recursive=True)
    has_next = scan.c.name.is_not(None) & (scan.c.position < limit)
    scan = scan.union_all(
        sa.select(select_next_name(scan.c.name), scan.c.position + 1).where(has_next)
    )
    return sa.select(scan.c.name).where(scan.c.name.is_not(None))


def list_distinct_names(
    connection: sa.Connection, gallery: Gallery, column: sa.Column[str], after: str, limit: int
) -> Page[str]:
    """Return a sorted page of the distinct values of `column` greater than `after`."""
    names = sa.union(
        *(
            _select_distinct_names(is_visible_in(gallery, role), column, after, limit + 1)
            for role in ROLES
        )
    )
    return Page[str].from_items(
        [*connection.scalars(names.order_by("name").limit(limit + 1))], limit, str
    )


def _find_id_range(
    connection: sa.Connection, condition: Condition, time_range: Selector, max_rows: int | None
) -> tuple[int, int]:
    """Return exclusive id bounds of the images in `time_range`, to limit a scan.

    Return `_FULL_ID_RANGE` if the range has at least `max_rows` images.
    """
    ids = (
        sa.select(images.c.id)
        .where(condition, matches_selector(time_range))
        .limit(max_rows)
        .subquery()
        .c.id
    )
    query = sa.select(sa.func.min(ids) - 1, sa.func.max(ids) + 1, sa.func.count())
    lower_bound, upper_bound, count = connection.execute(query).one()
    return _FULL_ID_RANGE if count == max_rows else (lower_bound or 0, upper_bound or 0)


def _select_page(
    connection: sa.Connection,
    gallery: Gallery,
    role: Role,
    selector: Selector,
    after: int,
    newest_first: bool,
) -> sa.Select[*tuple[Any, ...]]:
    condition, ids, (lower_bound, upper_bound) = (
        is_visible_in(gallery, role),
        images.c.id,
        _FULL_ID_RANGE,
    )
    if (selector.since or selector.until) and not (selector.identity or selector.track):
        time_range = Selector(since=selector.since, until=selector.until)
        lower_bound, upper_bound = _find_id_range(
            connection, condition, time_range, _MAX_RANGE_ROWS if after else None
        )
    if after:
        lower_bound, upper_bound = (
            (lower_bound, min(upper_bound, after))
            if newest_first
            else (max(lower_bound, after), upper_bound)
        )
    # With both bounds, SQLite scans in id order and does not sort the time range for each page.
    query = sa.select(*RECORD_COLUMNS).where(
        condition, matches_selector(selector), ids > lower_bound, ids < upper_bound
    )
    return query.order_by(ids.desc() if newest_first else ids)


def read_image_page(
    connection: sa.Connection,
    gallery: Gallery,
    role: Role,
    selector: Selector,
    *,
    after: int,
    limit: int,
    newest_first: bool,
) -> Sequence[sa.RowMapping]:
    query = _select_page(connection, gallery, role, selector, after, newest_first)
    return connection.execute(query.limit(limit)).mappings().all()


def _select_as_text(name: str, dialect: sa.Dialect) -> sa.ColumnElement[Any]:
    """Select the column `name` of `images`, with JSON as text and a time as by `isoformat`."""
    column: sa.ColumnElement[Any] = images.c[name]
    if isinstance(column.type, sa.JSON):
        return sa.cast(column, sa.Text).label(name)
    if isinstance(column.type, UtcTime):
        if dialect.name != "sqlite":
            column = sa.func.to_char(column, "YYYY-MM-DD HH24:MI:SS.US")
        text = sa.func.replace(sa.func.replace(column, " ", "T"), ".000000", "", type_=sa.Text)
        return (text + "+00:00").label(name)
    return column


def iterate_image_columns(
    database: Database, gallery: Gallery, selector: Selector, names: Sequence[str]
) -> Iterator[dict[str, list[Any]]]:
    """Yield pages of the columns `names`, which must begin with `id`. Times are ISO 8601 text."""
    after, columns = 0, [_select_as_text(name, database.engine.dialect) for name in names]
    while True:
        with database.read() as connection:
            current_gallery = read_gallery_by_id(connection, gallery.id)
            query = _select_page(
                connection, current_gallery, "gallery", selector, after, newest_first=False
            )
            values = read_columns(connection, query.with_only_columns(*columns).limit(_PAGE_SIZE))
        if not values:
            return
        page = dict(zip(names, values, strict=True))
        for name in names:
            if isinstance(images.c[name].type, sa.JSON) and any(page[name]):
                page[name] = json.loads(f"[{','.join(text or 'null' for text in page[name])}]")
        after = page["id"][-1]
        yield page
