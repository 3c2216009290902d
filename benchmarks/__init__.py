"""Accuracy and speed, measured through the running service. Each exits 1 on a missed target."""
