"""Tests the client's encoding of Pillow images and NumPy frames."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from reid_client import File

FRAME = np.random.default_rng(0).integers(0, 256, (60, 80, 3), dtype=np.uint8)


def decode_pixels(file):
    return np.asarray(Image.open(io.BytesIO(file.data)))


@given(st.integers(-20, 78), st.integers(-20, 58), st.integers(22, 90), st.integers(22, 90))
def test_every_frame_format_yields_the_clipped_box(x, y, width, height):
    expected = FRAME[max(y, 0) : y + height, max(x, 0) : x + width]
    box, corners = (x, y, width, height), np.array([x, y, x + width, y + height], np.float32)
    for file in (
        File.from_array(FRAME, channels="rgb", box=box),
        File.from_array(FRAME[..., ::-1], channels="bgr", corners=corners),
        File.from_array(np.dstack([FRAME[..., ::-1], FRAME[..., 0]]), channels="bgr", box=box),
        File.from_array(np.asfortranarray(FRAME), channels="rgb", box=f"{x},{y},{width},{height}"),
        File.from_image(Image.fromarray(FRAME), corners=corners),
    ):
        np.testing.assert_array_equal(decode_pixels(file), expected)
        assert "box" not in file.fields


def test_grey_frames_and_rotated_images_are_encoded():
    grey_frame = FRAME[..., 0]
    np.testing.assert_array_equal(
        decode_pixels(File.from_array(grey_frame, channels="bgr")), grey_frame
    )
    image = Image.fromarray(np.rot90(FRAME))
    image.getexif()[ExifTags.Base.Orientation] = 6
    file = File.from_image(image, box=(5, 10, 20, 30))
    np.testing.assert_array_equal(decode_pixels(file), FRAME[10:40, 5:25])


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME / 255, {}, "uint8"),
        (FRAME.transpose(2, 0, 1), {}, "shape"),
        (FRAME, {"box": (0.1, 0.1, 0.3, 0.6)}, "in pixels"),
        (FRAME, {"box": (90, 0, 10, 10)}, "80 x 60 frame"),
        (FRAME, {"corners": (0, 0, 9, 9, 0.9)}, "4 numbers"),
        (FRAME, {"box": (0, 0, 9, 9), "corners": (0, 0, 9, 9)}, "not both"),
    ],
)
def test_an_invalid_frame_or_box_is_rejected(frame, options, message):
    with pytest.raises(ValueError, match=message):
        File.from_array(frame, channels="rgb", **options)
