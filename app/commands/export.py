"""`reid export`"""

import codecs
import sys
from pathlib import Path
from typing import Annotated

import typer

from app.commands.remote import InGallery, Key, LabelFilter, TimeBound, Url, create_client, save_csv
from app.schemas.label_export import LABEL_COLUMNS, fill_frame_boxes
from app.schemas.values import DEFAULT_GALLERY
lazy from reid_client.features.gallery import Selection


def export_labels(
    file: Annotated[Path, typer.Argument(help="By default, standard output.")] = Path("-"),
    gallery: InGallery = DEFAULT_GALLERY,
    identity: LabelFilter = None,
    camera: LabelFilter = None,
    since: TimeBound = None,
    until: TimeBound = None,
    url: Url = None,
    key: Key = None,
) -> None:
    """Write the labels of a running service's gallery as CSV that is safe in a spreadsheet."""
    selection: Selection = {"identity": identity, "camera": camera, "since": since, "until": until}
    with create_client(url, key, gallery) as client:
        if str(file) != "-":
            file.write_bytes(client.labels_csv(**selection))
        elif sys.stdout.isatty():
            save_csv(file, LABEL_COLUMNS, fill_frame_boxes(client.images(**selection)))
        else:
            sys.stdout.buffer.write(client.labels_csv(**selection).removeprefix(codecs.BOM_UTF8))
