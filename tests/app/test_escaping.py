import csv
import io
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from app.escaping import escape_formula, iterate_csv_chunks


@given(st.lists(st.none() | st.text("=+-@;'\"| \t\r\na", max_size=4), max_size=4))
def test_column_escaping_equals_cell_escaping(names):
    records = [SimpleNamespace(id=-index, name=name) for index, name in enumerate(names)]
    text = "".join(iterate_csv_chunks(["id", "name"], records))
    expected = [[str(record.id), escape_formula(record.name or "")] for record in records]
    assert list(csv.reader(io.StringIO(text, newline=""))) == [["id", "name"], *expected]
