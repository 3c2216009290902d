"""Searches a gallery for the person in a probe, and verifies pairs of images."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import StrEnum

import sqlalchemy as sa
from pydantic import Field, field_validator

from app.audit.entry import record_details, record_identities, record_images
from app.database.galleries import Gallery
from app.database.images import Role
from app.database.tables import images
from app.database.track_assignment import read_memberships
from app.database.track_labels import select_track_column
from app.errors import InvalidError, RequestError
from app.registry.transitions import find_transitions
from app.schemas.values import Selector
from app.search.labels.label_table import Grouping
from app.search.ranking import Query, SearchHits, SearchOptions, search_index
from app.services.context import Context
from app.services.erasure.retention_policy import read_expired_ids
from app.services.ingest.uploads import FilesRejectedError, Upload
from app.services.matching.decisions import (
    DecisionOptions,
    ProbeSearch,
    get_calibrations,
    verify_probes,
)
from app.services.matching.probes import (
    Probe,
    ProbeQuery,
    embed_uploaded_probes,
    load_stored_probes,
    load_track_probes,
)
from app.services.matching.travel_times import (
    add_observations,
    explain_unused_times,
    restore_accepted_image,
)
from models.reranking import RERANKERS, SPATIOTEMPORAL
from reid_client.responses import FileError, Match, MatchResult, Verification

_DEFAULT_K = 10
Rerank = StrEnum("Rerank", {name: name for name in ("none", *RERANKERS, SPATIOTEMPORAL)})  # type: ignore[misc]


class MatchOptions(DecisionOptions, Selector):
    k: int | None = Field(
        default=None, ge=1, description=f"The number of matches; by default {_DEFAULT_K}."
    )
    rerank: list[Rerank] = Field(
        default=[],
        description="`manifold` or `k-reciprocal` helps if people have several gallery images. "
        "Repeat it to add `spatiotemporal`, the learned travel times.",
    )
    group_by: Grouping | None = Field(
        default=None,
        description="Return each group's best image. Unlabelled images are not grouped.",
    )
    per_track: int = Field(
        default=3, ge=1, description="Maximum frames per track, if other images can fill `k`."
    )

    @field_validator("rerank")
    @classmethod
    def _check_combination(cls, names: list[Rerank]) -> list[Rerank]:
        if len(set(names) - {SPATIOTEMPORAL}) > 1:
            raise ValueError(f"only {SPATIOTEMPORAL} combines with another re-ranker")
        return names


def build_search_options(context: Context, options: MatchOptions) -> SearchOptions:
    k = min(_DEFAULT_K, context.settings.max_k) if options.k is None else options.k
    if k > context.settings.max_k:
        raise InvalidError(f"k is over the limit of {context.settings.max_k}")
    reranker = next(filter(None, map(RERANKERS.get, options.rerank)), None)
    return SearchOptions(k, options.per_track, options.group_by, reranker() if reranker else None)


def _read_accepted_identity(context: Context, matches: Sequence[Match]) -> str | None:
    """Return the identity of the first accepted match, or else that of its track."""
    if (match := next((match for match in matches if match.accepted), None)) is None:
        return None
    if match.identity is not None or match.track is None:
        return match.identity
    query = sa.select(select_track_column("identity")).select_from(images)
    with context.database.read() as connection:
        identity: str | None = connection.scalar(query.where(images.c.id == match.id))
    record_identities([identity])
    return identity


def search_gallery(
    context: Context, gallery: Gallery, probe_queries: Sequence[ProbeQuery], options: MatchOptions
) -> list[MatchResult]:
    model, calibrations = (
        context.registry.get_model(gallery.model),
        get_calibrations(context, gallery),
    )
    uses_times = SPATIOTEMPORAL in options.rerank
    transitions = find_transitions(context.database, gallery) if uses_times else None
    search_options = replace(
        build_search_options(context, options),
        is_rescored=calibrations.site is not None,
        transitions=transitions,
    )
    index = context.get_index(gallery)
    searches = [
        ProbeSearch.from_probes(
            calibrations, index, item.probes, item.excluded_ids, options.false_match_rate
        )
        for item in probe_queries
    ]
    queries = [add_observations(search.query, transitions, search.probes) for search in searches]
    expired_ids = read_expired_ids(context, gallery)
    hits_by_query = search_index(index, queries, options, expired_ids, search_options)
    with context.database.read() as connection:
        matched_ids = {item.entry.id for hits in hits_by_query for item in hits.matches}
        memberships = {
            image_id: membership._asdict()
            for image_id, membership in read_memberships(connection, [*matched_ids]).items()
        }

    def build_result(search: ProbeSearch, query: Query, hits: SearchHits) -> MatchResult:
        decision = search.decide_match(hits, options, len(index.labels))
        threshold = decision.threshold
        matches = [
            Match(
                rank=rank,
                score=item.score,
                cosine=item.cosine,
                accepted=None if threshold is None else item.similarity >= threshold,
                **item.entry._asdict(),
                **memberships.get(item.entry.id, {}),
            )
            for rank, item in enumerate(restore_accepted_image(hits, threshold), 1)
        ]
        record_images(matches)
        warnings = [
            warning for probe in search.probes for warning in probe.list_warnings(model, gallery)
        ]
        if uses_times and query.observations is None:
            warnings.append(explain_unused_times(transitions, model.name))
        return MatchResult(
            **vars(decision),
            identity=_read_accepted_identity(context, matches),
            model=model.name,
            searched=hits.searched_count,
            warnings=warnings,
            matches=matches,
        )

    results = [*map(build_result, searches, queries, hits_by_query, strict=True)]
    if len(results) == 1:
        first_result = results[0]
        record_details(
            searched=first_result.searched,
            matches=len(first_result.matches),
            decision=first_result.decision,
        )
    return results


def _load_stored_probes(
    context: Context, gallery: Gallery, probe_ids: Collection[int], image_ids: Collection[int]
) -> list[Probe]:
    ids_by_role: dict[Role, Collection[int]] = {"probe": probe_ids, "gallery": image_ids}
    probes = []
    for role, ids in ids_by_role.items():
        probes_by_id = (
            load_stored_probes(context, role=role, ids=ids, gallery=gallery) if ids else {}
        )
        for image_id in ids:
            if isinstance(probe := probes_by_id[image_id], RequestError):
                raise probe
            probes.append(probe)
    return probes


def _embed_uploads(context: Context, gallery: Gallery, uploads: Sequence[Upload]) -> list[Probe]:
    """Embed `uploads`. Any invalid file fails the request, as omitting it changes the query."""
    outcomes = embed_uploaded_probes(context, uploads=uploads, gallery=gallery) if uploads else []
    if errors := [outcome for outcome in outcomes if isinstance(outcome, FileError)]:
        raise FilesRejectedError(errors)
    return [outcome for outcome in outcomes if isinstance(outcome, Probe)]


def match_stored_probes(
    context: Context,
    *,
    gallery: str,
    probe_ids: Sequence[int],
    image_ids: Sequence[int],
    track_ids: Sequence[int],
    options: MatchOptions,
) -> MatchResult:
    """Search with stored images. The result excludes `image_ids` and `track_ids`."""
    if not (probe_ids or image_ids or track_ids):
        raise InvalidError("specify probe=ID, image=ID or probe_track=ID, or POST a file to /match")
    target_gallery = context.get_gallery(gallery)
    probes = _load_stored_probes(
        context, target_gallery, dict.fromkeys(probe_ids), dict.fromkeys(image_ids)
    )
    excluded_ids = [*image_ids]
    for track_id in dict.fromkeys(track_ids):
        track = load_track_probes(context, track_id=track_id, gallery=target_gallery)
        probes += track.probes
        excluded_ids += track.excluded_ids
    return search_gallery(context, target_gallery, [ProbeQuery(probes, excluded_ids)], options)[0]


def match_uploads(
    context: Context, *, gallery: str, uploads: Sequence[Upload], options: MatchOptions
) -> MatchResult:
    build_search_options(context, options)  # Validate the options before any image is embedded.
    target_gallery = context.get_gallery(gallery)
    return search_gallery(
        context,
        target_gallery,
        [ProbeQuery(_embed_uploads(context, target_gallery, uploads))],
        options,
    )[0]


def verify_pair(
    context: Context,
    *,
    gallery: str,
    probe_ids: Sequence[int],
    image_ids: Sequence[int],
    uploads: Sequence[Upload],
    rate: float,
) -> Verification:
    if (count := len(probe_ids) + len(image_ids) + len(uploads)) != 2:
        raise InvalidError(f"specify two images, as `files`, probe=ID or image=ID, and not {count}")
    target_gallery = context.get_gallery(gallery)
    pair = _load_stored_probes(context, target_gallery, probe_ids, image_ids) + _embed_uploads(
        context, target_gallery, uploads
    )
    verification = verify_probes(context, target_gallery, pair, rate)
    record_details(decision=verification.decision)
    return verification
