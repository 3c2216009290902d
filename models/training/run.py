"""One training run: a sequence of stages that share a time budget and a checkpoint file."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from models.arrays import Integers
from models.atomic_files import write_atomically
from models.estimator import Metrics, ProgressUpdate
from models.networks.trainable import TorchNetwork
from models.training.budget import Budget
from models.training.loop import TrainingLoop, TrainingStage
from models.training.schedule import Schedule
from models.training.task import TrainingTask
from models.training.trainer import Trainer

_REPORTS_PER_RUN = 50
_MIN_REPORTS_PER_STAGE = 4


@dataclass(frozen=True)
class StageSpec:
    """The schedule of one stage.

    Attributes:
        create_stage: called when the stage begins, and again if it is resumed.
        weight: its fraction of the remaining time, relative to the weights of the later stages.
    """

    name: str
    create_stage: Callable[[], TrainingStage]
    max_images: float
    max_rounds: int = 1
    weight: float = 1.0


@dataclass
class TrainingRun:
    """The state that the stages of a run share.

    Attributes:
        shared_state: tensors and plain values that later stages need. It is checkpointed.
        report_fields: JSON values that the stages add to the report.
        finished_stages: the name, images, steps and seconds of each stage that has ended.
        student: the distilled network, once its stage has ended.
    """

    task: TrainingTask
    trainer: Trainer
    budget: Budget
    rng: np.random.Generator
    shared_state: dict[str, Any] = field(default_factory=dict)
    report_fields: dict[str, Any] = field(default_factory=dict)
    finished_stages: list[dict[str, Any]] = field(default_factory=list)
    history: list[Metrics] = field(default_factory=list)
    student: TorchNetwork | None = None

    @property
    def rows(self) -> Integers:
        """The rows of the task's images that fit the budget."""
        return np.arange(self.budget.images)

    @property
    def elapsed_seconds(self) -> float:
        return float(sum(stage["seconds"] for stage in self.finished_stages))

    def log_message(self, message: str) -> None:
        self.task.on_progress(
            ProgressUpdate(min(self.elapsed_seconds / self.budget.seconds, 1), message)
        )

    def freeze_first_stage(self, row_count: int) -> None:
        """Cache the first `row_count` images' maps, if the budget freezes the first stage.

        The time is taken from the whole run, and not from the current stage.
        """
        if not (self.budget.frozen_fraction and self.trainer.split):
            return
        self.log_message(f"caching the frozen first stage's output for {row_count} images")
        start_time, path = time.monotonic(), self.task.checkpoint_path
        self.trainer.freeze_first_stage(
            row_count,
            self.budget.size,
            path.parent if path else None,
            partial(self.log_message, ""),
            has_mirrors=self.budget.has_mirrors,
        )
        seconds = self.budget.seconds - (time.monotonic() - start_time)
        self.budget = replace(self.budget, seconds=max(seconds, 1e-3))

    def run_stages(self, specs: Sequence[StageSpec], checkpoint: dict[str, Any] | None) -> None:
        """Run the stages in order, starting from `checkpoint` if there is one."""
        if checkpoint:
            self._restore_state(checkpoint)
        weights = np.array([spec.weight for spec in specs])
        fractions = weights / weights.sum()
        for index in range(len(self.finished_stages), len(specs)):
            spec = specs[index]
            stage = spec.create_stage()
            remaining = max(self.budget.seconds - self.elapsed_seconds, 1e-3)
            seconds = float(remaining * fractions[index] / fractions[index:].sum())
            schedule = Schedule(seconds, max(round(spec.max_images), 1))
            loop = TrainingLoop(
                stage,
                schedule,
                spec.max_rounds,
                report_count=max(
                    round(_REPORTS_PER_RUN * fractions[index]), _MIN_REPORTS_PER_STAGE
                ),
                checkpoints_each_round=not self.trainer.hardware.is_gpu,
            )
            if checkpoint:
                loop.load_state_dict(checkpoint["loop"])
                position = f"step {loop.state.step_count}" + f" of {spec.name}" * (len(specs) > 1)
                self.log_message(f"resuming from {position} on {self.trainer.hardware}")
                checkpoint = None
            stage_metrics: Metrics = {"stage": index + 1} if len(specs) > 1 else {}
            span = float(fractions[:index].sum()), float(fractions[index])
            on_progress = partial(self._report_progress, spec.name, stage_metrics, *span)
            was_stopped = loop.run(on_progress, partial(self._save_checkpoint, loop))
            self.history += [stage_metrics | metrics for metrics in loop.state.history]
            self.finished_stages.append(
                {
                    "name": spec.name,
                    "images": schedule.image_count,
                    "steps": loop.state.step_count,
                    "seconds": round(schedule.elapsed_seconds, 1),
                }
            )
            if was_stopped:
                return

    def _report_progress(
        self, name: str, stage_metrics: Metrics, start: float, length: float, update: ProgressUpdate
    ) -> bool:
        message = (
            f"{name}: {update.message}" if stage_metrics and update.message else update.message
        )
        metrics = update.metrics and stage_metrics | update.metrics
        progress = start + length * update.progress
        if 0 < self.budget.frozen_fraction <= progress < 1:
            self.trainer.unfreeze_first_stage()
            self.budget = replace(self.budget, frozen_fraction=0.0)
            self.task.on_progress(ProgressUpdate(progress, "unfreezing the first stage"))
        return self.task.on_progress(ProgressUpdate(progress, message, metrics))

    def _restore_state(self, checkpoint: dict[str, Any]) -> None:
        self.shared_state, self.report_fields, self.finished_stages, self.history = checkpoint[
            "run"
        ]
        self.trainer.load_state_dict(checkpoint["trainer"])
        self.rng.bit_generator.state = checkpoint["rng"]

    def _save_checkpoint(self, loop: TrainingLoop) -> None:
        if not (path := self.task.checkpoint_path):
            return
        checkpoint = {
            "budget": asdict(self.budget),
            "run": (self.shared_state, self.report_fields, self.finished_stages, self.history),
            "trainer": self.trainer.state_dict(),
            "rng": self.rng.bit_generator.state,
            "loop": loop.state_dict(),
        }
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(checkpoint, file)
        self.task.on_checkpoint()
