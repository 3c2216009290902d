"""Compares the pixels of an upload with those of a stored crop."""

from PIL import Image, ImageChops

from app.images.colour import SRGB_TOLERANCE
from app.images.crop import read_crop
from app.schemas.values import Box


def have_equal_pixels(
    first_image: Image.Image, second_image: Image.Image, tolerance: int = 0
) -> bool:
    """Return whether no sample of two RGB images differs by more than `tolerance` levels."""
    if first_image.size != second_image.size:
        return False
    histogram = ImageChops.difference(first_image, second_image).histogram()
    return not any(any(histogram[start + tolerance + 1 : start + 256]) for start in (0, 256, 512))


def matches_stored_crop(
    data: bytes, stored_data: bytes, *, box: Box | None, max_pixels: int
) -> bool:
    """Return whether the file `data`, cropped to `box`, is the image stored as `stored_data`."""
    crop = read_crop(data, box=box, max_pixels=max_pixels)
    stored_pixels = read_crop(stored_data).pixels
    if have_equal_pixels(crop.pixels, stored_pixels):
        return True
    if not crop.has_profile:
        return False
    # Existing crops may have had their profile skipped, or applied though equivalent to sRGB.
    del crop
    unconverted_pixels = read_crop(data, box=box, apply_profile=False).pixels
    return have_equal_pixels(unconverted_pixels, stored_pixels, SRGB_TOLERANCE)
