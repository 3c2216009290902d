"""MKSSL, and the kernel code that its baselines share."""

# The documented import. It is lazy because the gateway imports `settings` without SciPy.
lazy from models.learning.mkssl.estimator import Mkssl

__all__ = ["Mkssl"]
