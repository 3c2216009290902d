"""A tracker's boxes in MOTChallenge's format or a variant of it, with their frames."""

import configparser
import math
import posixpath
import re
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, timedelta
from decimal import Decimal
from functools import cache, partial
from itertools import dropwhile, pairwise, takewhile

from app.errors import InvalidError
from app.importing.annotations import Annotation, FrameReader, compute_run_prefix, locate_people
from app.importing.boxes import BoxColumns, BoxEncoding, count_person_shapes, find_box_columns
from app.importing.classes import (
    ObjectClass,
    find_class_columns,
    find_person_class_column,
    normalise_integer,
    parse_classes,
)
from app.importing.entries import ImportEntry, Listing
from app.importing.file_collections import FileCollection
from app.importing.frame_numbers import find_frame_offset, index_frames, reject_lagging_frames
from app.importing.options import ImportOptions
from app.importing.tables import Row, Table, convert_to_float, is_number, is_numeric_row, read_table
from app.importing.timestamps import TimestampParser, get_timezone
from app.schemas.values import Box
from app.settings import Settings
from reid_client import Fields

SEQUENCE_FILE = "seqinfo.ini"
BOX_FILES = ("gt/gt.txt", "det/det.txt")  # In order of preference.
_CLASS_NAMES_FILE = "labels.txt"  # CVAT writes it beside gt.txt.
_STANDARD_BOX_COLUMNS = {"left": 2, "top": 3, "width": 4, "height": 5}
_FLAG_INDEX, _CLASS_INDEX, _VISIBILITY_INDEX = 6, 7, 8
_UNSIGNED_MINUS_ONE = (2**32 - 1, 2**64 - 1)
_MAX_FRAME_NUMBER = 2**40
_MAX_DUPLICATE_FRACTION = 0.1
_MIN_SHIFT_GAIN = 0.6
_CLASS_NUMBER = re.compile(r"-1|\d{1,3}")
_COLUMNS_HINT = "specify --columns, such as camera,id,frame,left,top,width,height"


@dataclass(frozen=True)
class Sequence:
    """One camera's boxes, in the file `boxes` of `box_files`, and its numbered frames."""

    camera: str | None
    box_files: FileCollection
    boxes: str
    frame_files: FileCollection
    frames: list[str]
    frame_rate: float | None = None


@dataclass(frozen=True)
class SequenceInfo:
    name: str | None = None
    frame_directory: str = "img1"
    frame_rate: float | None = None


def read_sequence_info(files: FileCollection, directory: str, encoding: str) -> SequenceInfo:
    """Read the `seqinfo.ini` of `directory`, or return the defaults if it has none."""
    if (name := posixpath.join(directory, SEQUENCE_FILE)) not in files:
        return SequenceInfo()
    description = configparser.ConfigParser(interpolation=None)
    try:
        description.read_string(files.read_text(name, encoding))
        section = description["Sequence"]
        return SequenceInfo(
            section.get("name"), section.get("imDir", "img1"), section.getfloat("frameRate")
        )
    except (configparser.Error, KeyError, ValueError) as error:
        raise InvalidError(f"{name} cannot be read: {error}") from None


@dataclass(frozen=True)
class _Layout:
    """The column indices of a table.

    Attributes:
        flag: the column in which 0 marks a box to ignore.
        person_number: the class of people, by the convention of the tool that wrote the table.
    """

    box: BoxColumns
    frame: int = 0
    track: int | None = 1
    camera: int | None = None
    classes: tuple[int, ...] = ()
    flag: int | None = None
    person_number: str | None = None

    @property
    def used_indices(self) -> set[int | None]:
        label_indices = self.frame, self.track, self.camera, self.flag
        return {*self.box.indices.values(), *self.classes, *label_indices}


def _reject_shifted_boxes(sample: Table) -> None:
    """Raise if the boxes start one column later, as they do after a camera column."""
    left_index = _STANDARD_BOX_COLUMNS["left"]
    gain = count_person_shapes(sample, left_index + 1) - count_person_shapes(sample, left_index)
    if sample.rows and gain >= _MIN_SHIFT_GAIN * len(sample.rows):
        raise InvalidError(
            f"the boxes seem to start in column {left_index + 2}, so the columns are not "
            f"frame,id,left,top,width,height; {_COLUMNS_HINT}"
        )


def _infer_layout(table: Table) -> _Layout:
    """Infer the columns after the box from their values, in a table with no header."""
    layout = _Layout(BoxColumns(table, _STANDARD_BOX_COLUMNS, BoxEncoding()))
    name_index = find_person_class_column(table, range(_FLAG_INDEX, _FLAG_INDEX + 10))
    if name_index is not None and name_index != _CLASS_INDEX:
        return replace(layout, classes=(name_index,))
    flags, classes, visibilities, tenth_values = (
        set(map(normalise_integer, set(table.get_column(index)))) - {""}
        for index in range(_FLAG_INDEX, _FLAG_INDEX + 4)
    )
    sampled_classes = table.sample_rows().get_column(_CLASS_INDEX)
    other_numbers = [
        convert_to_float(text)
        for text in sampled_classes
        if is_number(text) and not _CLASS_NUMBER.fullmatch(normalise_integer(text))
    ]
    if 2 * len(other_numbers) > len(sampled_classes):
        # These are confidences that follow the class, or MOTChallenge 2015's world coordinates.
        if not tenth_values and 0 < min(other_numbers) <= max(other_numbers) < 1:
            is_class = all(map(_CLASS_NUMBER.fullmatch, flags))
            return replace(layout, classes=(_FLAG_INDEX,) * is_class, person_number="0")
        return layout
    layout = replace(layout, classes=(_CLASS_INDEX,))
    if visibilities and not tenth_values and "1" in flags <= {"0", "1"} and "0" not in classes:
        return replace(layout, flag=_FLAG_INDEX, person_number="1")  # Ground truth.
    # Trackers use COCO's class numbers. VisDrone has others, and is detected by its last columns.
    return replace(layout, person_number="0" if tenth_values <= {"-1"} else None)


def _read_layout(table: Table) -> _Layout:
    if not table.header:
        return _infer_layout(table)
    indices = table.find_columns("frame", "track", "id", "identity", "camera")
    if "frame" not in indices or not (box := find_box_columns(table)):
        raise InvalidError(f"the columns do not name a frame and a box; {_COLUMNS_HINT}")
    classes = tuple(find_class_columns(table).values())
    track = indices.get("track", indices.get("id", indices.get("identity")))
    layout = _Layout(box, indices["frame"], track, indices.get("camera"), classes, None, "0")
    has_standard_order = list(box.indices.values()) == list(_STANDARD_BOX_COLUMNS.values())
    if has_standard_order and classes == (_CLASS_INDEX,):
        inferred_layout = _infer_layout(table)
        return replace(
            layout, flag=inferred_layout.flag, person_number=inferred_layout.person_number
        )
    return layout


def _add_flag_column(layout: _Layout, table: Table) -> _Layout:
    """Recognise the flags of MOTChallenge 2015's ground truth, which has a tracker's 10 columns."""
    has_flags = set(map(normalise_integer, set(table.get_column(_FLAG_INDEX)))) == {"0", "1"}
    has_ten_columns = all(len(row.cells) == 10 for row in table.rows)
    return replace(layout, flag=_FLAG_INDEX) if has_flags and has_ten_columns else layout


def _drop_numbered_header(rows: list[Row], has_column_names: bool) -> list[Row]:
    """Drop the header `0,1,2,...` that pandas writes for an array, and its index column."""
    has_index = bool(rows) and not rows[0].cells[0]
    headings = rows[0].cells[has_index:] if rows else []
    if headings != list(map(str, range(max(len(headings), 6)))):
        return rows
    if has_index and not has_column_names:
        return [Row(line, cells[1:] or [""]) for line, cells in rows[1:]]
    return rows[1:]


def _drop_title_rows(table: Table) -> Table:
    """Drop comments, and the rows before the first box. Raise if one is an unknown header."""
    rows = [row for row in table.rows if not row.cells[0].startswith("#")]
    rows = _drop_numbered_header(rows, bool(table.header))
    if table.header:
        return replace(
            table, rows=[*dropwhile(lambda row: not any(map(is_number, row.cells)), rows)]
        )
    titles = list(takewhile(lambda row: not is_numeric_row(row), rows))
    if len(titles) == len(rows):
        raise InvalidError("expected rows of frame,id,left,top,width,height, with one delimiter")
    titles = list(takewhile(lambda row: not is_number(row.cells[0]), titles))
    if titles and sum(map(bool, titles[-1].cells)) == len(rows[len(titles)].cells):
        raise InvalidError(f"line {titles[-1].line} has unknown column names; {_COLUMNS_HINT}")
    return replace(table, rows=rows[len(titles) :])


def _parse_track(table: Table, text: str) -> int | str:
    """Return the exact id, or -1 for an untracked box."""
    if text and not is_number(text):
        return -1 if text.lower() in ("nan", "none", "null") else text
    table.parse_number(text, "id")
    number = Decimal(text.replace(",", ".").rstrip("% "))
    if number != int(number):
        return text
    if number > 2**53 and "e" in text.lower():
        raise InvalidError(f"the column id has {text!r}, which has lost digits; save it as text")
    return -1 if number < 0 or number in _UNSIGNED_MINUS_ONE else int(number)


def _parse_frame_number(table: Table, text: str) -> int:
    number = table.parse_number(text, "frame")
    if not (number.is_integer() and 0 <= number < _MAX_FRAME_NUMBER):
        raise InvalidError(f"the column frame has {text!r}, which is not a frame number")
    return int(number)


def _select_camera(rows: list[Row], index: int | None, camera: str | None) -> list[Row]:
    """Return the rows of `camera`, if the column at `index` has several cameras."""
    cameras = set() if index is None else {row.get_cell(index) for row in rows}
    if len(cameras) <= 1:
        return rows
    if camera not in cameras:
        raise InvalidError(
            f"the boxes are of the cameras {', '.join(sorted(cameras))}; specify --camera, with "
            "the one that captured these frames"
        )
    return [row for row in rows if row.get_cell(index) == camera]


def _parse_rows(
    table: Table, layout: _Layout, class_names: list[str]
) -> tuple[list[tuple[int, int | str, Annotation]], list[ImportEntry]]:
    """Return each row's frame, id and annotation, and the rejected rows."""
    classes = parse_classes(table, layout.classes)
    named_classes = {
        ObjectClass(str(number)): ObjectClass(str(number), name)
        for number, name in enumerate(class_names, 1)
    }
    parse_frame_number = cache(partial(_parse_frame_number, table))
    parse_track = cache(partial(_parse_track, table))
    columns = table.rows, table.get_column(layout.frame), table.get_column(layout.track), classes
    detections, errors = [], []
    for row, frame_text, track_text, object_class in zip(*columns, strict=True):
        location = f"line {row.line}"
        try:
            frame = parse_frame_number(frame_text)
            track = -1 if layout.track is None else parse_track(track_text)
            values = layout.box.parse_values(row)
        except InvalidError as error:
            errors.append(ImportEntry.from_error(location, error))
        else:
            annotation = Annotation(
                location, "", values, named_classes.get(object_class, object_class)
            )
            detections.append((frame, track, annotation))
    return detections, errors


def _drop_flagged_rows(table: Table, index: int | None) -> tuple[Table, list[Row]]:
    """Return `table` without the rows that have 0 in the column at `index`, and those rows."""
    flags = table.get_column(index)
    zeros = {text for text in set(flags) if normalise_integer(text) == "0"}
    if not zeros:
        return table, []
    rows = list(zip(table.rows, flags, strict=True))
    unflagged_rows = [row for row, flag in rows if flag not in zeros]
    return replace(table, rows=unflagged_rows), [row for row, flag in rows if flag in zeros]


def _get_mixed_sort_key(item: tuple[int, int | str, Box]) -> tuple[object, ...]:
    return item[0], isinstance(item[1], str), *item[1:]


def _find_duplicate_ids(boxes: list[tuple[int, int | str, Box]]) -> set[tuple[int, int | str]]:
    """Return each (frame, id) that has several boxes. Raise if many do, as in another layout."""
    pairs = pairwise(boxes)  # They are sorted, so the boxes of one frame and id are adjacent.
    counts = Counter(
        first_box[:2]
        for first_box, second_box in pairs
        if first_box[1] == second_box[1] != -1
        and first_box[0] == second_box[0]
        and first_box != second_box
    )
    box_counts = {key: count + 1 for key, count in counts.items()}
    if sum(box_counts.values()) > _MAX_DUPLICATE_FRACTION * len(boxes):
        frame, track = min(box_counts, key=str)
        raise InvalidError(
            f"frame {frame} and id {track} have several boxes, so the columns are not "
            f"frame,id,left,top,width,height; {_COLUMNS_HINT}"
        )
    return set(box_counts)


def _read_class_names(sequence: Sequence, encoding: str) -> list[str]:
    name = posixpath.join(posixpath.dirname(sequence.boxes), _CLASS_NAMES_FILE)
    if name == sequence.boxes or name not in sequence.box_files:
        return []
    lines = sequence.box_files.read_text(name, encoding).splitlines()
    return [line.strip() for line in lines if line.strip()]


def _raise_missing_frame(frame: int) -> bytes:
    raise InvalidError(f"there is no frame {frame} among the frame files")


def read_sequence(sequence: Sequence, options: ImportOptions, settings: Settings) -> Listing:
    """List a sequence's crops. Cropping is local, so frames are decoded once and not uploaded."""
    frame_rate = options.fps or sequence.frame_rate or 0
    if options.start and not 0 < frame_rate < math.inf:
        raise InvalidError("--start needs the frame rate; specify --fps")
    times = TimestampParser(get_timezone(options.timezone), options.date_order)
    start = times.parse_timestamp(options.start).astimezone(UTC) if options.start else None
    text = sequence.box_files.read_text(sequence.boxes, options.encoding)
    table = _drop_title_rows(read_table(text, "frame", options.columns))
    layout = _read_layout(table)
    if not table.header and posixpath.basename(sequence.boxes) == "gt.txt":
        layout = _add_flag_column(layout, table)
    rows = _select_camera(table.rows, layout.camera, sequence.camera)
    camera = sequence.camera or (rows[0].get_cell(layout.camera) if rows else None)
    if not camera:
        raise InvalidError("specify --camera, the camera that captured these frames")
    table, flagged_rows = _drop_flagged_rows(replace(table, rows=rows), layout.flag)
    is_ground_truth = layout.flag is not None
    class_names = _read_class_names(sequence, options.encoding) if is_ground_truth else []
    detections, errors = _parse_rows(table, layout, class_names)

    frame_names = index_frames(sequence.frames, sequence.boxes)
    box_frames = {frame for frame, _, _ in detections}
    if any(normalise_integer(row.get_cell(layout.frame)) == "0" for row in flagged_rows):
        box_frames.add(0)
    offset = find_frame_offset(box_frames, frame_names, options.first_frame, bool(class_names))
    first_number = 0 if 0 in box_frames or options.first_frame == 0 else 1

    frames = FrameReader(sequence.frame_files, settings)
    for frame, _, annotation in detections:
        annotation.image = frame_names.get(frame + offset, "")
    people = locate_people(
        [annotation for _, _, annotation in detections],
        replace(layout.box.encoding, origin=1),
        frames,
        options,
        layout.person_number,
    )
    box_by_location = {annotation.location: box for annotation, box in people.items}
    boxes = [
        (frame, track, box)
        for frame, track, annotation in detections
        if (box := box_by_location.get(annotation.location))
    ]
    has_text_ids = str in {type(track) for _, track, _ in boxes}
    boxes.sort(key=_get_mixed_sort_key if has_text_ids else None)
    duplicate_ids = _find_duplicate_ids(boxes)
    if not table.header and options.box_format is None:
        _reject_shifted_boxes(table.sample_rows())
    if options.first_frame is None and 0 not in box_frames and offset == 0:
        reject_lagging_frames(boxes, frame_names, frames)
    run_prefix, entries = compute_run_prefix(boxes), []
    for frame, track, box in boxes:
        if (frame - first_number) % options.every:
            continue
        fields: Fields = {
            "camera": camera,
            "track": None if track == -1 else f"{run_prefix}-{track}",
            "metadata": {"frame": frame, "box": box},
        }
        if start:
            fields["captured_at"] = start + timedelta(seconds=(frame - first_number) / frame_rate)
        image = frame_names.get(frame + offset)
        read_data = (
            partial(frames.encode_crop, image, box)
            if image
            else partial(_raise_missing_frame, frame)
        )
        error = "its frame and id have several boxes" if (frame, track) in duplicate_ids else None
        entries.append(ImportEntry(f"{camera}/{frame}/{track}", read_data, fields, error))
    first_file = min(frame_names)
    notes = [
        f"Reading the boxes of {sequence.box_files.path / sequence.boxes}, with "
        f"{frame_names[first_file]} as frame {first_file - offset}.",
        *people.notes,
        *table.describe_unused_columns(layout.used_indices),
    ]
    if flagged_rows:
        notes.append(f"Leaving out {len(flagged_rows)} boxes that are flagged to be ignored.")
    return Listing([*entries, *errors, *people.errors], notes)
