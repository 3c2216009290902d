"""The responses about travel times between cameras, and about comparisons of models."""

from typing import Literal

from pydantic import BaseModel, Field


class TravelInterval(BaseModel):
    min_seconds: float
    max_seconds: float | None = Field(description="Null if the interval is unbounded.")
    likelihood_ratio: float = Field(
        description="How much likelier this delay is for one person than for any two images."
    )


class Transition(BaseModel):
    """The time from a person's image in `from_camera` to a later one in `to_camera`."""

    from_camera: str
    to_camera: str
    support: int = Field(description="The number of people seen in both cameras.")
    direct_support: int = Field(
        description="The people seen in `to_camera` directly after `from_camera`; 0 if under 5."
    )
    median_seconds: float | None = Field(description="Their travel time, unless there are none.")
    lower_quartile_seconds: float | None
    upper_quartile_seconds: float | None
    intervals: list[TravelInterval]
    fitted_by: Literal["training", "linking"]


class ModelComparison(BaseModel):
    """A sequential test of `model` against `compared_with`, in which each track counts once."""

    model: str
    compared_with: str
    active_model: str
    status: Literal["undecided", "better", "worse", "inconclusive"] = Field(
        description="`inconclusive` if it is undecided and no pair is left to review."
    )
    wins: int = Field(description="The tracks for which only `model` found the right person.")
    losses: int = Field(description="The tracks for which only `compared_with` did.")
    ties: int = Field(description="The tracks for which both or neither did, or `unsure`.")
    pending: int = Field(description="The tracks that still need an answer.")
    evidence: float = Field(description="The e-value for `model` being better.")
    min_evidence: float = Field(description="The `evidence` from which `status` is `better`.")
    auto_activate: bool = Field(description="Whether `model` is activated once it is `better`.")
    activation_job: int | None = Field(description="The job that this comparison started.")
    summary: str = Field(description="Which model serves now, and what to do next.")
