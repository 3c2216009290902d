"""Lists the learned travel times between a gallery's cameras."""

from itertools import groupby
from math import inf

import numpy as np

from app.auth.authorization import get_principal
from app.database.listing import list_distinct_names
from app.database.tables import images
from app.registry.transitions import GalleryTransitions, find_transitions
from app.services.context import Context
from app.services.models.model_access import get_visible_model
from models.transitions.model import CameraPair, compute_edges
from reid_client.responses import Page
from reid_client.transition_responses import Transition, TravelInterval

_CAMERA_BATCH_SIZE = 1000


def _read_camera_names(context: Context, transitions: GalleryTransitions) -> dict[int, str]:
    """Return the gallery's cameras by index. A shared model may include other galleries'."""
    names: dict[int, str] = {}
    cursor: str | None = ""
    with context.database.read() as connection:
        while cursor is not None:
            page = list_distinct_names(
                connection, transitions.gallery, images.c.camera, cursor, _CAMERA_BATCH_SIZE
            )
            names |= {transitions.get_camera_index(name): name for name in page.items}
            cursor = page.next
    return names


def _list_intervals(pair: CameraPair) -> list[TravelInterval]:
    """Return the bins of positive time differences, joining neighbours with equal ratios."""
    edges = np.hstack([0, compute_edges(*pair.centre_seconds).clip(0).round(1), inf]).tolist()
    bins = [row for row in zip(edges, edges[1:], pair.ratios, strict=False) if row[0] < row[1]]
    intervals = []
    for ratio, group in groupby(bins, key=lambda row: row[2]):
        starts, ends, _ = zip(*group, strict=True)
        end = None if ends[-1] == inf else ends[-1]
        intervals.append(
            TravelInterval(min_seconds=starts[0], max_seconds=end, likelihood_ratio=ratio)
        )
    return intervals


def _describe_pair(pair: CameraPair, names: dict[int, str], is_from_linking: bool) -> Transition:
    lower_quartile, median, upper_quartile = (
        pair.forward.quartile_seconds if pair.forward else (None, None, None)
    )
    return Transition(
        from_camera=names[pair.first],
        to_camera=names[pair.second],
        support=pair.people,
        direct_support=pair.forward.people if pair.forward else 0,
        median_seconds=median,
        lower_quartile_seconds=lower_quartile,
        upper_quartile_seconds=upper_quartile,
        intervals=_list_intervals(pair),
        fitted_by="linking" if is_from_linking else "training",
    )


def _is_visible(context: Context, transitions: GalleryTransitions) -> bool:
    """Training's travel times describe its gallery, so they are hidden with its record."""
    if transitions.is_from_linking or not get_principal().is_gallery_scoped:
        return True
    return get_visible_model(context, transitions.gallery.model).training is not None


def list_transitions(
    context: Context, *, gallery: str, offset: int, limit: int
) -> Page[Transition]:
    """List the ordered camera pairs, by descending `direct_support`."""
    transitions = find_transitions(context.database, context.get_gallery(gallery))
    if transitions is None or not _is_visible(context, transitions):
        return Page[Transition](items=[], next=None)
    names = _read_camera_names(context, transitions)
    pairs = [pair for pair in transitions.model.pairs if {pair.first, pair.second} <= names.keys()]
    pairs += [pair.swap_cameras() for pair in pairs if pair.first != pair.second]
    pairs.sort(key=lambda pair: pair.forward.people if pair.forward else 0, reverse=True)
    end = offset + limit
    return Page[Transition](
        items=[
            _describe_pair(pair, names, transitions.is_from_linking) for pair in pairs[offset:end]
        ],
        next=str(end) if end < len(pairs) else None,
    )
