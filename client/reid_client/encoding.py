"""Encodes values for queries, forms and JSON bodies."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from pydantic_core import to_json


def _convert_array(value: Any) -> Any:
    """Convert a NumPy or PyTorch array or scalar to lists and numbers. Return others unchanged."""
    return value.tolist() if hasattr(value, "tolist") else value


def to_json_bytes(value: object) -> bytes:
    return to_json(value, fallback=_convert_array)


def to_text(value: object) -> str:
    value = _convert_array(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, dict):
        return json.dumps(value, default=lambda item: json.loads(to_json_bytes(item)))
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(to_text, value))
    return "" if value is None else str(value)


def build_json_body(value: object) -> dict[str, Any]:
    """Return the httpx arguments that send `value` as JSON."""
    return {"content": to_json_bytes(value), "headers": {"content-type": "application/json"}}


def build_query(query: dict[str, Any]) -> dict[str, str | list[str]]:
    """Return the httpx `params` for `query`. A collection repeats its name, and None is omitted."""
    return {
        name: list(map(to_text, value)) if isinstance(value, list | tuple | set) else to_text(value)
        for name, value in query.items()
        if value is not None
    }
