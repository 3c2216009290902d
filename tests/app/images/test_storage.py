"""Tests the size, metadata and round trip of a stored crop."""

import io
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from app.errors import RequestError
from app.images.crop import read_crop
from app.images.heif import strip_heif
from app.images.storage import encode_for_storage, render_stored_crop
from app.schemas.values import Box
from tests.app.images.profiles import build_p3_profile
from tests.app.images.samples import (
    COLOUR_IMAGE,
    SECRET,
    VALID_SAMPLES,
    compute_mean_error,
    encode_sample,
)
from tests.support.api_calls import encode_test_image

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")
NOISE = np.random.default_rng(0).integers(0, 256, (40, 30, 3), np.uint8)
PHOTO = Image.fromarray(NOISE).resize((241, 323), Image.Resampling.BICUBIC)


def assert_round_trip(crop):
    """Check the stored data and the rendered image against `crop`, and return the stored data."""
    media_type, stored_data = encode_for_storage(crop)
    assert compute_mean_error(read_crop(stored_data).pixels, crop.pixels) == 0
    rendered_type, rendered_data = render_stored_crop(media_type, stored_data)
    rendered_image = Image.open(io.BytesIO(rendered_data), formats=["JPEG", "PNG"])
    assert rendered_image.get_format_mimetype() == rendered_type
    assert compute_mean_error(rendered_image, crop.pixels) == 0
    assert not {"exif", "xmp", "comment", "icc_profile", "mp"} & rendered_image.info.keys()
    return stored_data


@pytest.mark.parametrize("name", VALID_SAMPLES)
def test_every_format_is_read_back_exactly_without_metadata(name):
    assert SECRET not in assert_round_trip(read_crop(VALID_SAMPLES[name][0]))


@pytest.mark.parametrize("profile", [None, build_p3_profile()], ids=["srgb", "p3"])
@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
@pytest.mark.parametrize("file_format", ["JPEG", "WEBP", "HEIF", "PNG"])
def test_stored_data_is_no_larger_than_the_upload(file_format, orientation, profile):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: orientation, ExifTags.Base.Make: SECRET.decode()})
    data = encode_test_image(
        PHOTO, file_format, exif=exif.tobytes(), xmp=SECRET, icc_profile=profile
    )
    stored_data = assert_round_trip(read_crop(data))
    assert len(stored_data) <= len(data)
    assert SECRET not in stored_data


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_grey_and_cmyk_jpegs_are_not_recompressed(mode):
    data = encode_test_image(PHOTO.convert(mode), "JPEG")
    assert len(assert_round_trip(read_crop(data))) <= len(data)


@pytest.mark.parametrize("tile_size", [0, 128])
def test_heic_keeps_only_its_primary_image(tile_size):
    options = {"tile_size": tile_size, "exif": Image.Exif().tobytes() + SECRET}
    multi_image_options = {
        "save_all": True,
        "append_images": [PHOTO.rotate(180)],
        "thumbnails": [64],
    }
    data = encode_test_image(PHOTO, "HEIF", **options, **multi_image_options)
    assert (b"grid" in data) == bool(tile_size)
    stored_data = assert_round_trip(read_crop(data))
    assert len(stored_data) <= len(encode_test_image(PHOTO, "HEIF", **options)) + 100
    assert SECRET not in stored_data


def test_heic_pixels_outside_the_clean_aperture_are_not_stored():
    data = bytearray(encode_test_image(PHOTO, "HEIF"))
    struct.pack_into(">II", data, data.index(b"clap") + 4, 101, 1)
    crop = read_crop(bytes(data))
    assert crop.pixels.size == (101, 323)
    assert Image.open(io.BytesIO(assert_round_trip(crop))).format == "PNG"


@pytest.mark.parametrize("file_format", ["JPEG", "WEBP", "HEIF", "PNG"])
def test_pixels_outside_the_box_are_not_stored(file_format):
    stored_data = assert_round_trip(read_crop(encode_sample(file_format), box=Box(0, 0, 64, 127)))
    assert Image.open(io.BytesIO(stored_data), formats=["PNG"]).size == (64, 127)


@pytest.mark.parametrize("file_format", ["WEBP", "HEIF", "PNG"])
def test_pixels_hidden_by_transparency_are_not_stored(file_format):
    image = COLOUR_IMAGE.copy()
    image.putalpha(0)
    stored_data = assert_round_trip(read_crop(encode_sample(file_format, image, exact=True)))
    assert np.asarray(Image.open(io.BytesIO(stored_data))).min() == 255


@settings(max_examples=300)
@given(
    st.sampled_from(list(VALID_SAMPLES)), st.dictionaries(st.integers(0, 700), st.integers(0, 255))
)
def test_corrupt_file_is_rejected_or_stored_as_decoded(name, byte_overrides):
    data = bytearray(VALID_SAMPLES[name][0])
    for offset, value in byte_overrides.items():
        data[offset % len(data)] = value
    strip_heif(bytes(data), size=COLOUR_IMAGE.size)
    crop = None
    with suppress(RequestError):
        crop = read_crop(bytes(data), max_pixels=100_000)
    if crop:
        assert_round_trip(crop)
