"""Parses a JPEG's segments, and strips its metadata without recompressing it."""

import re
from collections.abc import Iterator
from itertools import islice, product

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_START_OF_SCAN, _END_OF_IMAGE, _COMMENT = 0xDA, 0xD9, 0xFE
_START_OF_FRAME = (0xC0, 0xC1, 0xC2)
_JFIF, _ICC, _ADOBE = 0xE0, 0xE2, 0xEE
_MARKERS_WITHOUT_LENGTH = (0x01, 0xD8)
_MINIMAL_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"


def _iterate_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield (marker, start, end) for the first image's segments. A scan includes its data."""
    offset = 2
    while match := _MARKER.search(data, offset):
        start, marker = match.start(), data[match.start() + 1]
        if marker == _END_OF_IMAGE:
            yield marker, start, start + 2
            return
        offset = start + 2
        if marker not in _MARKERS_WITHOUT_LENGTH:
            offset += int.from_bytes(data[offset : offset + 2])
        if marker == _START_OF_SCAN:
            next_match = _MARKER.search(data, offset)
            offset = next_match.start() if next_match else len(data)
        yield marker, start, offset


def has_more_scans(data: bytes, max_scans: int) -> bool:
    if data.count(b"\xff\xda") <= max_scans:  # A fast upper bound.
        return False
    scans = (marker for marker, _, _ in _iterate_segments(data) if marker == _START_OF_SCAN)
    return any(islice(scans, max_scans, None))


def _has_every_scan(data: bytes) -> bool:
    """Return True if the scans code each coefficient of each component at full precision."""
    missing_coefficients: set[tuple[int, int]] = set()
    for marker, start, end in _iterate_segments(data):
        if marker in _START_OF_FRAME:
            missing_coefficients = set(product(data[start + 10 : end : 3], range(64)))
        elif marker == _START_OF_SCAN:
            offset = start + 5 + 2 * data[start + 4]
            first_index, last_index, approximation = data[offset : offset + 3]
            if not approximation & 15:
                missing_coefficients -= set(
                    product(data[start + 5 : offset : 2], range(first_index, last_index + 1))
                )
    return not missing_coefficients


def list_completions(data: bytes) -> list[bytes]:
    """Return completions of a JPEG that lacks only its end marker, or [] if a scan is missing.

    They decode to the same pixels only if the decoder needs nothing past the end of `data`.
    """
    if any(marker == _END_OF_IMAGE for marker, _, _ in _iterate_segments(data)):
        return []
    if data.endswith(bytes(8)):  # Padding of an interrupted write would decode as pixels.
        data = data.rstrip(b"\0")
    data = data.removesuffix(b"\xff")
    if not _has_every_scan(data):
        return []
    restart_markers = [bytes([0xFF, marker]) for marker in range(0xD0, 0xD8)]
    return [
        (filler * 16).join([data, *restart_markers, b"\xff\xd9"]) for filler in (b"\x00", b"\xaa")
    ]


def strip_jpeg(data: bytes, *, exif: bytes = b"", keep_profile: bool = False) -> bytes | None:
    """Return the first image, with `exif` as its only metadata, or None if it has no end marker."""
    segments = [data[:2]]
    if exif:
        segments.append(b"\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif)
    for marker, start, end in _iterate_segments(data):
        if marker == _END_OF_IMAGE:
            return b"".join([*segments, data[start:end]])
        is_metadata = 0xE0 <= marker <= 0xEF or marker == _COMMENT
        is_profile = marker == _ICC and data.startswith(b"ICC_PROFILE\x00", start + 4)
        # The JFIF and Adobe segments specify the colour space of the samples.
        if marker == _JFIF and data.startswith(b"JFIF\x00", start + 4):
            segments.append(_MINIMAL_JFIF)
        elif marker == _ADOBE and data.startswith(b"Adobe", start + 4):
            segments.append(b"\xff\xee\x00\x0e" + data[start + 4 : start + 16])
        elif not is_metadata or (is_profile and keep_profile):
            segments.append(data[start:end])
    return None
