"""Synthetic descriptors of identities across a camera network."""

from dataclasses import dataclass

import numpy as np

from models.learning.examples import Descriptor

PARTS = (40, 24)


@dataclass(frozen=True)
class SampleSet:
    values: np.ndarray
    identities: np.ndarray
    cameras: np.ndarray

    @property
    def descriptor(self):
        return Descriptor(self.values, PARTS)

    def __getitem__(self, rows):
        return SampleSet(self.values[rows], self.identities[rows], self.cameras[rows])

    def mask_labels(self, labelled_count):
        return np.where(self.identities < labelled_count, self.identities, -1)


def generate_samples(identity_count=40, cameras=2, shots=1, seed=0):
    """Generate descriptors with 12 identity and 6 strong noise directions, sorted by camera."""
    basis_rng, rng = np.random.default_rng(99), np.random.default_rng(seed)
    basis, noise, offsets = (
        basis_rng.normal(size=(count, sum(PARTS))) for count in (12, 6, cameras)
    )
    camera, person, _ = np.indices((cameras, identity_count, shots)).reshape(3, -1)
    values = (rng.normal(size=(identity_count, 12)) @ basis)[person] + offsets[camera] + 3
    values += 2 * rng.normal(size=(len(person), 6)) @ noise + rng.normal(size=values.shape)
    # Exact in float16, so that either type holds the same numbers.
    return SampleSet(values.astype(np.float16).astype(np.float32), person, camera)


def compute_rank1(distance_function):
    """Return rank-1 accuracy on unseen identities under `distance_function(probes, gallery)`."""
    test_set = generate_samples(identity_count=100, seed=1)
    distances = distance_function(test_set[:100].descriptor, test_set[100:].descriptor)
    return np.mean(distances.argmin(axis=1) == np.arange(100))
