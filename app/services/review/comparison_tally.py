"""Scores the trials of a comparison from the gallery's current labels and answers."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.review import comparison_trials, pair_answers
from app.database.tables import images
from app.schemas.values import Selector
from app.services.review.comparison_trials import TRIAL_IMAGES
from app.services.training.label_arrays import ImageLabels, read_image_labels
from app.services.training.pair_labels import AnswerArrays, merge_answer_labels, read_answers
from models.evaluation.sequential_test import MIN_EVIDENCE, compute_evidence
from models.groups import assign_singleton_groups
from models.learning.head import UNKNOWN
from reid_client.responses import Reply


@dataclass
class Tally:
    """Counts of trials. `open_pairs` has the image ids of the pairs to review, in order."""

    wins: int = 0
    losses: int = 0
    ties: int = 0
    pending: int = 0
    open_pairs: list[tuple[int, int]] = field(default_factory=list)

    @property
    def status(self) -> Literal["undecided", "better", "worse", "inconclusive"]:
        if compute_evidence(self.wins, self.losses) >= MIN_EVIDENCE:
            return "better"
        if compute_evidence(self.losses, self.wins) >= MIN_EVIDENCE:
            return "worse"
        return "undecided" if self.pending else "inconclusive"


class _PairOracle:
    """Infers whether two images show one person from answers, identities and tracks."""

    def __init__(self, metadata: ImageLabels, answers: AnswerArrays) -> None:
        labels, _ = merge_answer_labels(metadata, answers)
        tracks = assign_singleton_groups(labels.tracks)
        groups = np.where(labels.identities == UNKNOWN, -1 - tracks, labels.identities)
        self._named_groups = range(len(metadata.identity_names))
        self.groups: dict[int, int] = dict(zip(metadata.ids.tolist(), groups.tolist(), strict=True))
        self._image_answers: dict[frozenset[int], Reply] = {}
        self._different_groups: set[frozenset[int | None]] = set()
        for pair, is_same, is_different in zip(
            answers.pairs.tolist(), answers.same, answers.different, strict=True
        ):
            reply: Reply = "same" if is_same else "different" if is_different else "unsure"
            self._image_answers[frozenset(pair)] = reply
            if is_different:
                self._different_groups.add(frozenset(map(self.groups.get, pair)))

    def infer_answer(self, first_id: int, second_id: int) -> Reply | None:
        if answer := self._image_answers.get(frozenset((first_id, second_id))):
            return answer
        groups = frozenset((self.groups[first_id], self.groups[second_id]))
        if len(groups) == 1:
            return "same"
        are_named = all(group in self._named_groups for group in groups)
        return "different" if are_named or groups in self._different_groups else None


def _read_related_labels(
    connection: sa.Connection, gallery: Gallery, is_trial: sa.ColumnElement[bool]
) -> ImageLabels:
    """Read the images of the trials and of all answers, and a labelled frame of their tracks."""
    ids = sa.union(
        *(sa.select(column.label("id")).where(is_trial) for column in TRIAL_IMAGES),
        *(sa.select(column) for column in pair_answers.c["first", "second"]),
    ).cte()
    image, frame = images.alias(), images.alias()
    labelled_frame = sa.select(sa.func.min(frame.c.id)).where(
        frame.c.track_id == image.c.track_id,
        sa.func.coalesce(frame.c.role, "") == "gallery",  # Leaves only the track's index to use.
        sa.func.coalesce(frame.c.identity, "") != "",
    )
    frame_ids = sa.select(labelled_frame.scalar_subquery()).select_from(image)
    frame_ids = frame_ids.where(image.c.id.in_(sa.select(ids.c.id)))
    is_related = images.c.id.in_(sa.union(sa.select(ids.c.id), frame_ids))
    return read_image_labels(connection, gallery, Selector(), "gallery", condition=is_related)


def _group_untracked_images(metadata: ImageLabels) -> dict[int, tuple[int, int, int]]:
    """Map each labelled image without a track to its identity, camera and hour of capture."""
    labels = metadata.labels
    is_untracked = (labels.tracks == UNKNOWN) & (labels.identities != UNKNOWN)
    columns = (metadata.ids, labels.identities, labels.cameras, metadata.hours)
    rows = zip(*(column[is_untracked].tolist() for column in columns), strict=True)
    return {image_id: (identity, camera, hour) for image_id, identity, camera, hour in rows}


def tally_trials(connection: sa.Connection, gallery: Gallery, comparison_id: int) -> Tally:
    is_trial = comparison_trials.c.comparison_id == comparison_id
    query = sa.select(*TRIAL_IMAGES).where(is_trial).order_by(comparison_trials.c.id)
    tally, trials = Tally(), connection.execute(query).all()
    metadata = _read_related_labels(connection, gallery, is_trial)
    oracle = _PairOracle(metadata, read_answers(connection, gallery))
    image_groups, counted_groups = _group_untracked_images(metadata), set[tuple[int, int, int]]()
    for probe, *results in trials:
        if not {probe, *results} <= oracle.groups.keys():
            continue  # An image has expired.
        if group := image_groups.get(probe):
            if group in counted_groups:
                continue  # Such frames are as dependent as those of one track.
            counted_groups.add(group)
        answers = [oracle.infer_answer(probe, result) for result in results]
        if answers == ["same", "different"]:
            tally.wins += 1
        elif answers == ["different", "same"]:
            tally.losses += 1
        elif all(answers) or "unsure" in answers or oracle.infer_answer(*results) == "same":
            tally.ties += 1
        else:
            tally.pending += 1
            # Sorted by id, so that the order does not reveal which model chose which.
            tally.open_pairs += sorted(
                (probe, result)
                for result, answer in zip(results, answers, strict=True)
                if answer is None
            )
    return tally
