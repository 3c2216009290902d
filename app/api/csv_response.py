"""The response of a route that returns CSV."""

import codecs
from collections.abc import Iterable
from typing import Any

from fastapi.responses import StreamingResponse

CSV_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}


def build_csv_response(name: str, text_chunks: Iterable[str]) -> StreamingResponse:
    """Stream CSV text, with a byte order mark for Excel and lone surrogates replaced."""
    chunks = codecs.iterencode(text_chunks, "utf-8-sig", "replace")
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(chunks, media_type="text/csv", headers=headers)
