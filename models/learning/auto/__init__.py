"""The `auto` method: camera-centred subspaces, self-trained and fused."""

# The documented import. It is lazy because the gateway imports `settings` without SciPy.
lazy from models.learning.auto.estimator import Auto

__all__ = ["Auto"]
