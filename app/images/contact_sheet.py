"""Renders crops as a grid of captioned tiles."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont, ImageOps

_TILE_SIZE = 112, 224
_GAP = 8
_MAX_COLUMNS = 11
_CAPTION_LINE_COUNT = 3
_LINE_HEIGHT = 17


def render_contact_sheet(tiles: Sequence[tuple[Image.Image, Sequence[str]]]) -> Image.Image:
    font, (width, height) = ImageFont.load_default(13), _TILE_SIZE
    cell = width + _GAP, height + _CAPTION_LINE_COUNT * _LINE_HEIGHT + 2 * _GAP
    column_count, row_count = min(len(tiles), _MAX_COLUMNS), -(-len(tiles) // _MAX_COLUMNS)
    sheet = Image.new("RGB", (column_count * cell[0] + _GAP, row_count * cell[1] + _GAP), "white")
    for index, (crop, caption) in enumerate(tiles):
        tile = Image.new("RGB", (width, cell[1]), "white")  # The tile clips a long caption.
        tile.paste(ImageOps.pad(crop, _TILE_SIZE, color="gainsboro"))
        for line, text in enumerate(caption):
            ImageDraw.Draw(tile).text((0, height + 4 + line * _LINE_HEIGHT), text, "black", font)
        row, column = divmod(index, _MAX_COLUMNS)
        sheet.paste(tile, (_GAP + column * cell[0], _GAP + row * cell[1]))
    return sheet
