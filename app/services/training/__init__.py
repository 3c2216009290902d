"""Selects the images, labels and base model for training and evaluation."""
