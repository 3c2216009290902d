"""Writes frames whose pixel values encode the frame index and the pixel coordinates."""

import io
import json
import zipfile

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 240, 200


def encode_frame(index, size=(WIDTH, HEIGHT)):
    """Return a PNG whose pixel at (x, y) has the colour (x, y, `index`)."""
    y_coordinates, x_coordinates = np.indices(size[::-1])
    pixels = np.stack(
        [x_coordinates, y_coordinates, np.full_like(x_coordinates, index)], axis=-1
    ).astype(np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_files(root, files, *, as_archive=False):
    """Write text, bytes or JSON documents by name, and return the directory or the archive."""
    encoded_files = {
        name: json.dumps(data) if isinstance(data, list | dict) else data
        for name, data in files.items()
    }
    encoded_files = {
        name: data.encode() if isinstance(data, str) else data
        for name, data in encoded_files.items()
    }
    if as_archive:
        with zipfile.ZipFile(root / "export.zip", "w") as archive:
            for name, data in encoded_files.items():
                archive.writestr(name, data)
        return root / "export.zip"
    for name, data in encoded_files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def locate_crops(entries):
    """Return each entry's error, or its (frame index, x, y, width, height) from its pixels."""
    results = []
    for entry in entries:
        if entry.error:
            results.append(f"{entry.name}: {entry.error}")
            continue
        crop = Image.open(io.BytesIO(entry.read()))
        if box := entry.fields.get("box"):
            x, y, width, height = map(int, box.split(","))
            crop = crop.crop((x, y, x + width, y + height))
        x, y, index = crop.getpixel((0, 0))
        results.append((index, x, y, *crop.size))
    return results
