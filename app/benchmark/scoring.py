"""Scores the embeddings of a split."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import cast

from models.arrays import Floats
from models.datasets.records import Sample, Split
from models.evaluation.metrics import Scores
from models.evaluation.split_scoring import (
    evaluate_distances,
    evaluate_embeddings,
    get_observations,
)
from models.learning.examples import LabelArrays
from models.reranking.base import Reranker
from models.reranking.mrank import MRank
from models.transitions.model import TransitionModel


def learn_split_transitions(
    samples: list[Sample], labels: LabelArrays, vectors: Floats
) -> TransitionModel:
    """Learn the travel times of the training `samples`, with the `labels` that training has."""
    # Imported by name, as the methods are, so that `app` does not depend on PyTorch.
    learn_transitions = resolve_name("models.training.clustering.travel_times:learn_transitions")
    observations = get_observations(samples)
    labels = replace(labels, cameras=observations.cameras)
    return cast(TransitionModel, learn_transitions(vectors, labels, observations.times))


def score_vectors(
    split: Split,
    probes: Floats,
    gallery: Floats,
    reranker: Reranker | MRank | None,
    transitions: TransitionModel | None = None,
) -> Scores:
    if not isinstance(reranker, MRank):
        return evaluate_embeddings(split, probes, gallery, reranker, transitions)
    probe_distances, gallery_distances = (
        2 - 2 * vectors @ gallery.T for vectors in (probes, gallery)
    )
    return evaluate_distances(split, probe_distances, (reranker, gallery_distances))
