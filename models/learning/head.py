"""The learned state of an estimator, as plain arrays that map descriptors to embeddings."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from models.arrays import Floats, Integers

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class Head(ABC):
    """A learned mapping. Each field is an array or a tuple of arrays, so storage needs no pickle.

    Attributes:
        kind: names the class in a model file.
        uses_cameras: whether a vector depends on its image's camera.
    """

    kind: ClassVar[str]
    uses_cameras: ClassVar[bool]

    @abstractmethod
    def apply(self, descriptors: Sequence[Floats], cameras: Integers) -> Floats:
        """Return unit-length embeddings (N, D), to be compared by dot product.

        Args:
            descriptors: an array (N, length) from each extractor, in the order fitted.
            cameras: (N,) the camera ids used in fitting, or `UNKNOWN`.
        """
