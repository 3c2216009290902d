"""Tests the redaction of credentials and values from the log."""

from contextlib import suppress

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from app.observability.log_redaction import format_traceback, redact_secrets, summarize_error
from tests.support.stores import open_database

passwords = st.text(st.characters(min_codepoint=33, max_codepoint=126))


@given(st.sampled_from(["postgresql+psycopg://reid", "redis://", "s3://key"]), passwords)
def test_url_passwords_are_redacted(url_prefix, password):
    assert (
        redact_secrets(f"at {url_prefix}:{password}@host/0 now")
        == f"at {url_prefix}:***@host/0 now"
    )


def test_only_url_queries_are_redacted():
    assert redact_secrets("s3://bucket/a?secret=x failed") == "s3://bucket/a?*** failed"
    non_sensitive_text = "Serving at http://[::1]:80, with data in /home/a@b?"
    assert redact_secrets(non_sensitive_text) == non_sensitive_text


@given(st.text(), st.sampled_from([int, {}.__getitem__, TypeAdapter(int).validate_python]))
def test_traceback_has_causes_and_frames_but_no_values(text, parse_value):
    name = text + "Ada"
    with suppress(RuntimeError):
        try:
            parse_value(name)
        except Exception as cause:
            error = RuntimeError("it failed")
            raise error from cause
    traceback_text = format_traceback(error)
    assert "parse_value(name)" in traceback_text
    assert traceback_text.endswith("RuntimeError: it failed")
    assert "Ada" not in traceback_text


def test_database_error_values_are_redacted(store):
    with open_database(store) as database, database.read() as connection:
        connection.execute(sa.text("CREATE TABLE people (name TEXT UNIQUE)"))
        insert_statement, row = sa.text("INSERT INTO people VALUES (:name)"), {"name": "Ada"}
        with pytest.raises(sa.exc.IntegrityError) as exception_info:
            connection.execute(insert_statement, [row, row])
    assert "Ada" not in format_traceback(exception_info.value)
    assert "unique" in summarize_error(exception_info.value.orig).lower()
