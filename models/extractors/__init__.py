"""Extractors map crops to vectors. `spec` describes and loads them."""
