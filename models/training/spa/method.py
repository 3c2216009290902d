"""`spa`: translates a labeled source into the target's style, trains on it, and self-trains."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import product

import numpy as np

from models.errors import TrainingError
from models.networks.trainable import TorchNetwork, load_network, load_pcb
from models.training.loop import TrainingStage
from models.training.network_method import NetworkMethod
from models.training.run import StageSpec, TrainingRun
from models.training.spa.combined_images import CombinedImages
from models.training.spa.pcb_stages import (
    ClassificationStage,
    SourceStage,
    SpaContext,
    TripletStage,
)
from models.training.spa.presets import GanConfig, PhaseConfig, Preset, build_preset
from models.training.spa.settings import SpaSettings, check_source
from models.training.spa.style_transfer import StyleTransferStage
from models.training.spa.translation_check import TranslationCheck, check_translations
from models.training.spa.translator import TranslationCache, Translator
from models.training.task import ImageSet, TrainingTask
from models.training.trainer import Trainer

# The stages' fractions of the time budget.
_STRANS_WEIGHT = 0.15
_SOURCE_WEIGHT = 0.07
_STRAIN_WEIGHT = 0.78
_SAMPLE_SHEET_COUNT = 5
_CHECKED_IMAGE_COUNT = 256
# A larger source is truncated to the number of images that its time budget allows.
_MIN_SOURCE_IMAGES = 1000
# With fewer epochs per iteration, embedding and clustering would take most of its time.
_MIN_EPOCHS_PER_ITERATION = 4
_FAULT_DESCRIPTIONS = {
    "inverted": "inverts colours",
    "garbled": "loses the images' content",
    "copied": "only copies its input",
}


def _check_generator(run: TrainingRun, source: ImageSet, translated: ImageSet) -> TranslationCheck:
    initial, hardware = run.task.initial_network, replace(run.trainer.hardware, cache_bytes=0)
    trainer = Trainer(load_network(initial.spec, initial.directory), run.task.images, hardware)
    source_rows = np.sort(run.rng.permutation(len(source))[:_CHECKED_IMAGE_COUNT])
    target_rows = run.rng.permutation(run.rows)[:_CHECKED_IMAGE_COUNT]
    return check_translations(trainer, source, translated, source_rows, target_rows)


def _translate_source(run: TrainingRun, gan: GanConfig, source: ImageSet) -> ImageSet:
    """Return `source` in the target's style, or unchanged if the generator fails its check."""
    hardware, checkpoint_path = run.trainer.hardware, run.task.checkpoint_path
    generator = gan.create_generator().to(hardware.device)
    generator.load_state_dict(run.shared_state["generator"])
    translator = Translator(generator, gan.size, source, hardware)
    translations = TranslationCache(translator, checkpoint_path.parent if checkpoint_path else None)
    translated = replace(source, read_crops=translations.read_crops)
    if "translation" not in run.report_fields:
        check = _check_generator(run, source, translated)
        run.report_fields["translation"] = asdict(check)
        run.log_message(
            f"the generator {_FAULT_DESCRIPTIONS[check.fault]}, so the source is used untranslated"
            if check.fault
            else f"translation takes the squared MMD to the target from {check.style_before} to "
            f"{check.style_after} in style, and from {check.mmd_before} to {check.mmd_after} in "
            f"features; {check.self_retrieval:.0%} still retrieve their original"
        )
    return source if run.report_fields["translation"]["fault"] else translated


def _plan_style_transfer(
    run: TrainingRun, settings: SpaSettings, gan: GanConfig, source: ImageSet
) -> StageSpec:
    epoch_size = min(len(source), run.budget.images)
    max_images = (settings.gan_steps or gan.steps) * gan.batch_size or gan.epochs * epoch_size
    create = partial(StyleTransferStage, run, settings, gan, source)
    return StageSpec("style transfer", create, max_images, _SAMPLE_SHEET_COUNT, _STRANS_WEIGHT)


def _create_pcb_stage(
    stage_class: type[TripletStage | ClassificationStage],
    get_context: Callable[[], SpaContext],
    phase: PhaseConfig,
    span: tuple[float, float],
) -> TrainingStage:
    return stage_class(get_context(), phase, span)


def _plan_self_training(
    run: TrainingRun,
    settings: SpaSettings,
    preset: Preset,
    source_count: int,
    get_context: Callable[[], SpaContext],
) -> list[StageSpec]:
    budget, image_count = run.budget, run.budget.images + source_count
    epochs = _STRAIN_WEIGHT * budget.epochs * budget.images / image_count
    iteration_count = min(settings.iterations, max(round(epochs / _MIN_EPOCHS_PER_ITERATION), 1))
    max_images = settings.get_max_epochs(on_gpu=run.trainer.hardware.is_gpu) * image_count
    phases: list[tuple[str, type[TripletStage | ClassificationStage], PhaseConfig]] = [
        ("triplets", TripletStage, preset.triplets),
        ("classification", ClassificationStage, preset.classification),
    ]
    start, specs = 0.0, []
    for iteration, (name, stage_class, phase) in product(range(1, iteration_count + 1), phases):
        fraction = phase.fraction / iteration_count
        span = start, start + fraction
        specs.append(
            StageSpec(
                f"iteration {iteration}, {name}",
                partial(_create_pcb_stage, stage_class, get_context, phase, span),
                fraction * max_images,
                phase.max_rounds,
                fraction * _STRAIN_WEIGHT,
            )
        )
        start += fraction
    return specs


class Spa(NetworkMethod[SpaSettings]):
    """Adapts from `task.source` to `task.images`, whose labels are optional constraints."""

    Settings = SpaSettings

    def _load_network(self, task: TrainingTask) -> TorchNetwork:
        if task.source is None:
            raise TrainingError("spa needs a source of labelled images")
        check_source(task.source.labels)
        if task.source.labels.identities.min() < 0:
            raise TrainingError("every image of the source needs an identity")
        return load_pcb(task.initial_network.spec, task.initial_network.directory)

    def _plan_stages(self, settings: SpaSettings, run: TrainingRun) -> list[StageSpec]:
        preset, source, budget = build_preset(settings), run.task.source, run.budget
        assert source is not None
        max_count = _SOURCE_WEIGHT * budget.epochs * budget.images / _MIN_EPOCHS_PER_ITERATION
        count = min(len(source), max(round(max_count), _MIN_SOURCE_IMAGES))
        source = replace(source, labels=source.labels.select_rows(np.arange(count)))
        run.report_fields["source_images"] = count
        has_style_transfer = settings.stages in ("both", "strans")

        @cache
        def get_context() -> SpaContext:
            images = _translate_source(run, preset.gan, source) if has_style_transfer else source
            return SpaContext(run, settings, preset, CombinedImages(run, preset, images))

        batch_size = settings.get_batch_size(budget.images, on_gpu=run.trainer.hardware.is_gpu)
        max_images = (settings.source_steps or 0) * batch_size or preset.source_epochs * count
        create = partial(_create_pcb_stage, SourceStage, get_context, preset.source, (0, 1))
        specs = [StageSpec("source training", create, max_images, weight=_SOURCE_WEIGHT)]
        if has_style_transfer:
            specs.insert(0, _plan_style_transfer(run, settings, preset.gan, source))
        if settings.stages in ("both", "strain"):
            specs += _plan_self_training(run, settings, preset, count, get_context)
        return specs
