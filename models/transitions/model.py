"""The transition model: the evidence that two capture times provide for one person."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from models.arrays import Doubles, Floats, Integers
lazy from models.kernels.travel_times import ScoreTables, find_bins, score_delays, score_graph

# The bounds of the likelihood ratio, which keep time from outweighing a strong match.
MIN_RATIO = 0.1
MAX_RATIO = 300.0
MAX_CAMERAS = 2048
# A bin is half an octave wide. The outermost ones start at 34 days, and are unbounded.
_BINS_PER_SIDE = 40
_UNIT_SECONDS = 4.0
_BIN_LAYOUT = _UNIT_SECONDS, _BINS_PER_SIDE
_POSITIVE_EDGES = _UNIT_SECONDS * (2 ** (np.arange(1, _BINS_PER_SIDE) / 2) - 1)
_BIN_EDGES = np.concatenate([-_POSITIVE_EDGES[::-1], [0], _POSITIVE_EDGES])
BIN_COUNT = 2 * _BINS_PER_SIDE

_CameraIndex = Annotated[int, Field(ge=0, lt=MAX_CAMERAS)]


def compute_bins(seconds: Doubles, low_centre: float, high_centre: float) -> Integers:
    """Return the bin of each time difference around the nearer centre.

    The `BIN_COUNT` bins of `high_centre` follow those of `low_centre`.
    """
    return find_bins(seconds, float(low_centre), float(high_centre), _BIN_LAYOUT)


def compute_edges(low_centre: float, high_centre: float) -> Doubles:
    """Return the ascending inner edges of the bins of `compute_bins`. Some bins are empty."""
    midpoint = (low_centre + high_centre) / 2
    low_edges, high_edges = _BIN_EDGES + low_centre, _BIN_EDGES + high_centre
    return np.hstack([np.minimum(low_edges, midpoint), midpoint, np.maximum(high_edges, midpoint)])


@dataclass(frozen=True)
class Observations:
    """Camera indices (-1 if unknown) and capture times in seconds (NaN if unknown)."""

    cameras: Integers
    times: Doubles

    def __getitem__(self, index: object) -> Observations:
        return Observations(self.cameras[index], self.times[index])  # type: ignore[call-overload]

    @property
    def is_complete(self) -> NDArray[np.bool_]:
        return (self.cameras >= 0) & ~np.isnan(self.times)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class DirectTravel(_Record):
    """The count and travel time of direct transitions from one camera to another."""

    people: int = Field(ge=1)
    quartile_seconds: tuple[float, float, float]


class CameraPair(_Record):
    """The distribution of the time in camera `second` minus the time in camera `first`.

    Attributes:
        people: the number of clusters seen in both cameras.
        centre_seconds: the ascending origins of the bins, which may be equal. They resolve long
            travel times in both directions, and an offset between the clocks that may jump once.
        ratios: for each bin, its frequency for one person over its frequency for any two images.
        forward: from `first` to `second`, if it has enough transitions.
    """

    first: _CameraIndex
    second: _CameraIndex
    people: int = Field(ge=1)
    centre_seconds: Annotated[
        tuple[float, float], AfterValidator(lambda pair: (min(pair), max(pair)))
    ]
    ratios: list[Annotated[float, Field(ge=MIN_RATIO, le=MAX_RATIO)]] = Field(
        min_length=2 * BIN_COUNT, max_length=2 * BIN_COUNT
    )
    forward: DirectTravel | None = None
    backward: DirectTravel | None = None

    def swap_cameras(self) -> CameraPair:
        """Return the same distribution, from `second` to `first`."""
        low_centre, high_centre = self.centre_seconds
        return CameraPair.model_construct(
            first=self.second,
            second=self.first,
            people=self.people,
            centre_seconds=(-high_centre, -low_centre),
            ratios=self.ratios[::-1],
            forward=self.backward,
            backward=self.forward,
        )


class TransitionModel(_Record):
    """The camera pairs whose travel times are informative. Any other pair scores 0.

    Attributes:
        cameras: the caller's index of each camera that `pairs` refers to by position.
        weight: the cosine equivalent to one unit of log-likelihood ratio.
    """

    cameras: list[Annotated[int, Field(ge=0, lt=2**20)]] = Field(default=[], max_length=MAX_CAMERAS)
    pairs: list[CameraPair] = []
    weight: float = Field(default=0, ge=0, le=1)

    @model_validator(mode="after")
    def _check_camera_indices(self) -> Self:
        if any(max(pair.first, pair.second) >= len(self.cameras) for pair in self.pairs):
            raise ValueError(f"a pair refers to a camera beyond the {len(self.cameras)} listed")
        return self

    @cached_property
    def _tables(self) -> ScoreTables:
        camera_count = len(self.cameras)
        positions = np.full(max(self.cameras, default=0) + 2, camera_count)
        positions[self.cameras] = np.arange(camera_count)
        rows = np.zeros((camera_count + 1, camera_count + 1), np.int32)
        pairs = [*(pair.swap_cameras() for pair in self.pairs), *self.pairs]
        for row, pair in enumerate(pairs, 1):
            rows[pair.first, pair.second] = row
        centres = [(0.0, 0.0), *(pair.centre_seconds for pair in pairs)]
        ratios = [[1.0] * 2 * BIN_COUNT, *(pair.ratios for pair in pairs)]
        return positions, rows, np.array(centres), np.log(ratios, dtype=np.float32)

    def score_pairs(self, origins: Observations, destinations: Observations) -> Floats:
        """Return the log-likelihood ratios that two observations are one person. Broadcasts."""
        seconds = np.subtract(destinations.times, origins.times, dtype=np.float64)
        cameras = np.empty((2, *seconds.shape), np.int64)
        cameras[0], cameras[1] = origins.cameras, destinations.cameras
        cameras = cameras.reshape(2, -1)
        scores = score_delays(cameras[0], cameras[1], seconds.ravel(), self._tables, _BIN_LAYOUT)
        return scores.reshape(seconds.shape)

    def compute_bonus(self, origins: Observations, destinations: Observations) -> Floats:
        """Return `score_pairs` in the units of a cosine, to which it is added."""
        return np.float32(self.weight) * self.score_pairs(origins, destinations)

    def compute_edge_bonus(self, origins: Observations, destinations: Observations) -> Floats:
        """Return `compute_bonus` for the edges of a neighbour graph, which is 0 within a camera.

        There, it would split a person into one clique for each visit to a camera.
        """
        return np.asarray(
            self.compute_bonus(origins, destinations) * (origins.cameras != destinations.cameras)
        )

    def compute_probe_bonus(self, probes: Observations, images: Observations) -> Floats:
        """Return the bonus (N,) of `images`, as its mean over a probe's frames `probes`."""
        return np.asarray(self.compute_bonus(probes[:, None], images).mean(axis=0))

    def compute_graph_bonus(self, probes: Observations, images: Observations) -> Floats:
        """Return the edge bonus (N + 1, N + 1) of a graph of a probe's frames, and `images`."""
        cameras, times = np.append(-1, images.cameras), np.append(np.nan, images.times)
        bonus = np.float32(self.weight) * score_graph(cameras, times, self._tables, _BIN_LAYOUT)
        bonus[0, 1:] = bonus[1:, 0] = self.compute_edge_bonus(probes[:, None], images).mean(axis=0)
        return bonus
