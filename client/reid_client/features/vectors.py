"""Precomputed vectors."""

from __future__ import annotations

import io
from collections.abc import Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any, Literal

from reid_client.base import BaseClient
from reid_client.encoding import build_json_body, to_json_bytes
from reid_client.files import Fields
from reid_client.operations import operation
from reid_client.responses import StoredVectors

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def build_vector_body(
    vectors: ArrayLike, labels: Sequence[Fields], **fields: str
) -> dict[str, Any]:
    """Return the httpx arguments that upload `vectors`. Only an array needs NumPy."""
    if isinstance(vectors, list | tuple):
        rows = [vectors] if vectors and isinstance(vectors[0], Number) else vectors
        if labels and len(labels) != len(rows):
            raise ValueError(f"there are {len(rows)} vectors, but {len(labels)} labels")
        pairs = zip(rows, labels or [Fields()] * len(rows), strict=True)
        return build_json_body(fields | {"items": [{**item, "vector": row} for row, item in pairs]})

    import numpy as np

    np.save(file := io.BytesIO(), np.asarray(vectors, dtype=np.float32))
    data = fields | {"items": to_json_bytes(list(labels)).decode()}
    return {"files": {"files": ("vectors.npy", file.getvalue())}, "data": data}


class VectorMethods(BaseClient):
    @operation
    async def add_model(self, name: str, *, dimension: int) -> None:
        """Register an external model, whose vectors the caller computes and uploads."""
        body = build_json_body({"name": name, "dimension": dimension})
        await self._request("POST", "/models", {"gallery": None}, **body)

    @operation
    async def add_vectors(
        self,
        vectors: ArrayLike,
        labels: Sequence[Fields] = (),
        *,
        model: str,
        to: Literal["gallery", "probes"] = "gallery",
    ) -> StoredVectors:
        """Upload N `vectors`, as an (N, D) array or a list, and optionally N `labels`."""
        role = "probe" if to == "probes" else to
        body = build_vector_body(vectors, labels, model=model, role=role)
        return await self._post_batch(StoredVectors, "/vectors", {}, **body)
