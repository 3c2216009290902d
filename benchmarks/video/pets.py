"""Encodes the PETS09-S2L1 views, and scores tracks against the annotation of view 1."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment

from app.video.encoding import write_video
from models.arrays import Floats
from models.detection.base import compute_ious, convert_centres_to_corners

FRAME_RATE = 7
_MIN_IOU = 0.5

# The corners of each annotated id, by frame index.
type Annotation = Mapping[int, Mapping[int, Floats]]


class TimedBox(NamedTuple):
    frame: int
    box: Floats


def encode_view(frames_directory: Path, view: int, output_directory: Path) -> Path:
    """Return the H.264 file of `view`, encoding it unless `output_directory` has it."""
    output_directory.mkdir(parents=True, exist_ok=True)
    if not (path := output_directory / f"view{view}.mp4").exists():
        files = sorted((frames_directory / f"View_{view:03}").glob("*.jpg"))
        write_video(path, (np.asarray(Image.open(file)) for file in files), FRAME_RATE)
    return path


def read_annotation(path: Path) -> Annotation:
    annotation: dict[int, dict[int, Floats]] = defaultdict(dict)
    for frame in ElementTree.parse(path).getroot():
        for item in frame.iter("object"):
            values = [[item[0].attrib[name] for name in ("xc", "yc", "w", "h")]]
            [corners] = convert_centres_to_corners(np.array(values, np.float32))
            annotation[int(frame.attrib["number"])][int(item.attrib["id"])] = corners
    return annotation


def _compute_overlaps(annotation: Annotation, item: TimedBox) -> dict[int, float]:
    """Return the IoU of each annotated id that `item` matches."""
    boxes = annotation[item.frame]
    ious = compute_ious(item.box[None], np.array(list(boxes.values())).reshape(-1, 4))[0]
    return {person: iou for person, iou in zip(boxes, ious, strict=True) if iou >= _MIN_IOU}


def find_person(annotation: Annotation, item: TimedBox) -> int | None:
    overlaps = _compute_overlaps(annotation, item)
    return max(overlaps, key=overlaps.__getitem__, default=None)


def find_main_person(annotation: Annotation, path: Iterable[TimedBox]) -> int | None:
    counts = Counter(filter(None, (find_person(annotation, item) for item in path)))
    return max(counts, key=counts.__getitem__, default=None)


def interpolate_path(path: Sequence[TimedBox]) -> list[TimedBox]:
    """Return a box for every frame from the first of `path` to its last."""
    indices, boxes = [item.frame for item in path], np.array([item.box for item in path])
    frames = range(indices[0], indices[-1] + 1)
    columns = [np.interp(frames, indices, column) for column in boxes.T]
    return list(map(TimedBox, frames, np.column_stack(columns), strict=True))


def compute_idf1(
    annotation: Annotation, paths: Sequence[Sequence[TimedBox]], frames: Iterable[int]
) -> float:
    """Return IDF1 (Ristani et al. 2016) on `frames`, which include all those of `paths`."""
    matches = np.zeros((len(paths), 1 + max(map(max, filter(None, annotation.values())))))
    for row, path in enumerate(paths):
        for item in path:
            matches[row, list(_compute_overlaps(annotation, item))] += 1
    box_count = sum(map(len, paths)) + sum(len(annotation[frame]) for frame in frames)
    return float(2 * matches[linear_sum_assignment(-matches)].sum() / box_count)
