"""Parses a JSON body that lists many items, one item at a time.

Parsed at once, JSON can take twenty times its size in memory. So msgspec first only locates the
items, which also lets an invalid item be rejected alone.
"""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
import numpy as np
from fastapi import Request
from multipart import parse_options_header
from pydantic import BaseModel, ValidationError
from starlette.datastructures import Headers

from app.errors import InvalidError, TooLargeError, format_validation_errors
from app.settings import MEGABYTE, Settings

MULTIPART = "multipart/form-data"
# msgspec rejects these anywhere in a document. Each replacement has the same length.
_MASKS = {b"NaN": b"111", b"Infinity": b"11111111", b"\\ud": b"\\u0", b"\\uD": b"\\u0"}


def get_media_type(headers: Headers) -> str:
    return str(parse_options_header(headers.get("content-type", ""))[0])


def get_json_limit(settings: Settings) -> int:
    """Return the maximum bytes of JSON that are parsed at once. An escape can take 6 bytes."""
    return MEGABYTE + 6 * settings.max_metadata_bytes


def is_multipart(request: Request) -> bool:
    """Return True for multipart and False for JSON. Raise `InvalidError` for other media types."""
    media_type = get_media_type(request.headers)
    if media_type not in ("application/json", MULTIPART):
        raise InvalidError(f"send Content-Type: application/json, or {MULTIPART}")
    return media_type == MULTIPART


async def read_body(request: Request) -> bytearray:
    """Read the whole body. `Request.body` would hold two copies of it."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
    return body


def check_unique_fields(text: bytes) -> None:
    """Reject a top-level field that is repeated, since a parser would keep only its last value."""
    try:
        pairs = json.loads(text, object_pairs_hook=tuple)
    except ValueError, RecursionError:
        return  # The model's parser reports the syntax error.
    if isinstance(pairs, tuple):
        for name, count in Counter(name for name, _ in pairs).items():
            if count > 1:
                raise InvalidError(f"{name}: takes one value, and is given {count} times")


def parse_model[Parsed: BaseModel](
    model: type[Parsed], text: bytes | memoryview, settings: Settings
) -> Parsed:
    if len(text) > (max_bytes := get_json_limit(settings)):
        raise TooLargeError(f"its JSON is over the limit of {max_bytes} bytes")
    try:
        return model.model_validate_json(bytes(text))
    except ValidationError as error:
        raise InvalidError(format_validation_errors(error.errors()[:5])) from None


@dataclass(frozen=True)
class SplitBody:
    """A split JSON body. `envelope` has an empty list, and `items` has each item's JSON."""

    envelope: bytes
    items: list[memoryview]

    def parse_envelope[Parsed: BaseModel](self, model: type[Parsed], settings: Settings) -> Parsed:
        if len(self.envelope) <= get_json_limit(settings):
            check_unique_fields(self.envelope)
        return parse_model(model, self.envelope, settings)


@cache
def _get_field_decoder(field_name: str) -> msgspec.json.Decoder[Any]:
    field = field_name, msgspec.Raw, msgspec.Raw()
    return msgspec.json.Decoder(msgspec.defstruct("Envelope", [field]))


def _check_item_count(raw_list: msgspec.Raw, max_items: int, noun: str) -> None:
    """Enforce `max_items` while decoding, since millions of `{}` would exhaust memory."""
    item_count = 0

    class CountedItem(msgspec.Struct):
        def __post_init__(self) -> None:
            nonlocal item_count
            item_count += 1
            if item_count > max_items:
                raise TooLargeError(f"the request is over the limit of {max_items} {noun}")

    msgspec.json.decode(raw_list, type=list[CountedItem])


def _get_address(buffer: Any) -> int:
    return int(np.frombuffer(buffer, np.uint8).ctypes.data)


def _locate_items(
    body: bytes | bytearray, field_name: str, max_items: int, noun: str
) -> list[slice]:
    """Return the span of the list and then of each item, or no span if the field is absent."""
    raw_list = getattr(_get_field_decoder(field_name).decode(body), field_name)
    if not len(raw_list):
        return []
    _check_item_count(raw_list, max_items, noun)
    raw_values = [raw_list, *msgspec.json.decode(raw_list, type=list[msgspec.Raw])]
    body_address = _get_address(body)  # A `Raw` is a view into the decoded buffer.
    return [
        slice(start := _get_address(raw_value) - body_address, start + len(raw_value))
        for raw_value in raw_values
    ]


def split_items(body: bytes | bytearray, field_name: str, max_items: int, noun: str) -> SplitBody:
    """Separate the objects listed under `field_name` from the other fields, unparsed."""
    masked_body = body
    for token, mask in _MASKS.items():
        if token in masked_body:
            masked_body = masked_body.replace(token, mask)
    try:
        spans = _locate_items(masked_body, field_name, max_items, noun)
    except msgspec.ValidationError:
        raise InvalidError(
            f"the body must be an object, with `{field_name}` as one list, of objects"
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidError(f"Invalid JSON: {error}") from None
    if not spans:
        return SplitBody(bytes(body), [])
    view = memoryview(body)
    envelope = b"[]".join([view[: spans[0].start], view[spans[0].stop :]])
    return SplitBody(envelope, [view[span] for span in spans[1:]])


def build_inline_schema(model: type[BaseModel]) -> dict[str, Any]:
    """Return the model's JSON schema with every `$ref` inlined, for `openapi_extra`."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inline_references(node: Any) -> Any:
        if isinstance(node, list):
            return [*map(inline_references, node)]
        if not isinstance(node, dict):
            return node
        definition = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else {}
        return {
            key: inline_references(value)
            for key, value in (definition | node).items()
            if key != "$ref"
        }

    inlined_schema: dict[str, Any] = inline_references(schema)
    return inlined_schema
