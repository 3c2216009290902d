"""Encodes arrays as PNG, since Pillow is not a dependency."""

import struct
import zlib
from typing import Any

_COLOUR_TYPES = {1: 0, 3: 2}  # By channel count.


def _build_chunk(name: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def encode_png(pixels: Any) -> bytes:
    """Encode a uint8 NumPy array of shape (height, width, 1 or 3), in RGB order."""
    height, width, channel_count = pixels.shape
    differences = pixels.copy()
    differences[1:] -= pixels[:-1]  # Filter type 2, the difference from the row above.
    scanlines = b"".join(b"\2" + row.tobytes() for row in differences)
    header = struct.pack(">IIBBBBB", width, height, 8, _COLOUR_TYPES[channel_count], 0, 0, 0)
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(scanlines, 1)), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(_build_chunk(*chunk) for chunk in chunks)
