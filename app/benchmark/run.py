"""Runs a dataset's protocol, on an existing model or with a method fitted to each split."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from app.benchmark.features import ProgressReporter, extract_files
from app.benchmark.fitting import TrainingSet, fit_splits
from app.benchmark.networks import train_splits
from app.benchmark.records import BenchmarkResult, BenchmarkSettings, SplitResult
from app.benchmark.scoring import learn_split_transitions, score_vectors
from app.errors import InvalidError
from app.services.context import Context
from app.services.startup import resolve_default_model
from app.services.training.base_model import get_default_extractors, select_trainable_network
from models.arrays import Floats, l2_normalize
from models.datasets import DATASETS
from models.datasets.base import Dataset
from models.datasets.records import Sample, read_partitions
from models.estimator import MethodSettings
from models.extractors.sources import Source
from models.extractors.spec import ExtractorSpec, NetworkSpec
from models.learning.head import UNKNOWN
from models.learning.protocol import mask_labels
from models.methods import METHODS
from models.reranking import RERANKERS, SPATIOTEMPORAL
from models.reranking.base import Reranker
from models.reranking.mrank import MRank
from models.training.settings import NetworkSettings, get_default_backbone

_MAX_MRANK_GALLERY_SIZE = 2000


@dataclass(frozen=True)
class _Components:
    dataset: Dataset
    reranker: Reranker | MRank | None
    method: MethodSettings | None
    options: dict[str, Any]


def _get_choice[Choice](kind: str, name: str, table: dict[str, Choice]) -> Choice:
    if name not in table:
        raise InvalidError(f"there is no {kind} {name!r}; choose from {', '.join(table)}")
    return table[name]


def _build_components(settings: BenchmarkSettings) -> _Components:
    rerankers: dict[str, Any] = {"none": None, **RERANKERS, "mrank": MRank}
    names = set(settings.rerank.split(",")) - {SPATIOTEMPORAL}
    if len(names) > 1 or (settings.reranks_by_time and "mrank" in names):
        raise InvalidError(
            f"--rerank combines only {SPATIOTEMPORAL} with one of {', '.join(RERANKERS)}"
        )
    if settings.reranks_by_time:
        if "times" not in _get_choice("dataset", settings.dataset, DATASETS).model_fields:
            raise InvalidError(
                f"--rerank {SPATIOTEMPORAL} needs times, and {settings.dataset} has none"
            )
        settings = settings.model_copy(update={"options": settings.options | {"times": True}})
    method = None if settings.method is None else _get_choice("method", settings.method, METHODS)
    settings_classes: list[type[BaseModel] | None] = [
        _get_choice("dataset", settings.dataset, DATASETS),
        _get_choice("re-ranking", min(names, default="none"), rerankers),
        method.settings if method else None,
    ]
    valid_names = [
        name
        for settings_class in settings_classes
        if settings_class
        for name in settings_class.model_fields
    ]
    if unknown_names := [name for name in settings.options if name not in valid_names]:
        raise InvalidError(
            f"there is no setting {unknown_names[0]!r}; valid settings are {valid_names}"
        )
    instances: list[Any] = [
        settings_class
        and settings_class(
            **{
                name: value
                for name, value in settings.options.items()
                if name in settings_class.model_fields
            }
        )
        for settings_class in settings_classes
    ]
    options = {
        name: value
        for instance in instances
        if instance
        for name, value in instance.model_dump().items()
    }
    return _Components(instances[0], instances[1], instances[2], options)


def _resolve_specs(context: Context, *names: str) -> list[ExtractorSpec]:
    """Return the extractor specs of the models or sources in `names`, registering none."""
    specs: list[ExtractorSpec] = []
    for name in names:
        model = context.registry.find_model(name)
        specs += (
            model.extractors if model else [context.registry.resolve_spec(Source(location=name))]
        )
    return list(dict.fromkeys(specs))


def _embed_samples(
    context: Context, samples: list[Sample], settings: BenchmarkSettings, progress: ProgressReporter
) -> dict[Sample, Floats]:
    """Return a model's embeddings, or the concatenated normalized descriptors, by sample."""
    registry, head = context.registry, None
    if settings.model is None:
        methods = registry.get_descriptor_methods(_resolve_specs(context, *settings.extractors))
    elif registry.find_model(settings.model):
        pipeline = registry.get_runnable_pipeline(settings.model)
        methods, head = pipeline.methods, pipeline.head
    else:
        extractor = registry.open_extractor(*_resolve_specs(context, settings.model))
        methods = [(extractor, extractor.embed)]
    vectors: dict[Sample, Floats] = {}
    for batch, outputs in extract_files(context, samples, methods, progress):
        blocks = [np.stack([output[method] for output in outputs]) for method in methods]
        if head:  # A stored model was not fitted to the dataset's cameras.
            batch_vectors = head.apply(blocks, np.full(len(batch), UNKNOWN))
        else:
            batch_vectors = l2_normalize(np.hstack([l2_normalize(block) for block in blocks]))
        vectors.update(zip(batch, batch_vectors, strict=True))
    return vectors


def _load_source_set(
    settings: BenchmarkSettings, method: MethodSettings | None
) -> TrainingSet | None:
    """Return the fully labelled training set of the source dataset's first split."""
    if (settings.source is not None) != bool(method and method.needs_source):
        raise InvalidError("--method spa and --source DATASET=PATH must be used together")
    if settings.source is None:
        return None
    name, root = settings.source
    if name == settings.dataset:
        raise InvalidError("--source must differ from the test dataset")
    samples = (
        _get_choice("dataset", name, DATASETS)().read_splits(root, seed=settings.seed)[0].train
    )
    order, labels = mask_labels(samples, None, 1, np.random.default_rng(settings.seed))
    return TrainingSet([samples[row] for row in order], labels)


def _apply_defaults(
    context: Context, settings: BenchmarkSettings, method: MethodSettings | None
) -> BenchmarkSettings:
    if settings.model and settings.extractors:
        raise InvalidError("specify --model or --extractors, not both")
    if settings.method is None and settings.label_ratio is not None:
        raise InvalidError("--label-ratio needs --method")
    defaults: dict[str, object] = {}
    if settings.method and settings.label_ratio is None:
        defaults["label_ratio"] = METHODS[settings.method].label_ratio
    # The paper's methods use the paper's descriptor by default.
    uses_paper_descriptor = (
        settings.method not in (None, "auto") and not METHODS[settings.method].trains_network
    )
    preset_backbone = method.preset_backbone if isinstance(method, NetworkSettings) else None
    if not (settings.model or settings.extractors or uses_paper_descriptor):
        defaults["model"] = preset_backbone or resolve_default_model(context)
    return settings.model_copy(update=defaults)


def run_benchmark(
    context: Context, *, root: Path, settings: BenchmarkSettings, progress: ProgressReporter
) -> BenchmarkResult:
    components = _build_components(settings)
    partitions = read_partitions(settings.splits) if settings.splits else None
    splits = components.dataset.read_splits(root, seed=settings.seed, partitions=partitions)
    if isinstance(components.reranker, MRank) and len(splits[0].gallery) > _MAX_MRANK_GALLERY_SIZE:
        raise InvalidError(
            f"mrank takes at most {_MAX_MRANK_GALLERY_SIZE} gallery images; use manifold"
        )
    source = _load_source_set(settings, components.method)
    settings = _apply_defaults(context, settings, components.method)
    resolved_settings: dict[str, object] = {"options": components.options}
    if settings.method and isinstance(components.method, NetworkSettings):
        available_specs = _resolve_specs(context, *settings.extractors or [settings.model or ""])
        initial_network = select_trainable_network(
            available_specs, is_explicit=bool(settings.extractors)
        )
        backbone = Source(location=get_default_backbone(on_gpu=False))
        initial_network = initial_network or context.registry.store.export_network(backbone)
        resolved_settings["extractors"] = [initial_network.architecture]
        results = train_splits(
            context,
            splits,
            initial_network=initial_network,
            source=source,
            method=settings.method,
            method_settings=components.method,
            reranker=components.reranker,
            settings=settings,
            progress=progress,
        )
    elif settings.method and components.method:
        available_specs = _resolve_specs(context, settings.model) if settings.model else []
        specs = _resolve_specs(context, *settings.extractors) or get_default_extractors(
            settings.method, available_specs
        )
        resolved_settings["extractors"] = [
            spec.architecture if isinstance(spec, NetworkSpec) else spec.kind for spec in specs
        ]
        results = fit_splits(
            context,
            splits,
            specs=specs,
            estimator=METHODS[settings.method].create_estimator(components.method),
            reranker=components.reranker,
            settings=settings,
            progress=progress,
        )
    else:
        samples = list(
            dict.fromkeys(sample for split in splits for sample in split.probes + split.gallery)
        )
        if settings.reranks_by_time:
            samples += [sample for split in splits for sample in split.train]
        vectors, results = _embed_samples(context, samples, settings, progress), []
        for split in splits:
            probes, gallery = (
                np.stack([vectors[sample] for sample in split_samples])
                for split_samples in (split.probes, split.gallery)
            )
            transitions = None
            if settings.reranks_by_time:
                order, labels = mask_labels(
                    split.train, None, 0, np.random.default_rng(settings.seed)
                )
                training_samples = [split.train[row] for row in order]
                training_vectors = np.stack([vectors[sample] for sample in training_samples])
                transitions = learn_split_transitions(training_samples, labels, training_vectors)
            scores = score_vectors(split, probes, gallery, components.reranker, transitions)
            results.append(SplitResult.from_scores(split, scores))
    cmc = np.mean([result.cmc for result in results], axis=0)
    return BenchmarkResult(
        **{f"rank{rank}": cmc[rank - 1] for rank in (1, 5, 10, 20)},
        map=float(np.mean([result.map for result in results])),
        minp=float(np.mean([result.minp for result in results])),
        settings=settings.model_copy(update=resolved_settings),
        splits=results,
    )
