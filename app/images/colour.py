"""Converts any pixel format and colour space to 8-bit sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from app.errors import InvalidError
from app.images.nclx import build_icc_profile

# A profile that changes no sample by more than this many levels is equivalent to sRGB.
SRGB_TOLERANCE = 2

_SRGB = ImageCms.createProfile("sRGB")


def get_profile(image: Image.Image) -> bytes | None:
    """Return the embedded ICC profile, or else the equivalent of the `nclx` code points."""
    if isinstance(profile := image.info.get("icc_profile"), bytes) and profile:
        return profile
    if nclx := image.info.get("nclx_profile"):
        return build_icc_profile(nclx["color_primaries"], nclx["transfer_characteristics"])
    return None


def _is_identity(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    """Test `transform` on every grey level and on a grid over the RGB cube."""
    greys = np.arange(256).repeat(3).reshape(-1, 3)
    grid = 17 * np.indices((16, 16, 16)).reshape(3, -1).T
    samples = Image.fromarray(np.vstack([greys, grid]).astype(np.uint8)[None]).convert(mode)
    difference = np.asarray(transform.apply(samples), int) - np.asarray(samples.convert("RGB"))
    return bool(np.abs(difference).max() <= SRGB_TOLERANCE)


@lru_cache(maxsize=8)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if `profile` is equivalent to sRGB, is invalid, or does not apply to `mode`."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        # LittleCMS's optimized path for grey interpolates too coarsely in the shadows.
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
        transform = ImageCms.buildTransform(source, _SRGB, mode, "RGB", flags=flags)
    except OSError, ImageCms.PyCMSError:
        return None
    return None if _is_identity(transform, mode) else transform


def _reduce_to_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey samples, which Pillow's conversion would clip at 255."""
    samples = np.asarray(image)
    if image.mode == "F" or samples.min() < 0 or samples.max() > 0xFFFF:
        raise InvalidError("its samples have no fixed range; save it with 8 or 16 bits a channel")
    return Image.fromarray((samples >> 8).astype(np.uint8))


def convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Return `image` itself if it needs no conversion. Transparency is composited on white."""
    is_grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
    if image.mode.startswith(("I", "F")):
        image = _reduce_to_8_bits(image)
    elif image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    if profile and is_grey and (transform := _build_transform(profile, "L")):
        return transform.apply(image.convert("L"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _build_transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")
