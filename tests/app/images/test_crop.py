"""Tests decoding, cropping and encoding of uploaded images."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from app.errors import InvalidError, TooLargeError
from app.images.crop import read_crop
from app.schemas.values import Box, parse_box
from tests.app.images.samples import (
    COLOUR_IMAGE,
    ENCODER_OPTIONS,
    LOSSY_TOLERANCE,
    SECRET,
    VALID_SAMPLES,
    build_png_with_size,
    compute_mean_error,
    encode_sample,
    encode_with_orientation,
)
from tests.support.api_calls import encode_test_image

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")
EXIF_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"]


@pytest.mark.parametrize("name", VALID_SAMPLES)
def test_valid_file_is_decoded_and_stored_losslessly_without_metadata(name):
    data, expected_image, tolerance = VALID_SAMPLES[name]
    crop = read_crop(data)
    assert compute_mean_error(crop.pixels, expected_image) <= tolerance
    media_type, stored_data = crop.encode()
    decoded_image = Image.open(io.BytesIO(stored_data))
    assert decoded_image.get_format_mimetype() == media_type
    assert compute_mean_error(decoded_image, crop.pixels) == 0
    assert not {"exif", "xmp", "comment", "icc_profile", "mp"} & decoded_image.info.keys()
    assert SECRET not in stored_data


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("file_format", EXIF_FORMATS)
def test_box_coordinates_refer_to_the_upright_image(file_format, orientation):
    crop = read_crop(encode_with_orientation(file_format, orientation), box=Box(5, 10, 40, 100))
    assert compute_mean_error(crop.pixels, COLOUR_IMAGE.crop((5, 10, 45, 110))) <= LOSSY_TOLERANCE


@given(st.builds(Box, *[st.integers(-60, 140)] * 2, *[st.integers(2, 300)] * 2))
def test_box_is_clipped_and_only_its_pixels_are_stored(box):
    data = VALID_SAMPLES["JPEG"][0]
    rows = [y for y in range(128) if box.y <= y < box.y + box.height]
    columns = [x for x in range(64) if box.x <= x < box.x + box.width]
    if not rows or not columns:
        with pytest.raises(InvalidError, match="outside the image of 64 x 128"):
            read_crop(data, box=box)
        return
    crop = read_crop(data, box=box)
    assert crop.box == (columns[0], rows[0], len(columns), len(rows))
    full_pixels, stored_pixels = (
        np.asarray(Image.open(io.BytesIO(file_data))) for file_data in (data, crop.encode()[1])
    )
    assert np.array_equal(stored_pixels, full_pixels[np.ix_(rows, columns)])


@pytest.mark.parametrize("text", ["1,2,30,40", "[1, 2, 30, 40]", "1 2 30 40", "(0.6,2.4,3e1,40)"])
def test_box_is_parsed_from_common_detector_formats(text):
    assert parse_box(text) == (1, 2, 30, 40)


@settings(max_examples=300)
@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.data())
def test_corrupt_exif_does_not_prevent_decoding(file_format, data):
    exif = Image.Exif()
    exif.update({274: 1, 271: "maker", 282: 72.0, 283: 72.0, 296: 2, 34665: {36867: "2030"}})
    corrupt_exif = bytearray(exif.tobytes())
    for offset in data.draw(st.lists(st.integers(6, len(corrupt_exif) - 1), max_size=3)):
        corrupt_exif[offset] = data.draw(st.sampled_from([0, 1, 2, 3, 5, 7, 12, 127, 255]))
    corrupt_exif = corrupt_exif[
        : len(corrupt_exif) - data.draw(st.integers(0, len(corrupt_exif) - 6))
    ]
    crop = read_crop(
        encode_sample(file_format, COLOUR_IMAGE.resize((8, 16)), exif=bytes(corrupt_exif))
    )
    assert sorted(crop.pixels.size) == [8, 16]


@pytest.mark.parametrize("name", ["JPEG", "JPEG progressive", "PNG", "BMP", "WEBP", "TIFF", "HEIC"])
@pytest.mark.parametrize("fraction", [0.2, 0.95])
def test_truncated_file_is_reported_as_truncated(name, fraction):
    data = VALID_SAMPLES[name][0]
    with pytest.raises(InvalidError, match="truncated"):
        read_crop(data[: int(fraction * len(data))])


@pytest.mark.parametrize(
    "data",
    [
        b"<svg/>",
        b"%PDF-1.7",
        encode_test_image(COLOUR_IMAGE, "ICO"),
        encode_test_image(COLOUR_IMAGE, "EPS"),
    ],
    ids=len,
)
def test_other_formats_are_rejected(data):
    with pytest.raises(InvalidError, match="not a JPEG"):
        read_crop(data)


def test_floating_point_samples_are_rejected():
    with pytest.raises(InvalidError, match="8 or 16 bits"):
        read_crop(encode_sample("TIFF", COLOUR_IMAGE.convert("F")))


@pytest.mark.parametrize("file_format", ENCODER_OPTIONS)
def test_pixel_limit_is_exact(file_format):
    data = encode_sample(file_format)
    assert read_crop(data, max_pixels=64 * 128).pixels.size == (64, 128)
    with pytest.raises(TooLargeError, match="64 x 128"):
        read_crop(data, max_pixels=64 * 128 - 1)


@pytest.mark.parametrize("size", [(60_000, 60_000), (1, 60_000_000)])
def test_oversized_image_is_rejected_from_its_header(size):
    with pytest.raises(TooLargeError):
        read_crop(build_png_with_size(*size), max_pixels=64_000_000)
