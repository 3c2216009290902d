"""Subspace learning: estimators that fit a head to descriptors, from few labels or none."""
