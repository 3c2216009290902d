"""Arrays that grow at their end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def ensure_capacity[Array: NDArray[Any]](array: Array, length: int) -> Array:
    """Return `array`, or a zero-padded copy of at least `length` rows. Padding is lazily paged."""
    if length <= len(array):
        return array
    padded_array: Any = np.zeros((length + length // 2, *array.shape[1:]), dtype=array.dtype)
    padded_array[: len(array)] = array
    typed_array: Array = padded_array
    return typed_array
