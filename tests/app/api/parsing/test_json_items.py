"""Tests splitting a JSON body into its items."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.api.parsing.json_items import split_items
from app.errors import InvalidError, TooLargeError

fragments = st.sampled_from([*'"\\[]{},é\n', "NaN", "Infinity", "ud", "[{}]", "😀"])
texts = st.lists(fragments, max_size=6).map("".join)
json_values = st.recursive(
    st.none() | st.integers() | st.floats() | texts,
    lambda child_strategy: (
        st.lists(child_strategy, max_size=3) | st.dictionaries(texts, child_strategy, max_size=3)
    ),
    max_leaves=5,
)


@given(texts, st.lists(st.dictionaries(texts, json_values, max_size=3), max_size=4), st.booleans())
def test_the_items_and_the_envelope_keep_their_bytes(text, items, ensure_ascii):
    def encode_json(value):
        return json.dumps(value, ensure_ascii=ensure_ascii).encode()

    body = bytearray(encode_json({"model": text, "items": items, "gallery": text}))
    parts = split_items(body, "items", 4, "vectors")
    assert [bytes(item) for item in parts.items] == [encode_json(item) for item in items]
    assert parts.envelope == encode_json({"model": text, "items": [], "gallery": text})


def test_an_item_with_invalid_text_does_not_fail_the_others():
    items = [b'{"camera": "\\ud800"}', b'{"camera": "\xff"}', b'{"vector": [1e999]}', b"{}"]
    parts = split_items(b'{"items": [%b]}' % b",".join(items), "items", 4, "vectors")
    assert [bytes(item) for item in parts.items] == items


@pytest.mark.parametrize(
    ("prefix", "repeated_bytes", "suffix", "error_type"),
    [
        (b'{"items": [', b"{},", b"{}]}", TooLargeError),
        (b'{"items": [', b"0,", b"0]}", InvalidError),
        (b'{"items": [{"a": ', b"[", b"", InvalidError),
        (b"", b"[", b"", InvalidError),
    ],
)
def test_oversized_body_is_rejected_in_constant_memory(prefix, repeated_bytes, suffix, error_type):
    body = prefix + repeated_bytes * 3_000_000 + suffix
    tracemalloc.start()
    try:
        with pytest.raises(error_type):
            split_items(body, "items", 1000, "vectors")
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
