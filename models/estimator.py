"""The base classes of all estimators, following scikit-learn's conventions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict

from models.arrays import Floats
from models.learning.examples import (
    Descriptor,
    Descriptors,
    LabelArrays,
    validate_descriptors,
    validate_ids,
    validate_pairs,
)
from models.learning.head import Head


class MethodSettings(BaseModel):
    """A method's settings, which are also its request schema and its command-line options."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    only_labelled: ClassVar[bool] = False
    # Whether the method also uses reviewed pairs.
    uses_answers: ClassVar[bool] = False
    # Whether the method needs labelled images from a source domain.
    needs_source: ClassVar[bool] = False

    @classmethod
    def apply_preset(cls, overrides: dict[str, Any]) -> dict[str, Any]:
        """Return `overrides` plus the defaults of the preset that they select."""
        return overrides

    def validate_labels(self, labels: LabelArrays) -> None:
        """Raise `TrainingError` if `labels` do not meet the method's requirements."""

    def validate_job_labels(self, labels: LabelArrays) -> None:
        """Like `validate_labels`, for a new job, which may require more than a refit does."""
        self.validate_labels(labels)


Metrics = dict[str, float]


@dataclass(frozen=True)
class ProgressUpdate:
    """A fit's progress from 0 to 1, with a log message and optional metrics."""

    progress: float
    message: str
    metrics: Metrics | None = None


# Called after each step. If it returns True, the fit skips the remaining rounds and finishes.
ProgressCallback = Callable[[ProgressUpdate], bool]
_BLOCK_ROWS = 512


class Configurable:
    """An object whose constructor stores the fields of `Settings` without validating them."""

    Settings: ClassVar[type[MethodSettings]]

    def __init__(self, **settings: Any) -> None:
        self._overrides = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self.Settings().model_dump() | self.Settings.apply_preset(self._overrides)

    def set_params(self, **settings: Any) -> Self:
        self._overrides |= settings
        return self


class Estimator[SettingsT: MethodSettings](Configurable, ABC):
    """A method that fits `head_`, which embeds descriptors, and a JSON summary `report_`."""

    head_: Head
    report_: dict[str, Any]

    def fit(
        self,
        descriptors: Descriptors,
        identities: ArrayLike | None = None,
        *,
        cameras: ArrayLike | None = None,
        tracks: ArrayLike | None = None,
        different: ArrayLike | None = None,
        seed: int = 0,
        on_progress: ProgressCallback = lambda step: False,
    ) -> Self:
        """Fit to one or more arrays (N, D). Labels are (N,) integers from 0, or -1 for unknown.

        `different` (P, 2) contains cannot-link pairs of rows, for methods that use pseudo-pairs.
        """
        settings, inputs = self.Settings(**self._overrides), validate_descriptors(descriptors)
        columns = {"identities": identities, "cameras": cameras, "tracks": tracks}
        row_count = len(inputs[0].values)
        ids = {name: validate_ids(name, values, row_count) for name, values in columns.items()}
        labels = LabelArrays(**ids, different=validate_pairs(different, row_count))
        settings.validate_labels(labels)
        self._fit(
            cast(SettingsT, settings), inputs, labels, np.random.default_rng(seed), on_progress
        )
        return self

    @abstractmethod
    def _fit(
        self,
        settings: SettingsT,
        descriptors: list[Descriptor],
        labels: LabelArrays,
        rng: np.random.Generator,
        on_progress: ProgressCallback,
    ) -> None: ...

    def transform(self, descriptors: Descriptors, *, cameras: ArrayLike | None = None) -> Floats:
        """Return the unit-length embeddings (N, D) of `descriptors`."""
        values = [descriptor.values for descriptor in validate_descriptors(descriptors)]
        ids = validate_ids("cameras", cameras, len(values[0]))
        blocks = (slice(i, i + _BLOCK_ROWS) for i in range(0, max(len(ids), 1), _BLOCK_ROWS))
        return np.concatenate(
            [
                self.head_.apply([np.asarray(v[block], np.float32) for v in values], ids[block])
                for block in blocks
            ]
        )

    def distances(
        self,
        probes: Descriptors,
        gallery: Descriptors,
        *,
        probe_cameras: ArrayLike | None = None,
        gallery_cameras: ArrayLike | None = None,
    ) -> Floats:
        """Return squared distances (probes, gallery) under the method's own metric."""
        embeddings = self.transform(probes, cameras=probe_cameras)
        return np.asarray(2 - 2 * embeddings @ self.transform(gallery, cameras=gallery_cameras).T)
