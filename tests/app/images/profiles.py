"""Wide-gamut test files, computed from published matrices, independently of `app.images`."""

import struct

import numpy as np
from PIL import Image, ImageCms

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# From linear sRGB to linear Display P3, and to linear BT.2020 (ITU-R BT.2087).
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
_P3_COLORANTS = {
    b"rXYZ": (0.51512, 0.24120, -0.00105),
    b"gXYZ": (0.29198, 0.69225, 0.04189),
    b"bXYZ": (0.15710, 0.06657, 0.78407),
}


def replace_tag(profile, name, content):
    entry_offset = profile.index(name, 132)
    content += bytes(-len(content) % 4)
    data = bytearray(profile + content)
    struct.pack_into(">II", data, entry_offset + 4, len(profile), len(content))
    struct.pack_into(">I", data, 0, len(data))
    return bytes(data)


def rename_profile(profile, description):
    text = description.encode("utf-16-be")
    header = struct.pack(">4s4xII4sII", b"mluc", 1, 12, b"enUS", len(text), 28)
    return replace_tag(profile, b"desc", header + text)


def build_p3_profile():
    """Return a Display P3 ICC profile with the description that Samsung phones write."""
    profile = rename_profile(SRGB_PROFILE, "DCI-P3 D65 Gamut with sRGB Transfer")
    for name, xyz in _P3_COLORANTS.items():
        fixed_point = [round(value * 65536) for value in xyz]
        profile = replace_tag(profile, name, struct.pack(">4s4x3i", b"XYZ ", *fixed_point))
    return profile


def build_linear_grey_profile():
    profile = (SRGB_PROFILE[:16] + b"GRAY" + SRGB_PROFILE[20:]).replace(b"rTRC", b"kTRC")
    return replace_tag(profile, b"kTRC", struct.pack(">4s4xI", b"curv", 0))


def encode_srgb(linear_rgb):
    return np.where(
        linear_rgb <= 0.0031308, 12.92 * linear_rgb, 1.055 * linear_rgb ** (1 / 2.4) - 0.055
    )


def encode_pq(linear_rgb):
    scaled_luminance = (linear_rgb * 203 / 10_000) ** 0.1593017578125
    return (
        (0.8359375 + 18.8515625 * scaled_luminance) / (1 + 18.6875 * scaled_luminance)
    ) ** 78.84375


def encode_hlg(linear_rgb):
    scene_linear = (linear_rgb * 203 / 1000) ** (1 / 1.2)
    log_segment = 0.17883277 * np.log(np.maximum(12 * scene_linear, 1) - 0.28466892) + 0.55991073
    return np.where(scene_linear <= 1 / 12, np.sqrt(3 * scene_linear), log_segment)


def convert_from_srgb(image, matrix, encode=encode_srgb):
    encoded_rgb = np.asarray(image) / 255
    linear_rgb = np.where(
        encoded_rgb <= 0.04045, encoded_rgb / 12.92, ((encoded_rgb + 0.055) / 1.055) ** 2.4
    )
    return Image.fromarray(np.round(255 * encode(linear_rgb @ matrix.T)).astype(np.uint8))
