"""No metadata of an upload reaches the database, a backup or a client."""

import io
import struct

import pytest
from PIL import ExifTags, Image, PngImagePlugin

from app.images.crop import read_crop
from app.images.storage import encode_for_storage
from tests.app.images.profiles import build_p3_profile
from tests.app.images.samples import SECRET, compute_mean_error
from tests.app.images.test_storage import PHOTO
from tests.app.services.backup.test_restoration import create_backup, restore_backup
from tests.support.api_calls import encode_test_image, sqlite_only, upload_images
from tests.support.service import run_service
from tests.support.stores import create_store

FORMATS = ["JPEG", "MPO", "PNG", "WEBP", "HEIF"]
THUMBNAIL = encode_test_image(PHOTO.rotate(180).resize((24, 32)), "JPEG")
THUMBNAIL_SAMPLES = THUMBNAIL[-60:-2]
LATITUDE = 51, 28, 4012
MARKERS = SECRET, THUMBNAIL_SAMPLES, struct.pack(">II", LATITUDE[2], 1)


def pack_jpeg_segment(marker, payload):
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload


def encode_with_metadata(file_format, orientation=1, profile=None):
    """Return `PHOTO` with EXIF, GPS, a thumbnail, XMP, comments and trailing data."""
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: orientation, ExifTags.Base.Artist: SECRET.decode()})
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: LATITUDE}
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Comment", SECRET.decode())
    png_info.add(b"prVt", SECRET, after_idat=True)
    options = {"exif": exif.tobytes() + THUMBNAIL, "xmp": SECRET, "icc_profile": profile}
    options |= {"comment": SECRET, "pnginfo": png_info, "thumbnails": [64]}
    if file_format == "MPO":
        options |= {"save_all": True, "append_images": [Image.open(io.BytesIO(THUMBNAIL))]}
    data = encode_test_image(PHOTO, file_format, **options)
    trailer = SECRET + THUMBNAIL
    if file_format == "JPEG":
        segments = pack_jpeg_segment(0xE0, b"JFXX\0\x10" + THUMBNAIL)
        segments += pack_jpeg_segment(0xED, b"Photoshop 3.0\0" + SECRET)
        data = data[:2] + segments + data[2:-2] + pack_jpeg_segment(0xFE, SECRET) + data[-2:]
    if file_format == "HEIF":  # As in Samsung's motion photos.
        trailer = (len(trailer) + 8).to_bytes(4) + b"mpvd" + trailer
    assert all(marker in data for marker in MARKERS)
    return data + trailer


def find_markers(data):
    return [marker for marker in MARKERS if marker in data]


@pytest.mark.parametrize("profile", [None, build_p3_profile()], ids=["srgb", "p3"])
@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("file_format", FORMATS)
def test_stored_data_has_no_metadata(file_format, orientation, profile):
    data = encode_with_metadata(file_format, orientation, profile)
    _, stored_data = encode_for_storage(read_crop(data))
    assert find_markers(stored_data) == []
    assert len(stored_data) < len(data)


@sqlite_only
def test_crops_are_served_unchanged_after_a_restore(store, tmp_path):
    uploads = [
        encode_with_metadata(file_format, *options)
        for file_format in FORMATS
        for options in ((), (6, build_p3_profile()))
    ]
    with run_service(**store) as service:
        image_ids = upload_images(service.client, *uploads)
    path = create_backup(store, tmp_path / "backup")
    for file in (path, *service.data_directory.glob("reid.db*")):
        assert find_markers(file.read_bytes()) == []
    with create_store("sqlite", tmp_path / "restored") as restored_store:
        restore_backup(restored_store, path)
        with run_service(**restored_store) as service:
            for image_id, data in zip(image_ids, uploads, strict=True):
                served_data = service.client.get(f"/gallery/{image_id}/image").content
                assert find_markers(served_data) == []
                assert (
                    compute_mean_error(Image.open(io.BytesIO(served_data)), read_crop(data).pixels)
                    == 0
                )
