"""Applies `rerank=spatiotemporal` to a search."""

from collections.abc import Sequence
from dataclasses import replace

from app.registry.transitions import GalleryTransitions
from app.search.ranking import Query, RankedImage, SearchHits
from app.services.matching.probes import Probe

_MAX_PROBE_FRAMES = 8


def add_observations(
    query: Query, transitions: GalleryTransitions | None, probes: Sequence[Probe]
) -> Query:
    """Add to `query` the cameras and times of evenly spaced `probes`, if any has both."""
    if transitions is None:
        return query
    observations = transitions.build_observations(
        [probe.camera for probe in probes], [probe.captured_at for probe in probes]
    )
    observations = observations[observations.is_complete]
    if not (count := len(observations.times)):
        return query
    return replace(query, observations=observations[:: -(-count // _MAX_PROBE_FRAMES)])


def explain_unused_times(transitions: GalleryTransitions | None, model: str) -> str:
    cause = (
        "the probe needs a captured_at, and a camera that GET /transitions lists"
        if transitions
        else f"{model} has no travel times; train or link on images with a camera and captured_at"
    )
    return f"rerank=spatiotemporal had no effect: {cause}"


def restore_accepted_image(hits: SearchHits, threshold: float | None) -> list[RankedImage]:
    """Return the matches. If re-ranking dropped every accepted image, put the best last."""
    image, matches = hits.most_similar, hits.matches
    if (
        image
        and threshold is not None
        and max(item.similarity for item in matches) < threshold <= image.similarity
    ):
        return [*matches[:-1], image]
    return matches
