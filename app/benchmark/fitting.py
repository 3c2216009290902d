"""Fits a method to each split's training images, and scores it on the test images."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from app.benchmark.features import DescriptorStore, ProgressReporter
from app.benchmark.records import BenchmarkSettings, SplitResult
from app.benchmark.scoring import learn_split_transitions
from app.services.context import Context
from models.cpu_count import CPU_COUNT
from models.datasets.records import Sample, Split
from models.estimator import Estimator, MethodSettings, ProgressUpdate
from models.evaluation.metrics import Scores
from models.evaluation.split_scoring import evaluate_distances, evaluate_embeddings
from models.extractors.spec import ExtractorSpec
from models.learning.examples import LabelArrays
from models.learning.head import UNKNOWN
from models.learning.protocol import mask_labels
from models.reranking.base import Reranker
from models.reranking.mrank import MRank
from models.transitions.model import TransitionModel


@dataclass(frozen=True)
class TrainingSet:
    """A split's shuffled training images, and the labels available to the method."""

    samples: list[Sample]
    labels: LabelArrays


def build_training_sets(
    splits: list[Split], settings: BenchmarkSettings, method: MethodSettings
) -> list[TrainingSet]:
    """Build each split's training set. With a splits file, its first identities are labelled."""
    rng, training_sets = np.random.default_rng(settings.seed), []
    for split in splits:
        identity_order = [sample.identity for sample in split.train] if settings.splits else None
        order, labels = mask_labels(split.train, identity_order, settings.label_ratio or 0, rng)
        if method.only_labelled:
            rows = np.flatnonzero(labels.identities != UNKNOWN)
            order, labels = order[rows], labels.select_rows(rows)
        method.validate_labels(labels)
        training_sets.append(TrainingSet([split.train[row] for row in order], labels))
    return training_sets


def _score_split(
    split: Split,
    estimator: Estimator[Any],
    store: DescriptorStore,
    reranker: Reranker | MRank | None,
    transitions: TransitionModel | None,
) -> Scores:
    """Score by the estimator's own distance, unless `reranker` needs embeddings."""
    probes, gallery = (
        (store.get_descriptors(samples), [sample.camera for sample in samples])
        for samples in (split.probes, split.gallery)
    )
    if not isinstance(reranker, MRank) and (reranker or transitions):
        probe_vectors, gallery_vectors = (
            estimator.transform(values, cameras=cameras) for values, cameras in (probes, gallery)
        )
        return evaluate_embeddings(split, probe_vectors, gallery_vectors, reranker, transitions)
    probe_distances, *gallery_distances = (
        estimator.distances(values, gallery[0], probe_cameras=cameras, gallery_cameras=gallery[1])
        for values, cameras in ([probes, gallery] if reranker else [probes])
    )
    return evaluate_distances(
        split,
        probe_distances,
        (reranker, gallery_distances[0]) if isinstance(reranker, MRank) else None,
    )


def fit_splits(
    context: Context,
    splits: list[Split],
    *,
    specs: list[ExtractorSpec],
    estimator: Estimator[Any],
    reranker: Reranker | MRank | None,
    settings: BenchmarkSettings,
    progress: ProgressReporter,
) -> list[SplitResult]:
    training_sets = build_training_sets(
        splits, settings, estimator.Settings(**estimator.get_params())
    )
    sample_lists = [
        training_set.samples + split.probes + split.gallery
        for split, training_set in zip(splits, training_sets, strict=True)
    ]
    samples = list(
        dict.fromkeys(sample for split_samples in sample_lists for sample in split_samples)
    )
    store = DescriptorStore(
        context, samples, context.registry.get_descriptor_methods(specs), progress
    )
    results: list[SplitResult] = []

    def report_progress(update: ProgressUpdate) -> bool:
        progress("Fitting", len(results) + update.progress, len(splits))
        return False

    with threadpool_limits(CPU_COUNT, "blas"):
        for split, training_set in zip(splits, training_sets, strict=True):
            descriptors, start_time = (
                store.get_descriptors(training_set.samples),
                time.perf_counter(),
            )
            estimator.fit(
                descriptors,
                **vars(training_set.labels),
                seed=settings.seed,
                on_progress=report_progress,
            )
            fit_report = estimator.report_ | {"seconds": time.perf_counter() - start_time}
            transitions = None
            if settings.reranks_by_time:
                vectors = estimator.transform(descriptors, cameras=training_set.labels.cameras)
                transitions = learn_split_transitions(
                    training_set.samples, training_set.labels, vectors
                )
            scores = _score_split(split, estimator, store, reranker, transitions)
            results.append(SplitResult.from_scores(split, scores, fit_report))
    return results
