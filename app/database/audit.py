"""The audit log's tables, and writing to them.

A row's `subjects` is a list of tokens such as ` i17 p4 j2 n9f3a… `: images, probes, jobs and the
digests of identities. Indexing them would cost every search twenty more rows, to speed up a
rare query.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import batched, zip_longest
from typing import Any

import sqlalchemy as sa

from app.audit.entry import LOCAL, MAX_IDS, NO_GALLERY, Entry, get_current_entry
from app.database.galleries import Gallery
from app.database.tables import UtcTime, galleries, images, jobs, schema
from app.database.track_labels import EFFECTIVE_IDENTITY
from app.runtime.batching import iterate_batches

_LOOKUP_BATCH_SIZE = 5000

audit_entries = sa.Table(
    "audit_entries",
    schema,
    sa.Column("id", images.c.id.type, primary_key=True),
    sa.Column("at", UtcTime, nullable=False, index=True),
    sa.Column("key", sa.Text),
    sa.Column("address", sa.Text),
    sa.Column("request_id", sa.Text),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("call", sa.Text, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("status", sa.Integer),
    # No foreign key: entries outlive their galleries.
    sa.Column("gallery_id", sa.BigInteger),
    sa.Column("gallery", sa.Text),
    sa.Column("subjects", sa.Text, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),
    sqlite_autoincrement=True,
)

# One random row, so that digests cannot be compared with those of another service.
audit_salt = sa.Table("audit_salt", schema, sa.Column("salt", sa.LargeBinary, primary_key=True))

_SALT = sa.select(audit_salt.c.salt)
_INSERT = audit_entries.insert()
_GALLERIES = sa.select(galleries.c.name, galleries.c.id).where(
    galleries.c.name.in_(sa.bindparam("names", expanding=True))
)
_GALLERY_OF_JOB = (
    sa.select(galleries.c.id, galleries.c.name)
    .join_from(jobs, galleries, jobs.c.gallery_id == galleries.c.id)
    .where(jobs.c.id == sa.bindparam("job"))
)
_IMAGE_OWNERS = (
    sa.select(
        images.c.id, images.c.gallery_id, galleries.c.name, EFFECTIVE_IDENTITY.label("identity")
    )
    .join_from(images, galleries, images.c.gallery_id == galleries.c.id)
    .where(images.c.id.in_(sa.bindparam("ids", expanding=True)))
)


def read_salt(connection: sa.Connection) -> bytes:
    return bytes(connection.execute(_SALT).scalar_one())


def digest_identity(salt: bytes, identity: str) -> str:
    return hashlib.blake2b(identity.encode(errors="replace"), digest_size=8, salt=salt).hexdigest()


def _resolve_galleries(connection: sa.Connection, entries: Sequence[Entry]) -> None:
    """Fill in empty `Entry.galleries`. Unknown names are dropped, as they are arbitrary text."""
    unresolved_entries = [
        (entry, name)
        for entry in entries
        if not entry.galleries
        if (name := entry.requested_gallery)
    ]
    if unresolved_entries:
        names = list({name for _, name in unresolved_entries})
        ids = dict(connection.execute(_GALLERIES, {"names": names}).all())
        for entry, name in unresolved_entries:
            entry.galleries = {ids[name]: name} if name in ids else {}
    for entry in entries:
        if entry.jobs and not entry.galleries:
            entry.galleries = dict(
                connection.execute(_GALLERY_OF_JOB, {"job": entry.jobs[0]}).all()
            )


def _build_cross_gallery_entries(
    entry: Entry, owner_rows: Sequence[sa.Row[*tuple[Any, ...]]]
) -> list[Entry]:
    """Return an entry for each other gallery whose images a search used, with those images only."""
    entries: dict[int, Entry] = {}
    probe_ids = set(entry.probes)
    for image_id, gallery_id, gallery_name, identity in owner_rows:
        if gallery_id not in entry.galleries:
            if gallery_id not in entries:
                entries[gallery_id] = entry.copy_without_subjects()
                entries[gallery_id].galleries = {gallery_id: gallery_name}
            other_entry = entries[gallery_id]
            (other_entry.probes if image_id in probe_ids else other_entry.images).append(image_id)
            other_entry.identities += [identity] if identity else []
    return list(entries.values())


def _resolve_images(connection: sa.Connection, entries: Sequence[Entry]) -> list[Entry]:
    """Look up the identities of `Entry.asked`, and return cross-gallery entries. Idempotent."""
    entries = [entry for entry in entries if not entry.is_executed_erasure]
    image_ids = list({image_id for entry in entries for image_id in entry.asked})
    rows_by_id: dict[int, sa.Row[*tuple[Any, ...]]] = {}
    for batch in iterate_batches(image_ids, _LOOKUP_BATCH_SIZE):
        rows_by_id |= {row.id: row for row in connection.execute(_IMAGE_OWNERS, {"ids": batch})}
    extra_entries = []
    for entry in entries if rows_by_id else ():
        rows = [rows_by_id[image_id] for image_id in entry.asked if image_id in rows_by_id]
        # Only from its own gallery, whose admin could otherwise test for another gallery's names.
        names = {row.identity for row in rows if row.gallery_id in entry.galleries}
        entry.identities += names - {None, *entry.identities}
        if (entry.action, entry.outcome) == ("search", "ok"):
            extra_entries += _build_cross_gallery_entries(entry, rows)
    return extra_entries


def _format_subjects(entry: Entry, salt: bytes) -> list[str]:
    """Return one `subjects` value for every `MAX_IDS` ids or identities, and at least one."""
    probe_ids = set(entry.probes)
    # An erasure may have skipped some of the requested images.
    image_ids = [*([] if entry.is_executed_erasure else entry.images), *entry.erased_ids]
    id_tokens = [
        *[f"p{probe_id}" for probe_id in entry.probes],
        *[f"i{image_id}" for image_id in image_ids if image_id not in probe_ids],
        *[f"j{job_id}" for job_id in entry.jobs],
    ]
    digests = {*entry.digests, *(digest_identity(salt, name) for name in set(entry.identities))}
    batches = zip_longest(
        batched(dict.fromkeys(id_tokens), MAX_IDS, strict=False),
        batched((f"n{digest}" for digest in sorted(digests)), MAX_IDS, strict=False),
        fillvalue=(),
    )
    return [f" {' '.join([*ids, *names])} " for ids, names in batches] or ["  "]


def _build_rows(entry: Entry, salt: bytes) -> list[dict[str, Any]]:
    details = entry.details | {"erased": entry.erased} if entry.erased else entry.details
    return [
        {
            "at": entry.at,
            "key": entry.key,
            "address": entry.address,
            "request_id": entry.request_id,
            "action": "erase" if entry.erased else entry.action,
            "call": entry.call,
            "outcome": entry.outcome,
            "status": entry.status,
            "gallery_id": gallery_id or None,
            "gallery": gallery_name or None,
            "subjects": subjects,
            "details": {"continuation": index} if index else details,
        }
        for index, subjects in enumerate(_format_subjects(entry, salt))
        for gallery_id, gallery_name in entry.galleries.items() or [NO_GALLERY]
    ]


def _delete_unfinished_rows(connection: sa.Connection, entry: Entry) -> None:
    """Delete a call's unfinished rows, except the parts of an erasure too large for one entry."""
    column = audit_entries.c
    condition = (column.at == entry.at) & (column.call == entry.call)
    condition &= (column.outcome == "unfinished") & (column.request_id == entry.request_id)
    if entry.erased > MAX_IDS:
        parts = audit_entries.update().where(condition, column.details["part"].as_integer() > 0)
        connection.execute(parts.values(outcome=entry.outcome, status=entry.status))
    connection.execute(audit_entries.delete().where(condition))


def store_entries(connection: sa.Connection, entries: Sequence[Entry]) -> None:
    _resolve_galleries(connection, entries)
    all_entries = [*entries, *_resolve_images(connection, entries)]
    salt = read_salt(connection)
    connection.execute(_INSERT, [row for entry in all_entries for row in _build_rows(entry, salt)])
    for entry in entries:
        if entry.begun and entry.outcome != "unfinished":
            _delete_unfinished_rows(connection, entry)


def record_erasure(
    connection: sa.Connection,
    gallery: Gallery,
    ids: Sequence[int],
    identities: Iterable[str | None],
    probe_ids: Sequence[int] = (),
) -> None:
    """Log erased images. Call it in the erasing transaction, so that both commit or neither.

    `probe_ids` is the subset of `ids` that are probes. Outside a request or a command, the erasure
    is attributed to retention.
    """
    if not ids:
        return
    names = [name for name in set(identities) if name is not None]
    part_entry = Entry("erase", "retention", LOCAL, outcome="ok", erased=len(ids))
    if entry := get_current_entry():
        entry.begun = True
        entry.erased += len(ids)
        if entry.erased <= MAX_IDS:
            entry.erased_ids += ids
            entry.probes += probe_ids
            entry.identities += names
        part_entry = replace(
            entry.copy_without_subjects(), action="erase", outcome="unfinished", status=None
        )
        part_entry.details["part"] = len(ids)
    part_entry.galleries = {gallery.id: gallery.name}
    part_entry = replace(part_entry, erased_ids=list(ids), probes=list(probe_ids), identities=names)
    store_entries(connection, [part_entry])
