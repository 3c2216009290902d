"""The distribution of an impostor's best score, as a function of the number of images searched.

Cosines are transformed to z = artanh(cosine), in which the tails are closer to normal. A hazard is
-log P(no image reaches z). The hazards of disjoint parts of a search add up if the parts are
independent, and their sum is an upper bound if they are positively correlated.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from models.arrays import Doubles, Floats, Integers, Mask

GRID = np.linspace(-1, 6, 1401)
TINY = 1e-300
_BLOCK_SIZE_FACTOR = 4
_MAX_BLOCKS = 32
_MIN_IMPOSTORS = 8
_MIN_TAIL_SIZE = 8
_MAX_TAIL_SIZE = 500
# Without labels, each row's tail is extrapolated from its scores at three ranks. A rank is at most
# the row's length over the corresponding divisor.
_ANCHOR_RANKS = (60, 240, 960)
_ANCHOR_RANK_DIVISORS = (24, 4, 2)
_MAX_SCALE_RATIO = 1.5
# Impostors in similar clothes make the tail above the anchor ranks wider and heavier than a normal
# one. It is modelled as scale * sinh(shape * u) / shape, where u is the normal deviation and
# scale = BASE_SCALE + SMALL_SAMPLE_MARGIN / (number of people).
_UPPER_TAIL_BASE_SCALE = 1.15
_SMALL_SAMPLE_MARGIN = 11
# The shape is interpolated from the skew of the scores, which is 1 for a normal distribution.
# Short rows measure the skew poorly, so it is shrunk towards a typical value.
_SKEWS = (1.05, 1.15, 1.26, 1.34)
_SHAPES = (0.3, 0.55, 0.55, 1.0)
_PRIOR_SKEW = 1.26
_PRIOR_ROW_LENGTH = 50
# With many rows per person, a high skew comes from a row's own person, so the shape is capped.
_ROWS_PER_PERSON = (5, 9)
_MAX_SHAPES = (1.0, 0.55)
# With few rows per person, a row's own person does not widen its scale, so a margin does.
_MARGIN_ROWS_PER_PERSON = (3, 9)
_SCALE_MARGINS = (1.1, 1.0)


def compute_fisher_z(cosines: Floats | float) -> Doubles:
    """Return the Fisher transform of `cosines`, clipped so that it is finite."""
    return np.asarray(np.arctanh(np.clip(cosines, -0.99999, 0.99999), dtype=np.float64))


@dataclass(frozen=True)
class Tails:
    """Impostor hazards on `GRID`, for several search sizes.

    Attributes:
        sizes: (S,) ascending numbers of images searched.
        log_hazards: (S, grid) the log hazard per image. It decreases with the size, because one
            impostor's scores are correlated.
    """

    sizes: Doubles
    log_hazards: Doubles

    @classmethod
    def from_totals(cls, sizes: Doubles, total_log_hazards: Doubles) -> Tails:
        """Build from the log hazards of whole searches, made non-decreasing in `sizes`."""
        return cls(sizes, np.maximum.accumulate(total_log_hazards) - np.log(sizes[:, None]))

    def compute_hazard(self, image_count: float, growth_exponent: float) -> Doubles:
        """Interpolate between `sizes`, and extrapolate above them with `growth_exponent`."""
        indices = np.arange(len(self.sizes))
        fractional_index = np.interp(np.log(max(image_count, 1)), np.log(self.sizes), indices)
        lower_index, fraction = int(fractional_index), fractional_index % 1
        upper_index = min(lower_index + 1, len(self.sizes) - 1)
        image_count *= max(image_count / self.sizes[-1], 1) ** (growth_exponent - 1)
        log_hazard = (1 - fraction) * self.log_hazards[lower_index] + fraction * self.log_hazards[
            upper_index
        ]
        return np.asarray(image_count * np.exp(log_hazard))


def _fit_log_hazard(best_scores: Doubles, degrees_of_freedom: float) -> Doubles:
    """Use the empirical distribution of `best_scores`, with a Student's t fit as its upper tail.

    The top tenth of the tail is excluded from the fit, as one similar pair can produce all of it.
    """
    scores = -np.sort(-best_scores)
    empirical_rates = np.arange(1, len(scores) + 1) / (len(scores) + 1)
    tail_size = min(max(len(scores) // 4, _MIN_TAIL_SIZE), _MAX_TAIL_SIZE, len(scores) - 1)
    fit_range = slice(tail_size // 10, tail_size + 1)
    quantiles = -special.stdtrit(degrees_of_freedom, empirical_rates[fit_range])
    scale = max(np.polyfit(quantiles, scores[fit_range], 1)[0], 1e-3)
    tail = special.stdtr(degrees_of_freedom, (scores[tail_size] - GRID) / scale - quantiles[-1])
    rates = np.where(scores[tail_size] < GRID, tail, np.interp(-GRID, -scores, empirical_rates))
    return np.asarray(np.log(-np.log1p(-np.maximum(rates, TINY))))


def _list_block_sizes(max_size: int) -> list[int]:
    step_count = int(np.ceil(np.log(max_size) / np.log(_BLOCK_SIZE_FACTOR)))
    return sorted({max(max_size // _BLOCK_SIZE_FACTOR**step, 1) for step in range(step_count + 1)})


def measure_tails(scores: Floats, counts: Integers, degrees_of_freedom: float) -> Tails:
    """Fit to known impostors. Row i has `counts[i]` cosines in random order, padded with -inf."""
    sizes, log_hazards = [], []
    for block_size in _list_block_sizes(scores.shape[1]):
        block_count = min(scores.shape[1] // block_size, _MAX_BLOCKS)
        blocks = scores[:, : block_count * block_size].reshape(len(scores), block_count, block_size)
        lengths = np.clip(counts[:, None] - block_size * np.arange(block_count), 0, block_size)
        sizes.append(lengths[lengths > 0].mean())
        best_scores = compute_fisher_z(blocks.max(axis=2)[lengths > 0])
        log_hazards.append(_fit_log_hazard(best_scores, degrees_of_freedom))
    return Tails.from_totals(np.array(sizes), np.array(log_hazards))


def estimate_tails(scores: Floats, counts: Integers, person_count: float) -> Tails:
    """Extrapolate a tail for each row, from ranks below those of its own person.

    A row whose own person reaches the nearer rank has an inflated scale. Scales are clipped
    relative to their median, so that a few such rows do not set the threshold.
    """
    ranks = np.minimum(_ANCHOR_RANKS, counts[:, None] // _ANCHOR_RANK_DIVISORS)
    top_scores = -np.sort(-scores, axis=1)[:, : max(_ANCHOR_RANKS) + 1]
    anchor_scores = compute_fisher_z(np.take_along_axis(top_scores, ranks, axis=1))
    quantiles = -special.ndtri((ranks + 0.5) / counts[:, None])
    scales, bulk_scales = (np.diff(anchor_scores) / np.diff(quantiles)).T
    skew = np.median(scales) / max(np.median(bulk_scales), 1e-6)
    skew = np.average([skew, _PRIOR_SKEW], weights=[counts.mean(), _PRIOR_ROW_LENGTH])
    max_shape = np.interp(len(scores) / person_count, _ROWS_PER_PERSON, _MAX_SHAPES)
    shape = min(np.interp(skew, _SKEWS, _SHAPES), max_shape)

    scales = np.minimum(scales, _MAX_SCALE_RATIO * np.median(scales))
    near_scores = anchor_scores[:, 1] + scales * (quantiles[:, 0] - quantiles[:, 1])
    deviations = (GRID[:, None] - near_scores) / max(scales.mean(), 1e-3)
    upper_scale = _UPPER_TAIL_BASE_SCALE + _SMALL_SAMPLE_MARGIN / person_count
    upper_scale *= np.interp(len(scores) / person_count, _MARGIN_ROWS_PER_PERSON, _SCALE_MARGINS)
    upper_deviations = np.arcsinh(deviations * shape / upper_scale)
    deviations = np.where(deviations > 0, upper_deviations / shape, deviations)
    pair_rates = special.ndtr(-deviations - quantiles[:, 0])
    sizes = np.array(_list_block_sizes(int(counts.mean())), dtype=np.float64)
    rates = np.array([-np.expm1(-size * pair_rates).mean(axis=1) for size in sizes])
    hazards = -np.log1p(-np.clip(rates, TINY, 1 - 1e-9))
    return Tails.from_totals(sizes, np.log(hazards))


def fit_tails(
    cosines: Floats, is_impostor: Mask, fit_function: Callable[[Floats, Integers], Tails]
) -> Tails | None:
    """Apply `fit_function` to the cosines where `is_impostor`. Return None with too few."""
    counts = is_impostor.sum(axis=1)
    rows = np.flatnonzero(counts >= _MIN_IMPOSTORS)
    if len(rows) < _MIN_IMPOSTORS:
        return None
    counts = counts[rows]
    scores = np.full((len(rows), counts.max()), -np.inf, dtype=np.float32)
    for index, row in enumerate(rows):
        scores[index, : counts[index]] = cosines[row, is_impostor[row]]
    return fit_function(scores, counts)
