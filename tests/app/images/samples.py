"""One synthetic image, encoded in each supported format and variant."""

import struct
import zlib

import numpy as np
from PIL import ExifTags, Image, ImageCms
from pillow_heif import register_heif_opener

from tests.support.api_calls import draw_person_image, encode_test_image

register_heif_opener()

COLOUR_IMAGE = draw_person_image(3)
GREY_IMAGE = COLOUR_IMAGE.convert("L")
LOSSY_TOLERANCE = 3.0  # The maximum mean absolute error, in 8-bit levels, of high-quality encoding.
ENCODER_OPTIONS = {
    "JPEG": {"quality": 98, "subsampling": 0},
    "PNG": {},
    "BMP": {},
    "WEBP": {"lossless": True},
    "TIFF": {},
    "HEIF": {"quality": 95, "chroma": 444},
}
SECRET = b"Serial 1234567"

# Maps each EXIF orientation to the transform from upright pixels to stored pixels.
_ORIENTATION_TRANSFORMS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: pixels[::-1, ::-1],
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def encode_sample(file_format, image=COLOUR_IMAGE, **options):
    return encode_test_image(image, file_format, **ENCODER_OPTIONS[file_format] | options)


def encode_with_orientation(file_format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.Make] = SECRET.decode()
    stored_image = Image.fromarray(_ORIENTATION_TRANSFORMS[orientation](np.asarray(COLOUR_IMAGE)))
    return encode_sample(file_format, stored_image, exif=exif.tobytes())


def build_png_with_size(width, height):
    """Return a small PNG whose header declares the size `width` x `height`."""
    data = bytearray(encode_sample("PNG"))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def compute_mean_error(image, expected_image):
    assert (image.mode, image.size) == ("RGB", expected_image.size)
    return np.abs(np.asarray(image, float) - np.asarray(expected_image.convert("RGB"))).mean()


def _build_swapped_profile():
    """Return a renamed sRGB profile with the red and blue primaries swapped."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for old_tag, new_tag in ((b"rXYZ", b"____"), (b"bXYZ", b"rXYZ"), (b"____", b"bXYZ")):
        profile = profile.replace(old_tag, new_tag)
    return profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))


def _build_valid_samples():
    """Return (file bytes, expected image, mean error tolerance) by sample name."""
    palette_image, bilevel_image, second_frame = (
        COLOUR_IMAGE.quantize(),
        GREY_IMAGE.convert("1"),
        draw_person_image(4),
    )
    grey_16_bit = np.asarray(GREY_IMAGE, np.uint16) * 257
    big_endian_image = Image.frombytes(
        "I;16B", GREY_IMAGE.size, grey_16_bit.astype(">u2").tobytes()
    )
    rgba_image, composited_image = COLOUR_IMAGE.convert("RGBA"), COLOUR_IMAGE.copy()
    rgba_image.paste((9, 9, 9, 0), (0, 0, 10, 128))
    composited_image.paste("white", (0, 0, 10, 128))
    bgr_image = Image.merge("RGB", COLOUR_IMAGE.split()[::-1])
    multi_frame_options = {"save_all": True, "append_images": [second_frame]}
    jpeg = encode_sample("JPEG")
    lossless_samples = {
        **{
            file_format: (encode_sample(file_format), COLOUR_IMAGE)
            for file_format in ("PNG", "BMP", "WEBP", "TIFF")
        },
        **{
            f"{file_format} palette": (encode_sample(file_format, palette_image), palette_image)
            for file_format in ("PNG", "BMP", "TIFF")
        },
        **{
            f"{file_format} alpha": (encode_sample(file_format, rgba_image), composited_image)
            for file_format in ("PNG", "WEBP", "TIFF")
        },
        **{
            f"{file_format} grey": (encode_sample(file_format, GREY_IMAGE), GREY_IMAGE)
            for file_format in ("PNG", "BMP", "TIFF")
        },
        **{
            f"{file_format} 16-bit": (
                encode_sample(file_format, Image.fromarray(grey_16_bit)),
                GREY_IMAGE,
            )
            for file_format in ("PNG", "TIFF")
        },
        **{
            f"{file_format} multi-frame": (
                encode_sample(file_format, **multi_frame_options),
                COLOUR_IMAGE,
            )
            for file_format in ("PNG", "WEBP", "TIFF")
        },
        **{
            f"{file_format} rotated": (encode_with_orientation(file_format, 6), COLOUR_IMAGE)
            for file_format in ("PNG", "WEBP", "TIFF")
        },
        "PNG grey and alpha": (encode_sample("PNG", GREY_IMAGE.convert("LA")), GREY_IMAGE),
        "PNG 1-bit": (encode_sample("PNG", bilevel_image), bilevel_image),
        "PNG broken EXIF": (encode_sample("PNG", exif=b"Exif\0\0nonsense"), COLOUR_IMAGE),
        "PNG broken profile": (encode_sample("PNG", icc_profile=b"nonsense"), COLOUR_IMAGE),
        "TIFF 16-bit big-endian": (encode_sample("TIFF", big_endian_image), GREY_IMAGE),
        "TIFF LZW": (encode_sample("TIFF", compression="tiff_lzw"), COLOUR_IMAGE),
        "TIFF CMYK": (encode_sample("TIFF", COLOUR_IMAGE.convert("CMYK")), COLOUR_IMAGE),
    }
    lossy_samples = {
        "JPEG": (jpeg, COLOUR_IMAGE),
        "JPEG progressive": (encode_sample("JPEG", progressive=True), COLOUR_IMAGE),
        "JPEG restart markers": (encode_sample("JPEG", restart_marker_rows=1), COLOUR_IMAGE),
        "JPEG in RGB": (encode_sample("JPEG", keep_rgb=True), COLOUR_IMAGE),
        "JPEG CMYK": (encode_sample("JPEG", COLOUR_IMAGE.convert("CMYK")), COLOUR_IMAGE),
        "JPEG grey": (encode_sample("JPEG", GREY_IMAGE), GREY_IMAGE),
        "JPEG with EXIF": (encode_with_orientation("JPEG", 1), COLOUR_IMAGE),
        "JPEG rotated": (encode_with_orientation("JPEG", 6), COLOUR_IMAGE),
        "JPEG broken EXIF": (
            encode_sample("JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f" + SECRET),
            COLOUR_IMAGE,
        ),
        "JPEG with comments": (
            encode_sample("JPEG", comment=SECRET, xmp=SECRET) + SECRET,
            COLOUR_IMAGE,
        ),
        "JPEG with a profile": (
            encode_sample("JPEG", bgr_image, icc_profile=_build_swapped_profile()),
            COLOUR_IMAGE,
        ),
        "MPO": (
            encode_test_image(
                COLOUR_IMAGE, "MPO", **ENCODER_OPTIONS["JPEG"], **multi_frame_options
            ),
            COLOUR_IMAGE,
        ),
        "WEBP lossy": (encode_test_image(GREY_IMAGE, "WEBP", quality=98), GREY_IMAGE),
        "TIFF Lab": (encode_sample("TIFF", COLOUR_IMAGE.convert("LAB")), COLOUR_IMAGE),
        "HEIC": (encode_sample("HEIF"), COLOUR_IMAGE),
        "HEIC rotated": (encode_with_orientation("HEIF", 6), COLOUR_IMAGE),
        "HEIC alpha": (encode_sample("HEIF", rgba_image), composited_image),
        "HEIC 10-bit": (encode_sample("HEIF", Image.fromarray(grey_16_bit)), GREY_IMAGE),
    }
    return {
        name: (*sample, tolerance)
        for samples, tolerance in ((lossless_samples, 0), (lossy_samples, LOSSY_TOLERANCE))
        for name, sample in samples.items()
    }


VALID_SAMPLES = _build_valid_samples()
