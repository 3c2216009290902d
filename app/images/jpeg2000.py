"""Checks a JPEG 2000 file's coding parameters, which decide the decoder's memory (ITU-T T.800)."""

import re
import struct
from math import ceil

from app.errors import TooLargeError

_IMAGE_AND_TILE_SIZE = re.compile(rb"\xff\x4f\xff\x51.{4}(.{32})", re.DOTALL)
# COD and COC segments, up to their flag for precincts. They can also be in each tile's header.
_CODING_STYLE = re.compile(
    rb"\xff\x52\x00[\x0c-\x2d](?P<style>[\x00-\x07])[\x00-\x04](?P<layers>..)[\x00\x01]"
    rb"|\xff\x53\x00[\x09-\x2a][\x00-\x03](?P<component_style>[\x00\x01])",
    re.DOTALL,
)
_MAX_TILES, _MAX_LAYERS = 4096, 100
_MIN_BLOCK_EXPONENT = 8  # Of a code block's or a precinct's area, which is then 16 x 16.


def check_coding_parameters(data: bytes, size: tuple[int, int]) -> None:
    """Raise `TooLargeError` if the image of `size` is split into very many tiles or blocks."""
    for match in _IMAGE_AND_TILE_SIZE.finditer(data):
        right, bottom, left, top, tile_width, tile_height, _, _ = struct.unpack(">8I", match[1])
        if (right - left, bottom - top) != size:
            raise TooLargeError(
                f"its codestream is not of its declared size, {size[0]} x {size[1]}"
            )
        if ceil(right / tile_width) * ceil(bottom / tile_height) > _MAX_TILES:
            raise TooLargeError(f"it is over the limit of {_MAX_TILES} tiles")
    for match in _CODING_STYLE.finditer(data):
        level_count, block_width, block_height = data[match.end() : match.end() + 3]
        exponents = [block_width + block_height + 4]
        if (match["style"] or match["component_style"])[0] & 1:
            precincts = data[match.end() + 5 : match.end() + 6 + level_count]
            # Each lower resolution has a quarter of the area, so its precincts may too.
            exponents += [
                sum(divmod(precinct, 16)) + 2 * (level_count - level)
                for level, precinct in enumerate(precincts)
            ]
        if min(exponents) < _MIN_BLOCK_EXPONENT:
            raise TooLargeError("its code blocks or precincts are under the limit of 256 pixels")
        if int.from_bytes(match["layers"] or b"") > _MAX_LAYERS:
            raise TooLargeError(f"it is over the limit of {_MAX_LAYERS} quality layers")
