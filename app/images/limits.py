"""Rejects, from its headers, a file that would take excessive memory or time to decode."""

import io
import struct
from contextvars import ContextVar

from PIL import Image, TiffImagePlugin

from app.errors import TooLargeError
from app.images.avif import count_coded_pixels
from app.images.jpeg import has_more_scans
from app.images.jpeg2000 import check_coding_parameters

_MAX_SIDE = 65_535
# Each progressive scan is a pass over the whole image. Encoders write about ten.
_MAX_SCANS = 100
_MIN_TILE_PIXEL_LIMIT = 2048 * 2048

# Pillow decodes these in Python, at about a second for each megapixel.
_SLOW_CODECS, _MAX_SLOW_PIXELS = {"qoi", "ppm", "ppm_plain"}, 2**20

_opening_limit: ContextVar[int | None] = ContextVar("opening_limit", default=None)


def _check_size(width: int, height: int, max_pixels: int | None) -> None:
    if max_pixels and width * height > max_pixels:
        raise TooLargeError(f"{width} x {height} is over the limit of {max_pixels} pixels")
    if max(width, height) > _MAX_SIDE:
        raise TooLargeError(f"{width} x {height} is over the limit of {_MAX_SIDE} a side")


def _check_opening_size(size: tuple[int, int], **_: bool) -> None:
    if max_pixels := _opening_limit.get():
        _check_size(*size, max_pixels)


# `max_pixels` replaces Pillow's global limit. Opening a GIF checks it before allocating a frame.
Image.MAX_IMAGE_PIXELS = None
Image._decompression_bomb_check = _check_opening_size


def _check_coded_pixels(pixel_count: int, image: Image.Image) -> None:
    """Raise `TooLargeError` if the tiles' `pixel_count` far exceeds the size of `image`."""
    if pixel_count > (limit := max(4 * image.width * image.height, _MIN_TILE_PIXEL_LIMIT)):
        raise TooLargeError(f"its tiles are over the limit of {limit} pixels for its size")


def _read_webp_size(header: bytes) -> tuple[int, int]:
    """Return the canvas size from the first chunk (RFC 9649)."""
    if header[12:16] == b"VP8X":
        return int.from_bytes(header[24:27], "little") + 1, int.from_bytes(
            header[27:30], "little"
        ) + 1
    if header[12:16] == b"VP8L":
        bits = int.from_bytes(header[21:25], "little")
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack("<HH", header[26:30])
    return width & 0x3FFF, height & 0x3FFF


def open_within_limits(
    data: bytes, formats: tuple[str, ...], max_pixels: int | None
) -> Image.Image:
    """Open `data` and check its size against `max_pixels`, without decoding any pixels."""
    if data.startswith(b"WEBPVP8", 8):  # Opening a WebP allocates its canvas.
        _check_size(*_read_webp_size(data[:30]), max_pixels)
    with _opening_limit.set(max_pixels):
        image = Image.open(io.BytesIO(data), formats=formats)
    _check_size(*image.size, max_pixels)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        tags = (TiffImagePlugin.TILEWIDTH, TiffImagePlugin.TILELENGTH)
        width, height = (int(image.tag_v2.get(tag, 0)) for tag in tags)
        _check_coded_pixels(width * height, image)
    if image.format == "AVIF":
        _check_coded_pixels(count_coded_pixels(data), image)
    if image.format == "JPEG2000":
        check_coding_parameters(data, image.size)
    if any(tile.codec_name in _SLOW_CODECS for tile in image.tile):
        _check_size(*image.size, _MAX_SLOW_PIXELS)
    if image.format in ("JPEG", "MPO") and has_more_scans(data, _MAX_SCANS):
        raise TooLargeError(f"it is over the limit of {_MAX_SCANS} progressive scans")
    return image
