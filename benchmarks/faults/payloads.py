"""Builds decompression bombs: small files that take excessive memory or time to decode."""

import bz2
import io
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from app.settings import MEGABYTE
from tests.app.images.samples import build_png_with_size, encode_sample
from tests.support.api_calls import encode_test_image

_SIDE_PIXELS = 16_000  # Four times the pixel limit, and representable in every format's header.
_GIGABYTE = 1 << 30


def _patch_bytes(data: bytes, marker: bytes, offset: int, replacement: bytes) -> bytes:
    index = data.index(marker) + offset
    return data[:index] + replacement + data[index + len(replacement) :]


def _deflate_zeros(megabytes: int) -> bytes:
    """Return a raw deflate stream of zeros, by repeating one fully flushed megabyte."""
    compressor = zlib.compressobj(9, wbits=-15)
    block = compressor.compress(bytes(MEGABYTE)) + compressor.flush(zlib.Z_FULL_FLUSH)
    return block * megabytes + compressor.flush()


def _build_tiff(tags: dict[int, int], length_tag: int, pixel_count: int) -> bytes:
    """Return a TIFF with `pixel_count` deflated black pixels, starting at byte 8."""
    megabytes = math.ceil(pixel_count / MEGABYTE)
    adler32 = struct.pack(">HH", megabytes * MEGABYTE % 65_521, 1)
    data = b"\x78\xda" + _deflate_zeros(megabytes) + adler32
    tags = tags | {258: 8, 259: 8, 262: 1, length_tag: len(data)}
    table = b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
    file_header = struct.pack("<2sHI", b"II", 42, 8 + len(data))
    return file_header + data + struct.pack("<H", len(tags)) + table + bytes(4)


def build_tiled_tiff(tile_size: int) -> bytes:
    """Return a 64 x 128 TIFF that is stored in one tile of `tile_size` x `tile_size`."""
    return _build_tiff(
        {256: 64, 257: 128, 322: tile_size, 323: tile_size, 324: 8}, 325, tile_size * tile_size
    )


def _build_multi_scan_jpeg(scan_count: int) -> bytes:
    """Return a progressive JPEG within the pixel limit, with `scan_count` extra full scans."""
    jpeg: bytes = encode_test_image(Image.new("L", (4000, 4000)), "JPEG", progressive=True)
    return jpeg[:-2] + jpeg[jpeg.rindex(b"\xff\xda") : -2] * scan_count + jpeg[-2:]


def build_pixel_bombs() -> dict[str, bytes]:
    lossless_size = struct.pack("<I", (_SIDE_PIXELS - 1) | (_SIDE_PIXELS - 1) << 14)
    canvas_size = 2 * (_SIDE_PIXELS - 1).to_bytes(3, "little")
    animated_webp = encode_sample(
        "WEBP", save_all=True, append_images=[Image.new("RGB", (64, 128))]
    )
    return {
        "JPEG": _patch_bytes(
            encode_sample("JPEG"), b"\xff\xc0", 5, struct.pack(">HH", _SIDE_PIXELS, _SIDE_PIXELS)
        ),
        "JPEG of 5,000 scans": _build_multi_scan_jpeg(5000),
        "PNG": build_png_with_size(_SIDE_PIXELS, _SIDE_PIXELS),
        "PNG of one row": build_png_with_size(60_000_000, 1),
        "BMP": _patch_bytes(
            encode_sample("BMP"), b"BM", 18, struct.pack("<ii", _SIDE_PIXELS, _SIDE_PIXELS)
        ),
        "WebP": _patch_bytes(encode_sample("WEBP"), b"VP8L", 9, lossless_size),
        "WebP, lossy": _patch_bytes(
            encode_sample("WEBP", lossless=False),
            b"\x9d\x01\x2a",
            3,
            struct.pack("<HH", _SIDE_PIXELS, _SIDE_PIXELS),
        ),
        "WebP, animated": _patch_bytes(animated_webp, b"VP8X", 12, canvas_size),
        "TIFF": _build_tiff(
            {256: _SIDE_PIXELS, 257: _SIDE_PIXELS, 273: 8}, 279, _SIDE_PIXELS * _SIDE_PIXELS
        ),
        "TIFF of one huge tile": build_tiled_tiff(32_768),
        "HEIC": _patch_bytes(
            encode_sample("HEIF"), b"ispe", 8, struct.pack(">II", _SIDE_PIXELS, _SIDE_PIXELS)
        ),
    }


def build_array_bomb() -> bytes:
    """Return a .npy file whose header declares 8 TB of data."""
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 2048)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def build_json_bomb(field: str) -> bytes:
    """Return JSON with 2,000,000 items in `field`, which take hundreds of MB when parsed."""
    return b'{"model": "gog", "%b": [%b{}]}' % (field.encode(), b"{}," * 2_000_000)


def _build_archive(data: bytes, method: int, declared_size: int, name_count: int = 1) -> bytes:
    """Return a zip whose central directory lists one compressed member `name_count` times."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("0.jpg", data)
        member = archive.filelist[0]
        member.compress_type, member.file_size = method, declared_size
        archive.filelist *= name_count
    return file.getvalue()


def generate_zip_bombs() -> Iterator[tuple[str, bytes]]:
    deflate_method, deflated_gigabyte = zipfile.ZIP_DEFLATED, _deflate_zeros(1024)
    plain_bomb = _build_archive(deflated_gigabyte, deflate_method, _GIGABYTE)
    yield "a gigabyte of zeros", plain_bomb
    yield (
        "a gigabyte that claims to be a kilobyte",
        _build_archive(deflated_gigabyte, deflate_method, 1024),
    )
    yield (
        "10,000 names for one member",
        _build_archive(_deflate_zeros(30), deflate_method, 30 << 20, 10_000),
    )
    # bzip2 streams can be concatenated.
    yield "bzip2", _build_archive(bz2.compress(bytes(16 << 20)) * 64, zipfile.ZIP_BZIP2, 1024)
    yield (
        "a bomb within an archive",
        _build_archive(plain_bomb, zipfile.ZIP_STORED, len(plain_bomb)),
    )
