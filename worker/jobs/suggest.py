"""Groups a gallery's unlabelled images into suggested identities, as the link job would."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel

from app.database.images import is_visible_in, matches_selector
from app.database.tables import images, tracks
from app.queue.job_requests import SuggestRequest
from app.services.people.track_evidence import TRACK_COLUMNS, TrackRow, read_tracks
from app.services.review.suggestions import SuggestedCluster, replace_suggestions
from models.arrays import Floats, l2_normalize
from models.groups import get_group_indices
from worker.attempt import Attempt
from worker.jobs.link import compute_clusters, read_linking_input

_MAX_GROUP_SIZE = 10_000
# The `likeness` at which suggestions equal the link job's people.
_LINKING_LIKENESS = SuggestRequest.model_fields["likeness"].default


class SuggestionResult(BaseModel):
    """A suggestion job's counts. Track subsampling and `max_images` reduce `compared`."""

    model: str
    suggestions: int
    images: int
    compared: int
    selected: int


def _sample_tracks(rows: Sequence[TrackRow], request: SuggestRequest) -> list[TrackRow]:
    """Return random tracks with up to `max_images` compared frames. Labelled tracks come first."""
    shuffled_rows = [
        rows[index] for index in np.random.default_rng(request.seed).permutation(len(rows))
    ]
    prioritized_rows = sorted(shuffled_rows, key=lambda row: not row.identity)
    totals = accumulate(min(row.image_count, request.per_track) for row in prioritized_rows)
    excess_ids = {
        row.id
        for row, total in zip(prioritized_rows, totals, strict=True)
        if total > request.max_images
    }
    return [row for row in shuffled_rows if row.id not in excess_ids]


def _compute_mean_cosine(vectors: Floats) -> float:
    total, count = np.square(l2_normalize(vectors).sum(axis=0)).sum(), len(vectors)
    return float((total - count) / (count * (count - 1))) if count > 1 else 1


def run_suggestion_job(attempt: Attempt) -> SuggestionResult:
    context, gallery = attempt.context, attempt.read_gallery()
    request = SuggestRequest.model_validate(attempt.settings)
    image_query = sa.select(images.c.track_id, images.c.id, images.c.identity.is_not(None))
    image_query = image_query.where(is_visible_in(gallery, "gallery"), matches_selector(request))
    is_selected = tracks.c.id.in_(image_query.with_only_columns(images.c.track_id))
    frames = defaultdict(list)
    with context.database.read() as connection:
        query = sa.select(*TRACK_COLUMNS).where(is_selected).order_by(tracks.c.id)
        rows = _sample_tracks(read_tracks(connection, query), request)
        for track_id, image_id, is_labelled in connection.execute(image_query):
            frames[track_id].append((image_id, is_labelled))
    groups = []
    if linking_input := read_linking_input(attempt, gallery, rows, request.per_track):
        offset = (request.likeness - _LINKING_LIKENESS) * (1 - linking_input.threshold)
        clusters, _ = compute_clusters(
            attempt, replace(linking_input, threshold=linking_input.threshold + offset)
        )
        for indices in get_group_indices(clusters).values():
            members = [linking_input.tracks[index] for index in indices]
            member_frames = sorted(frame for row in members for frame in frames[row.id])
            unlabelled_ids = [
                image_id for image_id, is_labelled in member_frames if not is_labelled
            ]
            labelled_ids = (image_id for image_id, is_labelled in member_frames if is_labelled)
            if unlabelled_ids and len(member_frames) > 1:
                score = _compute_mean_cosine(linking_input.vectors[indices])
                group = SuggestedCluster(
                    unlabelled_ids[:_MAX_GROUP_SIZE], score, next(labelled_ids, None)
                )
                groups.append((len({row.camera for row in members}), group))
    groups.sort(key=lambda item: (item[0], item[1].score), reverse=True)
    stored_groups = replace_suggestions(context, gallery, [group for _, group in groups])
    return SuggestionResult(
        model=gallery.model,
        suggestions=len(stored_groups),
        images=sum(len(group.images) for group in stored_groups),
        compared=sum(min(row.image_count, request.per_track) for row in rows),
        selected=sum(map(len, frames.values())),
    )
