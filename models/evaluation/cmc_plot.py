"""Draws a CMC curve."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

_RANKS = 20


def plot_cmc(curves: ArrayLike, title: str, path: Path) -> None:
    """Plot the mean and range of `curves`, percentages of shape (splits, ranks), to `path`."""
    rates = np.asarray(curves)[:, :_RANKS]
    ranks, mean = np.arange(1, _RANKS + 1), rates.mean(axis=0)
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(ranks, mean, marker=".", label=f"rank-1 {mean[0]:.1f}, rank-{_RANKS} {mean[-1]:.1f}")
    if len(rates) > 1:
        label = f"range of {len(rates)} splits"
        axes.fill_between(ranks, rates.min(axis=0), rates.max(axis=0), alpha=0.2, label=label)
    axes.set(xlabel="Rank", ylabel="Probes matched, %", ylim=(0, 100), xticks=[1, 5, 10, 15, 20])
    axes.set_title(title, parse_math=False, fontsize=10)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=150)
