"""Trains a network on each split's training images, and scores the exported network."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from app.benchmark.features import DescriptorStore, ProgressReporter, decode_file, extract_files
from app.benchmark.fitting import TrainingSet, build_training_sets
from app.benchmark.records import BenchmarkSettings, SplitResult
from app.benchmark.scoring import learn_split_transitions, score_vectors
from app.services.context import Context
from app.services.training.base_model import get_default_extractors
from models.arrays import Floats
from models.datasets.records import Sample, Split
from models.estimator import ProgressUpdate
from models.evaluation.split_scoring import get_observations
from models.extractors.spec import NetworkSpec
from models.methods import METHODS
from models.reranking.base import Reranker
from models.reranking.mrank import MRank
from models.training import teacher
from models.training.settings import NetworkSettings
from models.training.task import ImageSet, StoredNetwork, TrainingTask


def _fit_teacher(
    context: Context,
    training_set: TrainingSet,
    seed: int,
    seconds: float,
    progress: ProgressReporter,
) -> Floats:
    """Return teacher embeddings of the images that are extracted before the deadline."""
    start_time, methods = (
        time.monotonic(),
        context.registry.get_descriptor_methods(get_default_extractors("auto", [])),
    )
    deadline = start_time + teacher.EXTRACTION_DEADLINE * seconds
    store = DescriptorStore(context, training_set.samples, methods, progress, deadline)
    descriptors = store.get_descriptors(training_set.samples[: store.extracted_count])
    labels, deadline = (
        training_set.labels.select_rows(np.arange(store.extracted_count)),
        start_time + teacher.FIT_DEADLINE * seconds,
    )
    return teacher.fit_teacher_embeddings(
        descriptors, labels, seed, lambda _: time.monotonic() > deadline
    )


def _embed_samples(
    context: Context, samples: list[Sample], estimator: Any, progress: ProgressReporter
) -> Floats:
    with TemporaryDirectory(dir=context.settings.data_dir) as directory:
        spec = estimator.network_.save_to_directory(Path(directory))
        network = spec.open(Path(directory).parent, context.settings.precision)
        method = network, network.embed
        batches = extract_files(context, samples, [method], progress)
        return np.stack([output[method] for _, outputs in batches for output in outputs])


def train_splits(
    context: Context,
    splits: list[Split],
    *,
    initial_network: NetworkSpec,
    source: TrainingSet | None,
    method: str,
    method_settings: NetworkSettings,
    reranker: Reranker | MRank | None,
    settings: BenchmarkSettings,
    progress: ProgressReporter,
) -> list[SplitResult]:
    """Train and score a network for each split, each with a time budget of `max_minutes`."""
    results: list[SplitResult] = []
    seconds = 60 * method_settings.max_minutes
    uses_teacher = method_settings.uses_teacher and not initial_network.is_reid_trained

    def report_progress(update: ProgressUpdate) -> bool:
        progress("Training", len(results) + update.progress, len(splits))
        return False

    def open_images(training_set: TrainingSet) -> ImageSet:
        samples, max_pixels = training_set.samples, context.settings.max_image_pixels
        return ImageSet(
            lambda rows: (decode_file(samples[row].path, max_pixels)[0] for row in rows),
            training_set.labels,
            times=get_observations(samples).times,
        )

    def train_network(training_set: TrainingSet) -> Any:
        start_time = time.monotonic()
        embeddings = None
        if uses_teacher:
            embeddings = _fit_teacher(context, training_set, settings.seed, seconds, progress)
        task = TrainingTask(
            initial_network=StoredNetwork(
                initial_network, context.registry.fetch_network(initial_network)
            ),
            images=open_images(training_set),
            teacher_embeddings=embeddings,
            source=open_images(source) if source else None,
            seed=settings.seed,
            device=context.settings.device,
            start_time=start_time,
            on_progress=report_progress,
        )
        return METHODS[method].create_estimator(method_settings).fit(task)

    for split, training_set in zip(
        splits, build_training_sets(splits, settings, method_settings), strict=True
    ):
        estimator = train_network(training_set)
        timed_samples = training_set.samples if settings.reranks_by_time else []
        vectors = _embed_samples(
            context, split.probes + split.gallery + timed_samples, estimator, progress
        )
        probes, gallery, training_vectors = np.split(
            vectors, np.cumsum([len(split.probes), len(split.gallery)])
        )
        transitions = None
        if settings.reranks_by_time:
            transitions = learn_split_transitions(
                timed_samples, training_set.labels, training_vectors
            )
        scores = score_vectors(split, probes, gallery, reranker, transitions)
        results.append(SplitResult.from_scores(split, scores, estimator.report_))
    return results
