"""Reads what Pillow does not report of an AVIF file: its coded frame sizes and its colour space."""

import struct
from collections.abc import Iterator

from app.errors import InvalidError
from app.images.heif import iterate_boxes, parse_items

_SEQUENCE_HEADER = 1
_MAX_HEADER_BYTES = 512


class _BitReader:
    def __init__(self, data: bytes) -> None:
        self._value, self._remaining_bits = int.from_bytes(data), 8 * len(data)

    def read_bits(self, count: int) -> int:
        self._remaining_bits -= count
        return self._value >> self._remaining_bits & (1 << count) - 1


def _iterate_sequence_headers(data: bytes) -> Iterator[bytes]:
    """Yield the sequence headers among the open bitstream units of `data` (AV1, section 5.3)."""
    offset = 0
    while offset < len(data):
        header = data[offset]
        offset += 2 if header & 4 else 1
        size = len(data) - offset
        if header & 2:
            size = 0
            for shift in range(0, 56, 7):
                size |= (data[offset] & 0x7F) << shift
                offset += 1
                if data[offset - 1] < 0x80:
                    break
        if header >> 3 & 15 == _SEQUENCE_HEADER:
            yield data[offset : offset + min(size, _MAX_HEADER_BYTES)]
        offset += size


def _count_frame_pixels(sequence_header: bytes) -> int:
    """Return the maximum frame's width times its height (AV1, section 5.5)."""
    read_bits = _BitReader(sequence_header).read_bits
    if read_bits(5) & 1:  # The reduced header of a still picture.
        read_bits(5)
    else:
        if read_bits(1):
            raise InvalidError("it has the timing information of a video; send a still AVIF")
        has_display_delays = read_bits(1)
        for _ in range(read_bits(5) + 1):  # The operating points.
            read_bits(12)
            if read_bits(5) > 7:
                read_bits(1)
            if has_display_delays and read_bits(1):
                read_bits(4)
    width_bits, height_bits = read_bits(4) + 1, read_bits(4) + 1
    return (read_bits(width_bits) + 1) * (read_bits(height_bits) + 1)


def count_coded_pixels(data: bytes) -> int:
    """Return the pixels of all coded frames, which are decoded whatever size is declared."""
    if any(box_type == b"moov" for box_type, _ in iterate_boxes(data)):
        raise InvalidError("it is an AVIF sequence; send a still image")
    return sum(
        _count_frame_pixels(header)
        for item in parse_items(data, include_auxiliary=True)
        if item.item_type == b"av01"
        for header in _iterate_sequence_headers(item.data)
    )


def read_nclx(data: bytes) -> dict[str, int] | None:
    """Return the primary image's `nclx` code points, under the keys that pillow-heif uses."""
    for box_type, payload, _ in parse_items(data)[0].properties:
        if box_type == b"colr" and payload.startswith(b"nclx"):
            primaries, transfer = struct.unpack_from(">4xHH", payload)
            return {"color_primaries": primaries, "transfer_characteristics": transfer}
    return None
