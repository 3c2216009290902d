"""Synthetic descriptors of people under several cameras, for the tests of `auto`."""

from dataclasses import dataclass

import numpy as np

from models.arrays import l2_normalize


@dataclass(frozen=True)
class SampleSet:
    values: np.ndarray
    identities: np.ndarray
    cameras: np.ndarray

    def __add__(self, other):
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return SampleSet(*(np.concatenate(pair) for pair in pairs))

    def __getitem__(self, rows):
        return SampleSet(*(array[rows] for array in vars(self).values()))


class DescriptorGenerator:
    """Generates identity + camera offset + low-rank lighting, which is learnable, + noise."""

    def __init__(self, dimension=96, illumination=1.0, noise=0.5, seed=0):
        self.rng = np.random.default_rng(seed)
        self.identity_basis = self.rng.normal(size=(32, dimension)) / 32**0.5
        self.illumination_basis = self.rng.normal(size=(4, dimension)) * illumination / 2
        self.shifts = self.rng.normal(size=(8, dimension)) + 2
        self.noise, self.identity_count = noise, 0

    def generate_samples(self, identity_count, cameras=(0, 1)):
        """Generate `identity_count` new identities, shuffled, with one image per camera."""
        identities, camera_ids = (
            np.repeat(np.arange(identity_count), len(cameras)),
            np.tile(cameras, identity_count),
        )
        values = (self.rng.normal(size=(identity_count, 32)) @ self.identity_basis)[
            identities
        ] + self.shifts[camera_ids]
        values += self.rng.normal(size=(len(identities), 4)) @ self.illumination_basis
        values += self.rng.normal(size=values.shape) * self.noise
        self.identity_count += identity_count
        samples = SampleSet(
            values.astype(np.float32), identities + self.identity_count - identity_count, camera_ids
        )
        return samples[self.rng.permutation(len(identities))]


def compute_rank1(vectors, samples):
    cosines = np.where(samples.cameras[:, None] == samples.cameras, -2, vectors @ vectors.T)
    return np.mean(samples.identities[cosines.argmax(axis=1)] == samples.identities)


def centre_by_camera(train_set, test_set):
    """Subtract the camera means of `train_set` from `test_set`, and normalise (the baseline)."""
    means = {
        camera: train_set.values[train_set.cameras == camera].mean(axis=0)
        for camera in np.unique(train_set.cameras)
    }
    return l2_normalize(test_set.values - np.array([means[camera] for camera in test_set.cameras]))


def compute_centred_rank1(train_set, test_set):
    return compute_rank1(centre_by_camera(train_set, test_set), test_set)
