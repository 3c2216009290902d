"""Reads the crops of PETS09-S2L1 from its frames and a CSV file of boxes."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import httpx
from PIL import Image

FRAMES_PER_SECOND = 7
_START = datetime(2030, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Crop:
    frame: int
    camera: str
    track: str
    person: str
    data: bytes


def read_crops(frames: Path, boxes: Path) -> list[Crop]:
    """Return the crops of `boxes` in time order."""
    crops = []
    with boxes.open(newline="") as file:
        for row in csv.DictReader(file):
            frame, x, y, width, height = (
                int(row[name]) for name in ("frame", "x", "y", "width", "height")
            )
            with Image.open(frames / f"View_00{row['view']}/frame_{frame:04d}.jpg") as image:
                right, bottom = min(x + width, image.width), min(y + height, image.height)
                image.crop((max(x, 0), max(y, 0), right, bottom)).save(data := io.BytesIO(), "PNG")
            crops.append(Crop(frame, row["view"], row["track"], row["person"], data.getvalue()))
    return sorted(crops, key=lambda crop: (crop.frame, crop.camera))


def post_crops(client: httpx.Client, path: str, crops: Sequence[Crop]) -> list[dict[str, Any]]:
    times = (_START + timedelta(seconds=crop.frame / FRAMES_PER_SECOND) for crop in crops)
    fields = {
        "camera": [crop.camera for crop in crops],
        "track": [crop.track for crop in crops],
        "captured_at": [captured_at.isoformat() for captured_at in times],
    }
    files = [("files", ("crop", crop.data)) for crop in crops]
    return list(client.post(path, files=files, data=fields).raise_for_status().json()["items"])
