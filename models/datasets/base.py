"""Base classes of dataset readers. Most protocols halve the identities at random, ten times."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from models.datasets.records import Partition, Sample, Split
from models.errors import DatasetError


class Dataset(BaseModel, ABC):
    """A dataset reader, with the settings of its evaluation protocol."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @abstractmethod
    def read_splits(
        self, root: Path, *, seed: int = 0, partitions: Sequence[Partition] | None = None
    ) -> list[Split]:
        """Read the dataset under `root`. `partitions` overrides the random partitions."""


class HalvedDataset(Dataset):
    """A dataset whose identities are split in half, with probes and gallery from two views.

    Gallery images of people who are in no partition stay in every gallery, as distractors.
    """

    trials: int = Field(default=10, ge=1, le=1000)

    @abstractmethod
    def read_views(self, root: Path) -> tuple[list[Sample], list[Sample]]:
        """Return the candidate probe samples and the candidate gallery samples under `root`."""

    def count_training_identities(self, identity_count: int) -> int:
        return identity_count // 2

    def finalize_split(self, split: Split, rng: np.random.Generator) -> Split:
        """Apply the protocol's own selection of probe and gallery images to `split`."""
        return split

    def read_splits(
        self, root: Path, *, seed: int = 0, partitions: Sequence[Partition] | None = None
    ) -> list[Split]:
        probe_samples, gallery_samples = self.read_views(root)
        common_ids = sorted(
            {item.identity for item in probe_samples} & {item.identity for item in gallery_samples}
        )
        if len(common_ids) < 2:
            raise DatasetError(f"fewer than two people under {root} are seen in both views")
        rng = np.random.default_rng(seed)
        if partitions is None:
            train_count = self.count_training_identities(len(common_ids))
            orders = [rng.permutation(common_ids).tolist() for _ in range(self.trials)]
            partitions = [
                Partition(train=order[:train_count], test=order[train_count:]) for order in orders
            ]

        splits = []
        for partition in partitions:
            train_ids, test_ids = set(partition.train), set(partition.test)
            _validate_partition(train_ids, test_ids, common_ids)
            excluded_ids = set(common_ids) - test_ids
            ranks = {identity: rank for rank, identity in enumerate(partition.train)}
            train_samples = [
                item
                for item in dict.fromkeys(probe_samples + gallery_samples)
                if item.identity in train_ids
            ]
            split = Split(
                train=sorted(train_samples, key=lambda sample: ranks[sample.identity]),
                probes=[item for item in probe_samples if item.identity in test_ids],
                gallery=[item for item in gallery_samples if item.identity not in excluded_ids],
            )
            splits.append(self.finalize_split(split, rng))
        return splits


def _validate_partition(
    train_ids: set[int], test_ids: set[int], common_ids: Collection[int]
) -> None:
    if not test_ids:
        raise DatasetError("a split has no test identities")
    if overlapping_ids := train_ids & test_ids:
        raise DatasetError(f"identity {min(overlapping_ids)} is in both halves of a split")
    if unknown_ids := (train_ids | test_ids).difference(common_ids):
        raise DatasetError(
            f"a split names identity {min(unknown_ids)}, who is not seen in both views"
        )


def sample_one_per_identity(samples: Sequence[Sample], rng: np.random.Generator) -> list[Sample]:
    samples_by_identity = {samples[i].identity: samples[i] for i in rng.permutation(len(samples))}
    return [samples_by_identity[identity] for identity in sorted(samples_by_identity)]
