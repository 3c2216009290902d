"""The training loop: rounds of steps under a schedule, with progress reports and checkpoints."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from typing import Any

import torch
from torch import Tensor

from models.errors import TrainingError
from models.estimator import Metrics, ProgressCallback, ProgressUpdate
from models.training.schedule import Schedule
from models.training.trainer import DIVERGED_MESSAGE

_CHECKPOINT_INTERVAL_SECONDS = 30
# The minimum ratios of the time in steps to the time in round setup, and in writing checkpoints.
_STEP_TO_SETUP_RATIO = 3
_STEP_TO_CHECKPOINT_RATIO = 20
_MAX_EMPTY_STEPS = 50
# The keys under which checkpoints store the fields of `LoopState`, in order.
_STATE_KEYS = ("steps", "round", "preparing", "next_share", "next_seconds", "history")


class TrainingStage(ABC):
    """The steps that a `TrainingLoop` runs. Each counts as `batch_size` images."""

    batch_size: int

    @abstractmethod
    def begin_round(self, schedule: Schedule, previous_metrics: Metrics) -> Metrics:
        """Prepare a round and return its metrics. `previous_metrics` is empty for the first."""

    @abstractmethod
    def run_step(self, schedule: Schedule) -> dict[str, Tensor]:
        """Return the step's losses, or none if its images are deleted."""

    def end_stage(self, schedule: Schedule) -> None:  # noqa: B027
        """Called after the last step, and again if the run is resumed from that step."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass
class LoopState:
    """The position of a loop within its stage.

    Attributes:
        setup_seconds: the duration of the last `begin_round`.
        next_round_progress: the progress at which the next round is due.
        next_round_seconds: its earliest start, if time limits the schedule.
        history: the metrics of each progress report.
    """

    step_count: int = 0
    round_metrics: Metrics = field(default_factory=dict)
    setup_seconds: float = 0.0
    next_round_progress: float = 0.0
    next_round_seconds: float = 0.0
    history: list[Metrics] = field(default_factory=list)


@dataclass
class TrainingLoop:
    """Runs one stage. `checkpoints_each_round` suits devices on which round setup is slow."""

    stage: TrainingStage
    schedule: Schedule
    max_rounds: int
    report_count: int
    checkpoints_each_round: bool
    state: LoopState = field(default_factory=LoopState)

    def run(self, on_progress: ProgressCallback, save_checkpoint: Callable[[], None]) -> bool:
        """Run at least one step. Return True if `on_progress` stopped the loop."""
        schedule, state = self.schedule, self.state
        losses: dict[str, list[Tensor]] = defaultdict(list)
        next_checkpoint = next_report = -math.inf
        empty_step_count = 0
        schedule.advance_clock()
        while schedule.progress < 1 or not state.step_count:
            if self._is_round_due():
                self._begin_round()
                next_report = -math.inf
                if self.checkpoints_each_round:
                    next_checkpoint = -math.inf
            step_losses = self.stage.run_step(schedule)
            empty_step_count = 0 if step_losses else empty_step_count + 1
            if empty_step_count > _MAX_EMPTY_STEPS:
                raise TrainingError(
                    f"training stopped: {_MAX_EMPTY_STEPS} consecutive batches were empty because "
                    "their images have been erased"
                )
            for name, loss in step_losses.items():
                losses[name].append(loss)
            schedule.advance_clock()
            schedule.image_count += self.stage.batch_size
            state.step_count += 1
            update, is_last = ProgressUpdate(schedule.progress, ""), schedule.progress == 1
            if losses and (schedule.progress > next_report or is_last):
                update = self._report_losses(losses)
                next_report = schedule.progress + 1 / self.report_count
                losses.clear()
            if schedule.elapsed_seconds > next_checkpoint or is_last:
                save_checkpoint()
                # A storage outage must not consume the budget.
                duration = schedule.advance_clock(max_interval=_CHECKPOINT_INTERVAL_SECONDS)
                interval = max(_CHECKPOINT_INTERVAL_SECONDS, _STEP_TO_CHECKPOINT_RATIO * duration)
                next_checkpoint = schedule.elapsed_seconds + interval
            if on_progress(update):
                return True
        self.stage.end_stage(schedule)
        schedule.advance_clock()
        return False

    def _is_round_due(self) -> bool:
        schedule, state = self.schedule, self.state
        if not state.round_metrics:
            return True
        if not state.next_round_progress <= schedule.progress < 1 - 0.5 / self.max_rounds:
            return False
        if schedule.elapsed_seconds / schedule.max_seconds < schedule.progress:
            return True  # `max_images` will end the schedule, so setup time is free.
        remaining_seconds = schedule.max_seconds - schedule.elapsed_seconds
        has_time_for_steps = remaining_seconds >= _STEP_TO_SETUP_RATIO * state.setup_seconds
        return has_time_for_steps and schedule.elapsed_seconds >= state.next_round_seconds

    def _begin_round(self) -> None:
        schedule, state = self.schedule, self.state
        round_index = math.floor(schedule.progress * self.max_rounds)
        state.next_round_progress = (round_index + 1) / self.max_rounds
        metrics = self.stage.begin_round(schedule, state.round_metrics)
        state.setup_seconds = schedule.advance_clock()
        state.round_metrics = {"round": state.round_metrics.get("round", 0) + 1} | metrics
        min_step_seconds = _STEP_TO_SETUP_RATIO * state.setup_seconds
        state.next_round_seconds = schedule.elapsed_seconds + min_step_seconds

    def _report_losses(self, losses: dict[str, list[Tensor]]) -> ProgressUpdate:
        means = {
            name: round(torch.stack(values).mean().item(), 3) for name, values in losses.items()
        }
        if not all(map(math.isfinite, means.values())):
            raise TrainingError(DIVERGED_MESSAGE)
        metrics = self.state.round_metrics | {"step": self.state.step_count} | means
        self.state.history.append(metrics)
        fields = (f"{name.replace('_', ' ')} {value:.10g}" for name, value in metrics.items())
        return ProgressUpdate(self.schedule.progress, ", ".join(fields), metrics)

    def state_dict(self) -> dict[str, Any]:
        return {
            "course": self.stage.state_dict(),
            "schedule": (self.schedule.elapsed_seconds, self.schedule.image_count),
            "position": dict(zip(_STATE_KEYS, astuple(self.state), strict=True)),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stage.load_state_dict(state["course"])
        self.schedule.elapsed_seconds, self.schedule.image_count = state["schedule"]
        self.state = LoopState(*(state["position"][key] for key in _STATE_KEYS))
