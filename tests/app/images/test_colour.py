"""Tests colour conversion to sRGB."""

import numpy as np
import pytest
from PIL import Image

from app.images.crop import read_crop
from tests.app.images import profiles
from tests.app.images.samples import compute_mean_error, encode_sample

PATCHES = Image.fromarray(
    np.array([[(220, 50, 50), (60, 200, 70)], [(50, 60, 220), (128, 128, 128)]], np.uint8)
).resize((64, 128), Image.Resampling.NEAREST)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_wide_gamut_profile_with_srgb_in_its_name_is_applied(file_format):
    p3_image = profiles.convert_from_srgb(PATCHES, profiles.TO_P3)
    assert compute_mean_error(p3_image, PATCHES) > 8
    data = encode_sample(file_format, p3_image, icc_profile=profiles.build_p3_profile())
    assert compute_mean_error(read_crop(data).pixels, PATCHES) < 1.5


def test_renamed_srgb_profile_needs_no_conversion():
    data = encode_sample(
        "JPEG", icc_profile=profiles.rename_profile(profiles.SRGB_PROFILE, "Monitor")
    )
    assert read_crop(data).encode() == ("image/jpeg", encode_sample("JPEG"))


@pytest.mark.parametrize(
    ("primaries", "transfer", "matrix", "encode"),
    [
        (1, 13, np.eye(3), profiles.encode_srgb),
        (2, 2, np.eye(3), profiles.encode_srgb),
        (1, 8, np.eye(3), lambda linear_rgb: linear_rgb),
        (12, 13, profiles.TO_P3, profiles.encode_srgb),
        (9, 4, profiles.TO_BT2020, lambda linear_rgb: linear_rgb ** (1 / 2.2)),
        (9, 16, profiles.TO_BT2020, profiles.encode_pq),
        (9, 18, profiles.TO_BT2020, profiles.encode_hlg),
    ],
)
def test_heic_nclx_colours_are_converted(primaries, transfer, matrix, encode):
    data = encode_sample(
        "HEIF",
        profiles.convert_from_srgb(PATCHES, matrix, encode),
        quality=-1,
        matrix_coefficients=0,
        color_primaries=primaries,
        transfer_characteristics=transfer,
    )
    assert compute_mean_error(read_crop(data).pixels, PATCHES) < 2


@pytest.mark.parametrize("mode", ["L", "LA", "I;16"])
def test_grey_profile_is_applied(mode):
    levels = np.arange(256).reshape(16, 16)
    image = Image.fromarray(levels.astype(np.uint8)).convert(mode)
    if mode == "I;16":
        image = Image.fromarray((levels * 257).astype(np.uint16))
    data = encode_sample("PNG", image, icc_profile=profiles.build_linear_grey_profile())
    expected = 255 * profiles.encode_srgb(levels / 255)
    assert np.abs(np.asarray(read_crop(data).pixels) - expected[..., None]).max() <= 1
