"""Rewrites a HEIC file with only its primary image, without recompressing it (ISO/IEC 23008-12)."""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass

_DECODING_PROPERTIES = {b"hvcC", b"ispe", b"colr", b"pixi", b"irot", b"imir", b"clap"}
# Encoders pad to a block boundary and crop with `clap`. A larger crop could hide image content.
_MAX_PADDING = 7


class _Reader(io.BytesIO):
    def read_exactly(self, size: int) -> bytes:
        if len(data := self.read(size)) != size:
            raise ValueError(f"expected {size} bytes, found {len(data)}")
        return data

    def read_integer(self, size: int) -> int:
        return int.from_bytes(self.read_exactly(size))

    def read_version_and_flags(self) -> tuple[int, int]:
        return self.read_integer(1), self.read_integer(3)


@dataclass(frozen=True)
class Item:
    """A HEIF item. `properties` contains (box type, payload, is essential) tuples."""

    item_type: bytes
    properties: list[tuple[bytes, bytes, bool]]
    data: bytes


def iterate_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and payload of each box."""
    reader = _Reader(data)
    while (start := reader.tell()) + 8 <= len(data):
        size, box_type = reader.read_integer(4), reader.read_exactly(4)
        size = reader.read_integer(8) if size == 1 else size or len(data) - start
        yield box_type, reader.read_exactly(start + size - reader.tell())


def _parse_tile_ids(iref: bytes, primary_id: int) -> list[int]:
    id_size = 4 if iref[0] else 2
    for box_type, payload in iterate_boxes(iref[4:]):
        reader = _Reader(payload)
        if box_type == b"dimg" and reader.read_integer(id_size) == primary_id:
            return [reader.read_integer(id_size) for _ in range(reader.read_integer(2))]
    return []


def _parse_item_types(iinf: bytes) -> dict[int, bytes]:
    item_types = {}
    for _, payload in iterate_boxes(iinf[8 if iinf[0] else 6 :]):
        layout = ">4xI2x4s" if payload[0] == 3 else ">4xH2x4s"
        item_id, item_type = struct.unpack_from(layout, payload)
        item_types[item_id] = item_type
    return item_types


def _parse_properties(iprp: bytes) -> dict[int, list[tuple[bytes, bytes, bool]]]:
    """Return each item's properties, keeping those in `_DECODING_PROPERTIES`."""
    boxes = dict(iterate_boxes(iprp))
    definitions = [(b"", b""), *iterate_boxes(boxes[b"ipco"])]
    reader = _Reader(boxes[b"ipma"])
    version, flags = reader.read_version_and_flags()
    index_size, essential_bit = (2, 0x8000) if flags & 1 else (1, 0x80)
    properties = {}
    for _ in range(reader.read_integer(4)):
        item_id = reader.read_integer(4 if version else 2)
        entries = [reader.read_integer(index_size) for _ in range(reader.read_integer(1))]
        associations = [
            (*definitions[entry & ~essential_bit], entry >= essential_bit) for entry in entries
        ]
        properties[item_id] = [entry for entry in associations if entry[0] in _DECODING_PROPERTIES]
    return properties


def _parse_extents(iloc: bytes, data: bytes, idat: bytes) -> dict[int, list[memoryview]]:
    reader = _Reader(iloc)
    version, _ = reader.read_version_and_flags()
    offset_size, length_size = divmod(reader.read_integer(1), 16)
    base_size, index_size = divmod(reader.read_integer(1), 16)
    if not length_size:
        raise ValueError("iloc has no extent lengths")
    id_size = 4 if version == 2 else 2
    extents: dict[int, list[memoryview]] = {}
    for _ in range(reader.read_integer(id_size)):
        item_id = reader.read_integer(id_size)
        construction_method = reader.read_integer(2 if version else 0)
        source = memoryview((data, idat)[construction_method])
        reader.read_exactly(2)
        base_offset = reader.read_integer(base_size)
        extents[item_id] = []
        for _ in range(reader.read_integer(2)):
            reader.read_exactly(index_size if version else 0)
            start = base_offset + reader.read_integer(offset_size)
            extents[item_id].append(source[start : start + reader.read_integer(length_size)])
    return extents


def parse_items(data: bytes, *, include_auxiliary: bool = False) -> list[Item]:
    """Return the primary item and its tiles, or with `include_auxiliary` every item with data."""
    meta = next((payload for name, payload in iterate_boxes(data) if name == b"meta"), b"")
    boxes = dict(iterate_boxes(meta[4:]))
    primary_id = int.from_bytes(boxes[b"pitm"][4:])
    item_ids = [primary_id, *_parse_tile_ids(boxes.get(b"iref", b"\0"), primary_id)]
    item_types, properties = _parse_item_types(boxes[b"iinf"]), _parse_properties(boxes[b"iprp"])
    extents = _parse_extents(boxes[b"iloc"], data, boxes.get(b"idat", b""))
    if include_auxiliary:
        item_ids = list(extents)
    byte_count = 0
    for item_id in item_ids:
        byte_count += sum(len(extent) or 1 for extent in extents[item_id])
        if byte_count > len(data):
            raise ValueError("the items' extents overlap")
    return [
        Item(item_types[item_id], properties.get(item_id, []), b"".join(extents[item_id]))
        for item_id in item_ids
    ]


def _pack_box(box_type: bytes, *parts: bytes) -> bytes:
    return b"".join([(8 + sum(map(len, parts))).to_bytes(4), box_type, *parts])


def _pack_meta(items: list[Item], data_offset: int) -> bytes:
    """Number `items` from 1. Their data is contiguous in the file from `data_offset`."""
    property_indices: dict[tuple[bytes, bytes], int] = {}
    infos, locations, associations = [], [], []
    for item_id, item in enumerate(items, 1):
        is_hidden = item_id > 1
        info = struct.pack(">B2x?H2x4sx", 2, is_hidden, item_id, item.item_type)
        infos.append(_pack_box(b"infe", info))
        locations.append(struct.pack(">H2xHII", item_id, 1, data_offset, len(item.data)))
        data_offset += len(item.data)
        associations.append(struct.pack(">HB", item_id, len(item.properties)))
        for box_type, payload, is_essential in item.properties:
            index = property_indices.setdefault((box_type, payload), len(property_indices) + 1)
            associations.append(struct.pack(">H", is_essential << 15 | index))
    tile_ids = range(2, len(items) + 1)
    tiles = _pack_box(b"dimg", struct.pack(f">HH{len(tile_ids)}H", 1, len(tile_ids), *tile_ids))
    return _pack_box(
        b"meta",
        bytes(4),
        _pack_box(b"hdlr", struct.pack(">8x4s13x", b"pict")),
        _pack_box(b"pitm", struct.pack(">4xH", 1)),
        _pack_box(b"iloc", struct.pack(">4xBxH", 0x44, len(items)), *locations),
        _pack_box(b"iinf", struct.pack(">4xH", len(items)), *infos),
        _pack_box(b"iref", bytes(4), tiles) if tile_ids else b"",
        _pack_box(
            b"iprp",
            _pack_box(b"ipco", *(_pack_box(*definition) for definition in property_indices)),
            _pack_box(b"ipma", struct.pack(">II", 1, len(items)), *associations),
        ),
    )


def _has_hidden_pixels(primary_item: Item, size: tuple[int, int]) -> bool:
    payloads = {box_type: payload for box_type, payload, _ in primary_item.properties}
    coded_size = struct.unpack(">4xII", payloads[b"ispe"])
    sides = zip(sorted(coded_size), sorted(size), strict=True)
    return any(coded_side - visible_side > _MAX_PADDING for coded_side, visible_side in sides)


def strip_heif(data: bytes, *, size: tuple[int, int]) -> bytes | None:
    """Return the primary image without EXIF, XMP, thumbnails, depth maps or other images.

    Return None unless it is an HEVC image, or a grid of them, that shows no more than `size`.
    """
    try:
        items = parse_items(data)
        coded_items = items[1:] if items[0].item_type == b"grid" else items
        if {item.item_type for item in coded_items} != {b"hvc1"}:
            return None
        if _has_hidden_pixels(items[0], size):
            return None
        ftyp = _pack_box(b"ftyp", b"heic", bytes(4), b"mif1heic")
        meta = _pack_meta(items, len(ftyp) + len(_pack_meta(items, 0)) + 8)
    except ValueError, LookupError, OverflowError, struct.error:
        return None
    return ftyp + meta + _pack_box(b"mdat", *(item.data for item in items))
