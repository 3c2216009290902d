"""Tests the less common image formats, and JPEG files that lack their end marker."""

import struct

import numpy as np
import pytest
from PIL import ExifTags, Image

from app.errors import InvalidError, TooLargeError
from app.images.crop import read_crop, read_upright_size
from app.images.storage import encode_for_storage
from tests.app.images import profiles
from tests.app.images.samples import COLOUR_IMAGE, VALID_SAMPLES, compute_mean_error
from tests.support.api_calls import encode_test_image

JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("file_format", ["AVIF", "GIF", "JPEG2000", "PPM", "QOI", "PCX", "TGA"])
def test_a_still_format_is_read_and_stored_without_further_loss(file_format):
    options = {"quality": 100, "subsampling": "4:4:4"} if file_format == "AVIF" else {}
    data = encode_test_image(COLOUR_IMAGE, file_format, **options)
    crop = read_crop(data)
    assert compute_mean_error(crop.pixels, COLOUR_IMAGE) <= (
        3 if file_format in ("AVIF", "GIF") else 0
    )
    assert compute_mean_error(read_crop(encode_for_storage(crop)[1]).pixels, crop.pixels) == 0
    with pytest.raises(InvalidError):
        read_crop(data[: len(data) // 2])
    with pytest.raises(TooLargeError):
        read_crop(data, max_pixels=64 * 128 - 1)


def test_an_avif_is_rotated_upright_and_converted_to_srgb():
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    stored_image = profiles.convert_from_srgb(COLOUR_IMAGE, profiles.TO_P3).transpose(
        Image.Transpose.ROTATE_90
    )
    data = encode_test_image(stored_image, "AVIF", quality=100, subsampling="4:4:4", exif=exif)
    data = data.replace(b"nclx\0\x01", b"nclx\0\x0c")  # The primaries of Display P3.
    assert compute_mean_error(read_crop(data).pixels, COLOUR_IMAGE) < 1.5
    assert read_upright_size(data, None) == COLOUR_IMAGE.size


@pytest.mark.parametrize("name", VALID_SAMPLES)
def test_the_size_from_the_header_is_the_decoded_size(name):
    data, expected, _ = VALID_SAMPLES[name]
    assert read_upright_size(data, None) == expected.size


def test_pixel_limit_is_enforced_despite_a_small_declared_size():
    avif = encode_test_image(Image.new("L", (2100, 2100)), "AVIF", speed=10)
    gif = bytearray(encode_test_image(Image.new("P", (8, 8)), "GIF", disposal=2))
    offset = gif.index(b",\0\0\0\0\x08\0\x08\0") + 5
    gif[offset : offset + 4] = struct.pack("<HH", 9000, 9000)
    for data in (
        avif.replace(struct.pack(">II", 2100, 2100), struct.pack(">II", 64, 128)),
        bytes(gif),
        encode_test_image(COLOUR_IMAGE, "JPEG2000", codeblock_size=(4, 4)),
        b"qoif" + struct.pack(">IIBB", 2000, 2000, 3, 0),
    ):
        with pytest.raises(TooLargeError):
            read_crop(data, max_pixels=10**7)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_a_jpeg_is_accepted_exactly_if_no_pixel_is_missing(options):
    data = encode_test_image(COLOUR_IMAGE.resize((32, 48)), "JPEG", **options)
    expected = np.asarray(read_crop(data).pixels)
    accepted_lengths = []
    for length in range(data.index(b"\xff\xda"), len(data)):
        try:
            crop = read_crop(data[:length])
        except InvalidError:
            continue
        accepted_lengths.append(length)
        assert (np.asarray(read_crop(encode_for_storage(crop)[1]).pixels) == expected).all()
    assert accepted_lengths[-2:] == [len(data) - 2, len(data) - 1]
