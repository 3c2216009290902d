"""Precomputed vectors, and the API calls that upload them."""

import io
import json
from contextlib import contextmanager

import numpy as np

from tests.support.api_calls import assert_status

MODEL, DIMENSION = "tracker", 8


@contextmanager
def create_external_gallery(service):
    assert_status(service.client.post("/models", json={"name": MODEL, "dimension": DIMENSION}), 201)
    with service.create_gallery(model=MODEL) as client:
        yield client


def generate_vectors(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, DIMENSION)).astype(np.float32)


def post_vectors_json(client, *items, model=MODEL, **fields):
    """Post `items` as JSON. Each is a dict of labels with a `vector`, or only the vector."""
    items = [item if isinstance(item, dict) else {"vector": item} for item in items]
    body = json.dumps({"model": model, "items": items, **fields}, default=np.ndarray.tolist)
    return post_text(client, body)


def post_text(client, body, path="/vectors"):
    return client.post(path, content=body, headers={"content-type": "application/json"})


def encode_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def post_vectors_file(client, file, items=None, model=MODEL, **fields):
    fields |= {"model": model} | ({"items": json.dumps(items)} if items else {})
    file = file if isinstance(file, bytes) else encode_npy(file)
    return client.post("/vectors", files={"files": ("vectors.npy", file)}, data=fields)
