"""Strips a PNG's metadata without recompressing it."""

import struct
import zlib

_SIGNATURE_SIZE = 8


def _pack_chunk(name: bytes, payload: bytes) -> bytes:
    return len(payload).to_bytes(4) + name + payload + zlib.crc32(name + payload).to_bytes(4)


def strip_png(data: bytes, *, exif: bytes, profile: bytes | None) -> bytes | None:
    """Return the default image, with only `exif` and `profile`, or None if it has no end chunk."""
    chunks, offset = [data[:_SIGNATURE_SIZE]], _SIGNATURE_SIZE
    while offset + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, offset)
        if name == b"IEND":
            return b"".join([*chunks, _pack_chunk(name, b"")])
        if name in (b"IHDR", b"PLTE", b"IDAT"):
            chunks.append(_pack_chunk(name, data[offset + 8 : offset + 8 + length]))
        if name == b"IHDR" and profile:
            chunks.append(_pack_chunk(b"iCCP", b"ICC\0\0" + zlib.compress(profile)))
        if name == b"IHDR" and exif:
            chunks.append(_pack_chunk(b"eXIf", exif.removeprefix(b"Exif\0\0")))
        offset += 12 + length
    return None
