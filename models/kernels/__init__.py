"""Numba kernels for resizing, hand-crafted descriptors, clustering and travel times."""
