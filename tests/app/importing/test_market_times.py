from datetime import UTC, datetime

import pytest

from app.errors import InvalidError

START = datetime(2026, 3, 2, 9, tzinfo=UTC)


def test_each_directory_gets_the_times_of_the_whole_dataset(list_entries, tmp_path):
    for name in (
        "bounding_box_test/-1_c1s1_000250_01.jpg",
        "query/0001_c1s1_000025_00.jpg",
        "query/0001_c1s2_000050_00.jpg",
        "query/0001_c2s2_000050_00.jpg.jpg",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)

    def read_seconds(source, **options):
        entries = list_entries(source, start=START.isoformat(), **options)
        return [(entry.fields["captured_at"] - START).total_seconds() for entry in entries]

    assert read_seconds(tmp_path / "query") == [1, 12, 2]
    assert read_seconds(tmp_path, fps=5) == [50, 5, 60, 10]
    assert "captured_at" not in list_entries(tmp_path)[0].fields


def test_start_is_rejected_for_names_without_frames(list_entries, tmp_path):
    (tmp_path / "0001_c1_a.jpg").write_text("a")
    with pytest.raises(InvalidError, match="--start does not apply"):
        list_entries(tmp_path, start=START.isoformat())
