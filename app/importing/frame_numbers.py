"""Aligns the frame numbers of a tracker's boxes with the numbers of the frame files."""

import posixpath
import re
from collections.abc import Sequence
from statistics import mean, median

from PIL import Image, ImageChops, ImageStat

from app.errors import InvalidError, RequestError
from app.importing.annotations import FrameReader
from app.importing.file_collections import is_image_name
from app.schemas.values import Box

_MAX_SAMPLED_BOXES, _BACKGROUND_FRAME_COUNT = 24, 5
_PATCH_SIZE = 16, 32
_MIN_FOREGROUND_RATIO = 1.2
_MIN_FOREGROUND_DIFFERENCE = 3  # In 8-bit levels, above a sensor's noise.


def index_frames(names: list[str], boxes_name: str) -> dict[int, str]:
    """Return the images in `names` by the number at the end of their name."""
    frames: dict[int, str] = {}
    for name in filter(is_image_name, names):
        digits = re.search(r"\d+$", posixpath.splitext(name)[0])
        if digits and frames.setdefault(number := int(digits[0]), name) != name:
            raise InvalidError(
                f"{frames[number]} and {name} are both frame {number}; a frame's name must end in "
                "its number"
            )
    if not frames:
        raise InvalidError(
            f"there are no numbered frames for {boxes_name}; specify --frames, with a directory of "
            "images whose names end in their numbers"
        )
    return frames


def _infer_frame_offset(
    box_frames: set[int], frame_names: dict[int, str], is_from_one: bool
) -> int:
    first_file = min(frame_names)
    if 0 in box_frames:
        if first_file <= 1:
            return first_file
    elif first_file > 0:
        return 0
    elif is_from_one or max(box_frames, default=0) == max(frame_names) + 1:
        return -1
    raise InvalidError(
        f"the first frame file has the number {first_file}, and the boxes do not show whether they "
        "count frames from 0 or 1; specify --first-frame, with that file's number in the boxes"
    )


def find_frame_offset(
    box_frames: set[int], frame_names: dict[int, str], first_frame: int | None, is_from_one: bool
) -> int:
    """Return a frame's file number minus its number in the boxes."""
    if first_frame is None:
        offset = _infer_frame_offset(box_frames, frame_names, is_from_one)
    else:
        offset = min(frame_names) - first_frame
    if box_frames and not any(frame + offset in frame_names for frame in box_frames):
        raise InvalidError(
            f"the boxes are in the frames {min(box_frames)} to {max(box_frames)}, but the files "
            f"have the numbers {min(frame_names)} to {max(frame_names)}; check --frames, or "
            "specify --first-frame, or --columns if the frame is in another column"
        )
    return offset


def _read_patches(frames: FrameReader, name: str, boxes: list[Box]) -> list[Image.Image]:
    frame = frames.decode_frame(name)
    regions = ((x, y, x + width, y + height) for x, y, width, height in boxes)
    return [
        frame.transform(_PATCH_SIZE, Image.Transform.EXTENT, region).convert("RGB")
        for region in regions
    ]


def _measure_foreground(patch: Image.Image, backgrounds: Sequence[Image.Image]) -> float:
    """Return the median difference between `patch` and the same region of other frames."""
    differences = (
        ImageStat.Stat(ImageChops.difference(patch, background)) for background in backgrounds
    )
    return median(mean(difference.mean) for difference in differences)


def reject_lagging_frames(
    boxes: Sequence[tuple[int, object, Box]], frame_names: dict[int, str], frames: FrameReader
) -> None:
    """Raise `InvalidError` if most `boxes` contain more foreground in the next frame's file.

    Only the pixels reveal a tracker that counts from 0 and has no box in frame 0. `boxes` are
    sorted (frame, id, box) tuples.
    """
    if not boxes or boxes[-1][0] >= max(frame_names):  # The last box has no next file.
        return
    samples = [
        (frame, box)
        for frame, _, box in boxes[:: len(boxes) // _MAX_SAMPLED_BOXES + 1]
        if frame in frame_names and frame + 1 in frame_names
    ]
    numbers = sorted(frame_names)[:: len(frame_names) // _BACKGROUND_FRAME_COUNT + 1]
    sampled_boxes, vote_count = [box for _, box in samples], 0
    try:
        backgrounds = [
            _read_patches(frames, frame_names[number], sampled_boxes) for number in numbers
        ]
        for index, (frame, box) in enumerate(samples):
            current_score, next_score = (
                _measure_foreground(
                    _read_patches(frames, frame_names[number], [box])[0],
                    [patches[index] for patches in backgrounds],
                )
                for number in (frame, frame + 1)
            )
            is_lagging = (
                next_score > _MIN_FOREGROUND_RATIO * current_score + _MIN_FOREGROUND_DIFFERENCE
            )
            vote_count += is_lagging
    except RequestError, OSError:
        return  # The frame is rejected, with the cause, when it is imported.
    if 2 * vote_count > len(samples):
        first_file = min(frame_names)
        raise InvalidError(
            f"{vote_count} of {len(samples)} sampled boxes fit the next frame file better than the "
            f"one of their number, so they seem to count frames from 0; specify --first-frame "
            f"{first_file - 1} if they do, or --first-frame {first_file} if they do not"
        )
