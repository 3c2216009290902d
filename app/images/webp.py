"""Strips a WebP's metadata without recompressing it (RFC 9649)."""

import struct

_HEADER_SIZE = 12
_PROFILE_FLAG, _EXIF_FLAG = 0x20, 0x08


def _pack_chunk(name: bytes, payload: bytes) -> bytes:
    return struct.pack("<4sI", name, len(payload)) + payload + bytes(len(payload) % 2)


def _find_bitstream_chunk(data: bytes) -> bytes | None:
    offset = _HEADER_SIZE
    while offset + 8 <= len(data):
        name, length = struct.unpack_from("<4sI", data, offset)
        if name in (b"VP8 ", b"VP8L"):
            return _pack_chunk(name, data[offset + 8 : offset + 8 + length])
        offset += 8 + length + length % 2
    return None


def strip_webp(
    data: bytes, *, size: tuple[int, int], exif: bytes, profile: bytes | None
) -> bytes | None:
    """Return the image of `size` with only `exif` and `profile`, or None for an animation."""
    if not (bitstream := _find_bitstream_chunk(data)):
        return None
    flags = _PROFILE_FLAG * bool(profile) | _EXIF_FLAG * bool(exif)
    canvas = b"".join((side - 1).to_bytes(3, "little") for side in size)
    chunks = [
        _pack_chunk(b"VP8X", struct.pack("<I", flags) + canvas),
        _pack_chunk(b"ICCP", profile) if profile else b"",
        bitstream,
        _pack_chunk(b"EXIF", exif.removeprefix(b"Exif\0\0")) if exif else b"",
    ]
    return _pack_chunk(b"RIFF", b"".join([b"WEBP", *chunks]))
