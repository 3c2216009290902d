"""Looks up the log-likelihood ratios of delays between cameras, in logarithmic bins."""

import math

import numpy as np
from numpy.typing import NDArray

from models.arrays import Doubles, Floats, Integers
from models.kernels.jit import kernel

# Each camera's position, each ordered pair's row, and the rows' two centres and scores by bin.
# Row 0 is all zeros, and the last position represents every unlisted camera.
type ScoreTables = tuple[Integers, NDArray[np.int32], Doubles, Floats]
# The seconds by which a delay is divided before its logarithm, and the bins on a centre's side.
type BinLayout = tuple[float, int]


@kernel
def _find_bin(seconds: float, low_centre: float, high_centre: float, layout: BinLayout) -> int:
    unit_seconds, bins_per_side = layout
    is_high = seconds - low_centre >= high_centre - seconds
    offset = seconds - (high_centre if is_high else low_centre)
    # The binary exponent of the square counts half octaves.
    exponent = np.float64((1 + abs(offset) / unit_seconds) ** 2).view(np.int64) >> 52
    step = min(int(exponent) - 1023, bins_per_side - 1)
    # Arithmetic replaces a branch on the sign, which is unpredictable.
    return (2 * is_high + 1) * bins_per_side + (step ^ -int(offset < 0))


@kernel
def find_bins(
    seconds: Doubles, low_centre: float, high_centre: float, layout: BinLayout
) -> Integers:
    """Return the bin of each of the finite delays `seconds` (N,), around the nearer centre."""
    return np.array([_find_bin(delay, low_centre, high_centre, layout) for delay in seconds])


@kernel
def score_delays(
    origin_cameras: Integers,
    destination_cameras: Integers,
    seconds: Doubles,
    tables: ScoreTables,
    layout: BinLayout,
) -> Floats:
    """Return the score of each of `seconds` (N,), or 0 where it is NaN or a camera is -1."""
    positions, pair_rows, centres, scores = tables
    log_ratios, last_index = np.zeros(len(seconds), np.float32), len(positions) - 1
    for index, delay in enumerate(seconds):
        origin = positions[min(origin_cameras[index], last_index)]
        row = pair_rows[origin, positions[min(destination_cameras[index], last_index)]]
        if row and not math.isnan(delay):
            bin_index = _find_bin(delay, centres[row, 0], centres[row, 1], layout)
            log_ratios[index] = scores[row, bin_index]
    return log_ratios


@kernel
def score_graph(
    cameras: Integers, times: Doubles, tables: ScoreTables, layout: BinLayout
) -> Floats:
    """Return the symmetric scores (N, N) of N observations, with 0 within a camera."""
    scores = np.zeros((len(times), len(times)), np.float32)
    for index in range(1, len(times)):
        origins = np.where(cameras[:index] == cameras[index], -1, cameras[index])
        seconds = times[:index] - times[index]
        row = score_delays(origins, cameras[:index], seconds, tables, layout)
        for column in range(index):
            scores[index, column] = scores[column, index] = row[column]
    return scores
