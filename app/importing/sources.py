"""Selects the reader for an import source."""

import gc
import json
from contextlib import ExitStack
from pathlib import Path

from app.errors import InvalidError, TooLargeError
from app.importing import datasets, mot
from app.importing.annotations import FrameReader
from app.importing.entries import Listing
from app.importing.file_collections import (
    MAX_TEXT_BYTES,
    ArchiveFiles,
    DirectoryFiles,
    FileCollection,
    open_archive,
)
from app.importing.market_times import add_market_times
from app.importing.options import ImportOptions
from app.importing.path_labels import label_entries
from app.importing.tables import has_column, read_table
from app.importing.timestamps import get_timezone
from app.settings import Settings

_LAYOUT_OPTIONS = ("layout", "pattern")
_MOT_OPTIONS = ("every", "start", "fps", "first_frame")
_BOX_OPTIONS = ("frames", "columns", "box_format", "box_units", "person_class")


def _reject_inapplicable_options(options: ImportOptions, kind: str, *names: str) -> None:
    if specified_names := [name for name in names if name in options.model_fields_set]:
        raise InvalidError(f"--{specified_names[0].replace('_', '-')} does not apply to {kind}")


def _label_crops(listing: Listing, options: ImportOptions) -> Listing:
    """Add the labels that `--layout` or `--pattern` reads from the names of annotated images."""
    _reject_inapplicable_options(options, "annotated images", *_MOT_OPTIONS)
    if options.layout == "auto" and not options.pattern:
        return listing
    labelled_listing = label_entries(listing.entries, options.layout, options.pattern)
    return Listing(labelled_listing.entries, [*listing.notes, *labelled_listing.notes])


def _read_sequences(
    sequences: list[mot.Sequence], options: ImportOptions, settings: Settings
) -> Listing:
    _reject_inapplicable_options(options, "MOT-format boxes", *_LAYOUT_OPTIONS)
    return datasets.merge_listings(mot.read_sequence(item, options, settings) for item in sequences)


def _read_collection(files: FileCollection, options: ImportOptions, settings: Settings) -> Listing:
    if options.annotations == "auto":
        if sequences := list(datasets.find_sequences(files, options)):
            return _read_sequences(sequences, options, settings)
        if listing := datasets.read_annotated_images(files, options, settings):
            return _label_crops(listing, options)
    inapplicable_names = ("every", "first_frame") if options.start else _MOT_OPTIONS
    _reject_inapplicable_options(
        options, "images without boxes", *inapplicable_names, *_BOX_OPTIONS
    )
    entries = files.list_entries(settings.max_image_bytes)
    listing = label_entries(entries, options.layout, options.pattern)
    if options.start:
        add_market_times(listing.entries, files.path, options)
    return listing


def _read_json_file(source: Path, text: str, options: ImportOptions, settings: Settings) -> Listing:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"{source} is not JSON: {error}") from None
    root = source.absolute().parent
    if root.name.lower() == "annotations":  # COCO keeps the images beside this directory.
        root = root.parent
    frames = FrameReader(DirectoryFiles(options.frames or root), settings)
    if not (listing := datasets.read_document(document, frames, "", options)):
        raise InvalidError(
            f"{source} is neither COCO, with `images` and `annotations`, nor a Label Studio export"
        )
    return _label_crops(listing, options)


def _read_text_file(source: Path, options: ImportOptions, settings: Settings) -> Listing:
    if source.stat().st_size > MAX_TEXT_BYTES:
        raise TooLargeError(f"{source} is not a zip, and is over the 256 MiB limit for a text file")
    files, text = DirectoryFiles(source.parent), source.read_bytes().decode(options.encoding)
    if source.suffix.lower() in (".yaml", ".yml"):  # It describes the YOLO dataset around it.
        return _read_collection(files, options, settings)
    if source.suffix.lower() == ".json":
        return _read_json_file(source, text, options, settings)
    if options.frames and not has_column(text, "path", options.columns):
        frame_files = DirectoryFiles(options.frames)
        info = mot.read_sequence_info(DirectoryFiles(options.frames.parent), "", options.encoding)
        frames = datasets.list_frame_files(frame_files)
        camera = options.camera or info.name
        sequence = mot.Sequence(camera, files, source.name, frame_files, frames, info.frame_rate)
        return _read_sequences([sequence], options, settings)
    _reject_inapplicable_options(options, "a manifest", *_LAYOUT_OPTIONS, *_MOT_OPTIONS)
    reader = FrameReader(DirectoryFiles(options.frames or source.parent), settings)
    return datasets.read_image_table(read_table(text, "path", options.columns), reader, "", options)


def _read_listing(
    source: Path, options: ImportOptions, settings: Settings, stack: ExitStack
) -> Listing:
    get_timezone(options.timezone)
    if options.frames and not options.frames.is_dir():
        raise InvalidError(
            f"--frames {options.frames} is not a directory; a video's frames must be extracted "
            "first, as by `ffmpeg -i VIDEO frames/%06d.png`"
        )
    if source.is_dir():
        return _read_collection(DirectoryFiles(source), options, settings)
    if source.suffix.lower() != ".zip":
        return _read_text_file(source, options, settings)
    archive = stack.enter_context(open_archive(source, options.encoding))
    files = ArchiveFiles(source, archive, settings.max_image_bytes)
    return _read_collection(files, options, settings)


def list_source(
    source: Path, options: ImportOptions, settings: Settings, stack: ExitStack
) -> Listing:
    """List the images in `source`. An archive stays open until `stack` closes."""
    gc.disable()  # The rows have no cycles, and scanning for them takes a third of the time.
    try:
        listing = _read_listing(source, options, settings, stack)
    except UnicodeError as error:
        raise InvalidError(
            f"{source} cannot be read as {options.encoding} text ({error}); save it in UTF-8, or "
            "specify --encoding, such as cp1252 or utf-16"
        ) from None
    finally:
        gc.enable()
    if not listing.entries:
        raise InvalidError(" ".join([f"{source} holds no images to import.", *listing.notes]))
    for entry in listing.entries:
        entry.fields["camera"] = entry.fields.get("camera") or options.camera
    return listing
