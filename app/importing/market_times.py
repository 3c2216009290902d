"""Derives capture times from the sequence and frame numbers in Market-1501's names."""

from datetime import UTC, timedelta
from pathlib import Path

from app.errors import InvalidError
from app.importing.entries import ImportEntry
from app.importing.options import ImportOptions
from app.importing.timestamps import TimestampParser, get_timezone
from models.datasets.market1501 import FRAME_RATE, compute_frame_numbers, list_dataset_names


def add_market_times(entries: list[ImportEntry], source: Path, options: ImportOptions) -> None:
    """Set `captured_at` of the `entries` with Market's names, counted from `options.start`."""
    assert options.start is not None
    parser = TimestampParser(get_timezone(options.timezone), options.date_order)
    start, frame_rate = (
        parser.parse_timestamp(options.start).astimezone(UTC),
        options.fps or FRAME_RATE,
    )
    names = [entry.name for entry in entries]
    # The dataset's other directories also set the lengths of sequences, so that imports agree.
    frames = compute_frame_numbers([*names, *list_dataset_names(source.absolute())])
    if not frames.keys() & set(names):
        raise InvalidError(
            "--start does not apply to images without boxes, unless their names have "
            "Market-1501's frame numbers, as 0001_c1s1_001051_00.jpg has"
        )
    for entry in entries:
        if entry.name in frames and not entry.error:
            try:
                time = start + timedelta(seconds=frames[entry.name] / frame_rate)
            except OverflowError:
                raise InvalidError(
                    f"--start and --fps put {entry.name} after the year 9999"
                ) from None
            entry.fields["captured_at"] = time
