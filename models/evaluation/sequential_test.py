"""An anytime-valid sign test, which may be checked after every trial.

The statistic is a mixture of likelihood ratios (Robbins 1970). If a win is no likelier than a loss,
it is a supermartingale, and by Ville's inequality it ever reaches 1 / α with probability at most α.
"""

import math

import numpy as np

# One-sided, like the lower bound of a 95% interval.
SIGNIFICANCE_LEVEL = 0.025
MIN_EVIDENCE = 1 / SIGNIFICANCE_LEVEL
# The win rates of the alternative, and their prior. The low ones prove small gains eventually.
_WIN_RATES = np.array([0.6, 0.75, 0.9])
_PRIOR = np.array([0.15, 0.25, 0.6])
_MAX_LOG_EVIDENCE = math.log(1e12)


def compute_evidence(win_count: int, loss_count: int) -> float:
    """Return the e-value against the hypothesis that a win is no likelier than a loss."""
    log_ratios = win_count * np.log(2 * _WIN_RATES) + loss_count * np.log(2 - 2 * _WIN_RATES)
    return math.exp(min(np.logaddexp.reduce(log_ratios + np.log(_PRIOR)), _MAX_LOG_EVIDENCE))


def count_missing_wins(win_count: int, loss_count: int) -> int:
    """Return the number of further wins with which the evidence would reach `MIN_EVIDENCE`."""
    missing_count = 0
    while compute_evidence(win_count + missing_count, loss_count) < MIN_EVIDENCE:
        missing_count += 1
    return missing_count
