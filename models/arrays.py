"""Array type aliases and L2 normalization."""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def l2_normalize(vectors: Floats | Doubles) -> Floats:
    """Scale `vectors` to unit L2 norm along the last axis. A zero vector stays zero."""
    vectors = np.asarray(vectors, dtype=np.float32)  # Squares overflow float16.
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(norms, 1e-12), dtype=np.float32)
