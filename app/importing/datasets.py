"""Finds the annotations in a directory or an archive, to distinguish frames from crops."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from app.errors import InvalidError, RequestError
from app.importing import coco, label_studio, mot, yolo
from app.importing.annotations import FrameReader
from app.importing.entries import Listing
from app.importing.file_collections import MAX_TEXT_BYTES, DirectoryFiles, FileCollection
from app.importing.manifest import find_unknown_box_columns, is_box_candidate, read_manifest
from app.importing.options import ImportOptions
from app.importing.tables import Table, is_numeric_row, read_table
from app.settings import Settings

_SEQUENCE_MARKER = re.compile(
    rf"(?:(.*)/)?(?:{'|'.join(map(re.escape, [mot.SEQUENCE_FILE, *mot.BOX_FILES]))})"
)
_TEXT_SUFFIXES = (
    ".json",
    ".jsonl",
    ".ndjson",
    ".odgt",
    ".manifest",
    ".xml",
    ".csv",
    ".tsv",
    ".txt",
)
# Keys of Pascal VOC, CVAT, LabelMe, VIA, Create ML and other formats that have no reader.
_BOX_MARKUP = re.compile(
    r'<(bndbox|box|polygon)\b|"(shapes|shape_attributes|coordinates|exterior|segmentation|'
    r'(b|gt|bounding_?)?box(es|2d)?|x_?min|x1|left|original_width)"\s*:',
    re.IGNORECASE,
)
_IMAGE_ROW = re.compile(r"\.(?:jpe?g|png|bmp|webp|tiff?)\b(.*)", re.IGNORECASE)
_MAX_INSPECTED_FILES = 200
_IGNORE_HINT = "If the images are crops already, specify --annotations ignore"


def merge_listings(listings: Iterable[Listing]) -> Listing:
    merged_listing = Listing([], [])
    for listing in listings:
        merged_listing.entries.extend(listing.entries)
        merged_listing.notes.extend(listing.notes)
    return merged_listing


def list_frame_files(files: FileCollection) -> list[str]:
    return [name for name in files.names if "/" not in name]


def find_sequences(files: FileCollection, options: ImportOptions) -> Iterator[mot.Sequence]:
    """Yield the MOTChallenge sequences in `files`. `--camera` renames a single sequence."""
    matches = filter(None, map(_SEQUENCE_MARKER.fullmatch, files.names))
    if not (directories := sorted({match[1] or "" for match in matches})):
        return
    if len(directories) > 1 and (options.frames or options.start):
        raise InvalidError("--frames and --start apply to one sequence; name its directory")
    names_by_directory = defaultdict(list)
    for name in files.names:
        names_by_directory[posixpath.dirname(name)].append(name)
    for directory in directories:
        info = mot.read_sequence_info(files, directory, options.encoding)
        box_names = (posixpath.join(directory, name) for name in mot.BOX_FILES)
        if not (boxes := next((name for name in box_names if name in files), None)):
            raise InvalidError(
                f"{files.path / directory} has no {' or '.join(mot.BOX_FILES)}; name a file of "
                "boxes, and specify --frames"
            )
        camera = info.name or posixpath.basename(directory) or files.path.resolve().stem
        if options.camera and len(directories) == 1:
            camera = options.camera
        if options.frames:
            frame_files: FileCollection = DirectoryFiles(options.frames)
            frames = list_frame_files(frame_files)
        else:
            frame_directory = posixpath.normpath(posixpath.join(directory, info.frame_directory))
            frame_files = files
            frames = names_by_directory[frame_directory] or names_by_directory[directory]
        yield mot.Sequence(camera, files, boxes, frame_files, frames, info.frame_rate)


def read_document(
    document: object, frames: FrameReader, directory: str, options: ImportOptions
) -> Listing | None:
    """List the people in a parsed JSON `document`, or return None if its format is unknown."""
    if coco.is_coco(document):
        return coco.read_coco(document, frames, directory, options)
    if label_studio.is_label_studio(document):
        return label_studio.read_label_studio(document, frames, directory, options)
    return None


def read_image_table(
    table: Table, frames: FrameReader, directory: str, options: ImportOptions
) -> Listing:
    tasks = label_studio.convert_table_to_tasks(table)
    return read_document(tasks, frames, directory, options) or read_manifest(
        table, frames, directory, options
    )


def _peek_text(files: FileCollection, name: str, encoding: str) -> str:
    """Return a file's text for format detection, or an empty string if it is unreadable."""
    with suppress(RequestError, OSError):
        data = files.read_bytes(name, MAX_TEXT_BYTES)
        return data.decode(encoding, "replace").replace("\0", "").lstrip("\ufffd")
    return ""


def _has_image_box_lines(text: str) -> bool:
    """Return True if lines of `text` have an image's name and then a box, as RetinaNet's do."""
    lines = (match[1] for match in map(_IMAGE_ROW.search, text[: 2**14].splitlines()) if match)
    rows = [re.findall(r'[^\s,;|"]+', line) for line in lines]
    box_row_count = sum(
        any(
            is_box_candidate([[cell] for cell in cells[index : index + 4]])
            for index in range(len(cells) - 3)
        )
        for cells in rows
    )
    return 2 * box_row_count > len(rows)


def _read_annotation_file(
    files: FileCollection, name: str, frames: FrameReader, options: ImportOptions
) -> Listing | None:
    """Return None if the file has no boxes. Raise `InvalidError` if it has unreadable ones."""
    text = _peek_text(files, name, options.encoding)
    directory = "" if options.frames else posixpath.dirname(name)
    if text.lstrip().startswith(("{", "[", "<")):
        try:
            document = json.loads(text)
        except ValueError, RecursionError:
            document = None
        if coco.is_coco(document) or label_studio.is_label_studio(document):
            document = json.loads(files.read_text(name, options.encoding))  # Decode it strictly.
            return read_document(document, frames, directory, options)
        if not _BOX_MARKUP.search(text):
            return None
    else:
        try:
            table = read_table(text, "path")
        except InvalidError:
            return None
        indices = table.find_columns("x", "left", "centre_x", "box", "corners").values()
        has_boxes = any(row.get_cell(index) for index in indices for row in table.rows)
        if has_boxes or find_unknown_box_columns(table):
            table = read_table(files.read_text(name, options.encoding), "path", options.columns)
            return read_image_table(table, frames, directory, options)
        has_numeric_rows = any(map(is_numeric_row, table.rows[:50]))
        if table.header or not (has_numeric_rows or _has_image_box_lines(text)):
            return None
    raise InvalidError(
        f"{name} seems to hold boxes for these images, but is not COCO, YOLO, Label Studio or a "
        f"manifest. For MOT-format boxes, name that file and specify --frames. {_IGNORE_HINT}"
    )


def read_annotated_images(
    files: FileCollection, options: ImportOptions, settings: Settings
) -> Listing | None:
    """List the people that `files` annotate, or return None if they hold no annotations."""
    frames = FrameReader(DirectoryFiles(options.frames) if options.frames else files, settings)
    pairs = yolo.pair_label_files(files, frames.files)
    texts = (_peek_text(files, name, options.encoding) for name in pairs)
    if any(map(yolo.is_in_label_directory, pairs)) or any(map(yolo.is_label_text, texts)):
        return yolo.read_yolo(files, pairs, frames, options)
    names = [name for name in files.names if name.lower().endswith(_TEXT_SUFFIXES)]
    listings: list[Listing] = []
    for index, name in enumerate(sorted(names, key=lambda name: name.count("/"))):
        if index >= _MAX_INSPECTED_FILES and not listings:  # Each crop may have a caption file.
            break
        if listing := _read_annotation_file(files, name, frames, options):
            listings += [Listing([], [f"Reading the boxes of {name}."]), listing]
    return merge_listings(listings) if listings else None
