import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from app.errors import TooLargeError
from app.images.crop import read_crop
from benchmarks.faults.payloads import build_tiled_tiff
from tests.app.images.samples import COLOUR_IMAGE, encode_sample
from tests.support.api_calls import encode_test_image

side_lengths = st.integers(1, 300)


@given(side_lengths, side_lengths, st.booleans(), st.sampled_from(["RGB", "RGBA"]))
def test_webp_pixel_limit_is_exact(width, height, lossless, mode):
    data = encode_test_image(
        Image.new(mode, (width + 1, height)), "WEBP", lossless=lossless, method=0
    )
    pixel_count = (width + 1) * height
    assert read_crop(data, max_pixels=pixel_count).pixels.size == (width + 1, height)
    with pytest.raises(TooLargeError, match=f"{width + 1} x {height}"):
        read_crop(data[:30], max_pixels=pixel_count - 1)


def test_scan_markers_in_comments_and_trailing_data_are_not_counted():
    scan_markers = b"\xff\xda" * 500
    data = encode_sample("JPEG", progressive=True, comment=scan_markers) + scan_markers
    assert read_crop(data).pixels.size == COLOUR_IMAGE.size


def test_tile_may_be_larger_than_a_small_image():
    assert read_crop(build_tiled_tiff(2048)).pixels.size == (64, 128)
    with pytest.raises(TooLargeError, match="tiles"):
        read_crop(build_tiled_tiff(4096))
