"""The request model of each kind of job, which also defines its options and stored settings."""

from typing import Any, Literal

from pydantic import Field, create_model

from app.database.jobs import QueueChoice
from app.errors import InvalidError
from app.registry.model_record import ModelName
from app.schemas.values import Selector, Text, Time, Value
from models.estimator import MethodSettings
from models.methods import METHODS
from models.tracking import DEFAULT_FRAME_RATE

# Stored beside the source gallery's name, which a later gallery may reuse.
SOURCE_ID_KEY = "source_id"


class JobRequest(Value):
    gallery: Text | None = Field(default=None, description="The gallery, if not `default`.")
    queue: QueueChoice = Field(
        default="auto",
        description="Which workers may take the job. `auto` sends a network's training to `gpu` "
        "while a worker with a GPU is running, and every other job to `cpu`.",
    )

    def select_queue(self) -> QueueChoice:
        return "cpu" if self.queue == "auto" else self.queue


class ActivateRequest(JobRequest):
    model: Text


class VideoOptions(JobRequest):
    """The form fields of `POST /videos`."""

    camera: Text | None = Field(default=None, description="By default, the file's name.")
    captured_at: Time | None = Field(
        default=None,
        description="The time of the first frame, in RFC 3339. By default, the file's own.",
    )
    frame_rate: float = Field(
        default=DEFAULT_FRAME_RATE, ge=1, le=30, description="The frames to examine per second."
    )


class VideoRequest(VideoOptions):
    """A video job's stored settings.

    Attributes:
        video: the uploaded file's name.
        start_time: `captured_at`, or an estimate if that is unknown.
        upload: the name under which the file is stored for the job.
        removal_revision: the gallery's at submission, to detect later erasures.
    """

    video: str
    camera: Text
    start_time: Time
    upload: str
    sha256: str
    removal_revision: int

    def select_queue(self) -> QueueChoice:
        return self.queue


class SampledRequest(Selector, JobRequest):
    seed: int = Field(default=0, ge=0, lt=2**32, description="The random seed.")
    per_track: int = Field(default=3, ge=1, le=1000, description="Maximum frames per track.")


class EvaluateRequest(SampledRequest):
    model: Text | None = Field(default=None, description="By default, the gallery's model.")
    identities: Literal["held_out", "all"] = Field(
        default="held_out", description="`all` adds identities that the model was trained on."
    )
    queries: Literal["both", "gallery", "probes"] = Field(
        default="both", description="Which labelled images are queries."
    )
    cross_camera: bool | None = Field(
        default=None,
        description="Count only matches in other cameras. By default, if there are two cameras.",
    )
    max_images: int = Field(
        default=20_000, ge=2, le=200_000, description="Maximum images to search."
    )
    max_queries: int = Field(
        default=5000, ge=1, le=50_000, description="Maximum number of queries."
    )


class SuggestRequest(SampledRequest):
    likeness: float = Field(
        default=0.35, ge=0.05, le=0.95, description="Higher yields smaller and purer groups."
    )
    max_images: int = Field(
        default=30_000, ge=2, le=200_000, description="Maximum images to compare."
    )


class TrainRequest(SampledRequest):
    """Each method has a subclass, which adds its own settings."""

    method: str = Field(default="auto", description="The training method.")
    activate: Literal["if_better", "always", "never"] = Field(
        default="if_better", description="`if_better` requires proof from labels or from a review."
    )
    name: ModelName | None = Field(default=None, description="By default, METHOD-JOB.")
    extractors: list[Text] = Field(
        default=[],
        max_length=8,
        description="Models to learn from, or whose network to train. By default, the method's "
        "own and the active networks.",
    )
    holdout: float = Field(
        default=0.2,
        ge=0,
        le=0.9,
        description="The fraction of labelled identities held out for validation.",
    )
    max_images: int = Field(
        default=15_000, ge=4, le=500_000, description="Maximum images to train on."
    )
    max_minutes: float = Field(
        default=15, gt=0, le=10_000, description="The time budget. For a network, 30 by default."
    )

    def select_queue(self) -> QueueChoice:
        return self.queue if METHODS[self.method].trains_network else super().select_queue()

    @property
    def method_settings(self) -> MethodSettings:
        settings = METHODS[self.method].settings
        return settings(**self.model_dump(include=set(settings.model_fields)))


class AdaptRequest(TrainRequest):
    source: Text = Field(description="The gallery whose labelled images are adapted from.")


def _create_request_model(name: str, settings: type[MethodSettings]) -> type[TrainRequest]:
    fields: dict[str, Any] = {
        key: (field.annotation, field) for key, field in settings.model_fields.items()
    }
    # A method whose schedule depends on the time budget declares `max_minutes` itself.
    if conflicts := fields.keys() & TrainRequest.model_fields.keys() - {"max_minutes"}:
        raise TypeError(f"{settings.__name__} reuses the names {conflicts}")
    fields["method"] = (Literal[name], name)
    base = AdaptRequest if settings.needs_source else TrainRequest
    return create_model(f"Train{name.title().replace('-', '')}", __base__=base, **fields)


TRAIN_REQUESTS = {
    name: _create_request_model(name, method.settings)
    for name, method in METHODS.items()
    if not method.baseline
}


def split_source(stored_settings: dict[str, Any]) -> tuple[dict[str, Any], int | None]:
    """Split a job's stored settings into its request and its source gallery's id."""
    return {
        name: value for name, value in stored_settings.items() if name != SOURCE_ID_KEY
    }, stored_settings.get(SOURCE_ID_KEY)


def parse_train_request(raw_request: Any) -> TrainRequest:
    method = raw_request.get("method", "auto") if isinstance(raw_request, dict) else "auto"
    if not isinstance(method, str) or method not in TRAIN_REQUESTS:
        raise InvalidError(f"method: choose from {', '.join(TRAIN_REQUESTS)}")
    if isinstance(raw_request, dict):
        raw_request = METHODS[method].settings.apply_preset(raw_request)
    return TRAIN_REQUESTS[method].model_validate(raw_request)
