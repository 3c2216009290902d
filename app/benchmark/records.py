"""The settings and results of a benchmark."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from models.datasets.records import Split
from models.evaluation.metrics import Scores
from models.reranking import SPATIOTEMPORAL


class BenchmarkSettings(BaseModel):
    dataset: str
    model: str | None = None
    extractors: list[str] = []
    method: str | None = None
    label_ratio: float | None = Field(default=None, ge=0, le=1)
    splits: Path | None = None
    source: tuple[str, Path] | None = Field(
        default=None, description="A dataset name and its directory."
    )
    rerank: str = Field(default="none", description="The re-rankers, separated by commas.")
    seed: int = 0
    options: dict[str, Any] = {}

    @property
    def reranks_by_time(self) -> bool:
        return SPATIOTEMPORAL in self.rerank.split(",")


class SplitResult(BaseModel):
    """The metrics of one split, in percent. `cmc[0]` is rank 1."""

    probes: int
    gallery: int
    skipped: int
    cmc: list[float]
    map: float
    minp: float
    fit: dict[str, Any] | None = Field(description="The hyperparameters and duration of the fit.")

    @classmethod
    def from_scores(
        cls, split: Split, scores: Scores, fit: dict[str, Any] | None = None
    ) -> SplitResult:
        return cls(
            probes=len(split.probes),
            gallery=len(split.gallery),
            skipped=scores.skipped,
            cmc=(100 * scores.cmc).tolist(),
            map=100 * scores.mean_ap,
            minp=100 * scores.mean_inp,
            fit=fit,
        )


class BenchmarkResult(BaseModel):
    """Means over the splits, in percent."""

    rank1: float
    rank5: float
    rank10: float
    rank20: float
    map: float
    minp: float
    settings: BenchmarkSettings
    splits: list[SplitResult]
