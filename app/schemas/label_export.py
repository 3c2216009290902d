"""The rows of a label export."""

from collections import namedtuple
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

LABEL_COLUMNS = (
    *("id", "filename", "identity", "camera", "track"),
    *("captured_at", "box", "external_id"),
)
_LabelRow = namedtuple("_LabelRow", LABEL_COLUMNS)  # type: ignore[misc]
_get_label_values = attrgetter(*LABEL_COLUMNS)


def get_frame_box(box: Any, metadata: dict[str, Any] | None) -> Any:
    """Return `box`, or for a crop of an imported frame or video, the box in its `metadata`."""
    if metadata and box is None and ("frame" in metadata or "video" in metadata):
        frame_box = metadata.get("box")
        if isinstance(frame_box, list) and list(map(type, frame_box)) == [int] * 4:
            return frame_box
    return box


def fill_frame_boxes(records: Iterable[Any]) -> Iterator[Any]:
    """Yield the labels of `records`, each with the box that `get_frame_box` returns."""
    for record in records:
        box = get_frame_box(record.box, record.metadata)
        yield _LabelRow._make(_get_label_values(record))._replace(box=box)  # type: ignore[call-arg]
