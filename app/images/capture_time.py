"""Reads the time of capture from a file's EXIF."""

from datetime import UTC, datetime, tzinfo

from PIL import ExifTags

from app.images.limits import open_within_limits

_FORMATS_WITH_EXIF = ("JPEG", "PNG", "WEBP", "TIFF", "HEIF")
_TAG = ExifTags.Base


def read_capture_time(data: bytes, *, time_zone: tzinfo, max_pixels: int) -> datetime | None:
    """Return `DateTimeOriginal` in UTC, or None if it is absent or invalid.

    `time_zone` applies if the file has no `OffsetTimeOriginal`.
    """
    try:
        image = open_within_limits(data, _FORMATS_WITH_EXIF, max_pixels)
        if image.format == "PNG" and "exif" not in image.info:
            return None  # `getexif` would decode the pixels, outside a decode slot.
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        date, clock = tags[_TAG.DateTimeOriginal].strip("\0 ").split()
        fraction = tags.get(_TAG.SubsecTimeOriginal, "").strip("\0 ") or "0"
        offset = tags.get(_TAG.OffsetTimeOriginal, "").strip("\0 :")
        time = datetime.fromisoformat(f"{date.replace(':', '-')}T{clock}.{fraction}{offset}")
        return time.replace(tzinfo=time.tzinfo or time_zone).astimezone(UTC)
    except Exception:  # Pillow raises many types on malformed EXIF. Decoding reports a bad file.
        return None
