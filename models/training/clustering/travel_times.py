"""Learns travel times from images whose identities are partly or wholly unknown."""

import torch

from models.arrays import Doubles, Floats
from models.errors import TrainingError
from models.learning.examples import LabelArrays
from models.training.clustering.pseudo_labels import center_by_camera, cluster_images
from models.transitions.fitting import compute_weight, fit_transitions
from models.transitions.model import Observations, TransitionModel


def learn_transitions(vectors: Floats, labels: LabelArrays, times: Doubles) -> TransitionModel:
    """Cluster unit `vectors` (N, D), and fit the clusters' `times` (N,) in seconds."""
    centered = center_by_camera(torch.from_numpy(vectors), labels.cameras)
    try:
        clusters = cluster_images(centered, labels, times=times).labels
    except TrainingError:  # There are no usable clusters, but there may be labels.
        clusters = labels.identities
    observations = Observations(labels.cameras, times)
    return fit_transitions(observations, clusters, labels.tracks, compute_weight(vectors))
