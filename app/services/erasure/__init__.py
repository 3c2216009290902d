"""Erasure and retention: deletes images, and then all data derived from them."""
