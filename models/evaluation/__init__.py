"""Ranking metrics, their plots, and the statistical comparison of two models."""
