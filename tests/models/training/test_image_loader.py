from collections import Counter
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from models.learning.examples import LabelArrays
from models.training.hardware import Hardware
from models.training.image_loader import ImageLoader
from models.training.task import ImageSet
from tests.models.training.synthetic_tasks import delete_images, on_each_device

IMAGE_COUNT = 50
SIZE = (8, 4)
row_indices = st.integers(0, IMAGE_COUNT - 1)


@on_each_device
@given(
    capacity=st.integers(0, 60),
    steps=st.lists(st.tuples(st.lists(row_indices, min_size=1, max_size=70), st.sets(row_indices))),
)
def test_a_cache_of_any_capacity_loads_exactly_the_existing_rows(device, capacity, steps):
    decode_counts, deleted_rows = Counter(), set()

    def read_crops(rows):
        decode_counts.update(rows.tolist())
        return [Image.new("RGB", (2, 4), (row, 0, 0)) for row in rows.tolist()]

    images = ImageSet(read_crops, LabelArrays(*np.full((3, IMAGE_COUNT), -1)))
    hardware = replace(Hardware.detect(device), cache_bytes=capacity * 8 * 4 * 3)
    images = delete_images(images, deleted_rows.__contains__)
    loader = ImageLoader(images, Image.Resampling.BICUBIC, hardware)
    for requested_rows, newly_deleted_rows in steps:
        expected = [row for row in requested_rows if row not in deleted_rows]
        rows, pixels = loader.load_existing(np.array(requested_rows), SIZE)
        assert rows.tolist() == pixels[:, 0, 0, 0].tolist() == expected
        rows, pixels = loader.load_batch(np.array(requested_rows), SIZE)
        assert rows.tolist() == pixels[:, 0, 0, 0].tolist()
        assert (len(rows), set(rows)) == (len(requested_rows) if expected else 0, set(expected))
        deleted_rows.update(newly_deleted_rows)
    assert all(decode_counts[row] <= 1 for row in range(capacity))
