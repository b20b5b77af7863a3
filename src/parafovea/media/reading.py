"""Decode an image file of any supported format to oriented 8-bit sRGB."""

import logging
import warnings
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageOps
from tifffile import TiffFile

from parafovea.errors import ParafoveaError
from parafovea.media import image_tags, tiff
from parafovea.media.colour import (
    Samples,
    convert_rgb_to_srgb,
    convert_samples_to_srgb,
    expand_narrow_range,
)
from parafovea.media.formats import RAW_EXTENSIONS

MAX_PIXELS = 175_000_000  # just below Pillow's own limit
SIZE_LIMIT_ERROR = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
GRAY = 128  # the background for alpha compositing
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
JPEG_SIGNATURE = b"\xff\xd8\xff"
EXIF_SIGNATURE = b"Exif\0\0"
MAX_JPEG_SEGMENT_BYTES = 2**16

pillow_heif.register_heif_opener()
for library in ("tifffile", "imagecodecs"):  # their warnings are harmless and name no file
    logging.getLogger(library).setLevel(logging.CRITICAL)


def read_rgb(path: Path) -> Image.Image:
    """Return the first frame of `path` in sRGB. Raises ParafoveaError with the path and cause."""
    return convert_rgb_to_srgb(*read_unconverted(path))


def read_unconverted(path: Path) -> tuple[Image.Image, bytes | None]:
    """Return the oriented RGB image, and any ICC profile that is still to be applied.

    `convert_rgb_to_srgb` is slower than decoding a JPEG, and selection converts only a thumbnail.
    """
    try:
        if path.suffix.lower() in RAW_EXTENSIONS:  # most would decode to their preview
            raise ValueError(tiff.RAW_FILE_ERROR)
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # on damaged EXIF
            is_tiff = file.read(4) in tiff.SIGNATURES
            file.seek(0)
            image, profile = _read_tiff(file) if is_tiff else _read_with_pillow(file)
        if image.mode == "RGBA":
            background = Image.new("RGBA", image.size, (GRAY, GRAY, GRAY, 255))
            image = Image.alpha_composite(background, image).convert("RGB")
        image.info = {}  # a file saved from it must not inherit tags that were applied
        if profile:  # validate it here, where the error can name `path`
            convert_rgb_to_srgb(Image.new("RGB", (1, 1)), profile)
        return image, profile
    except Image.DecompressionBombError:
        cause = SIZE_LIMIT_ERROR
    except Image.UnidentifiedImageError:
        cause = f"not an image in any of {', '.join(FORMATS)}"
    except MemoryError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
    except Exception as error:  # a decoder can raise nearly anything on a damaged file
        cause = f"it is damaged ({type(error).__name__}: {error})"
    raise ParafoveaError(f"{path}: {cause}")


def _read_tiff(file: BinaryIO) -> tuple[Image.Image, bytes | None]:
    with TiffFile(file) as tiff_file:
        page = tiff.find_main_page(tiff_file)
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise ValueError(SIZE_LIMIT_ERROR)
        if tiff.should_use_pillow(page):
            return _read_with_pillow(file)
        image = convert_samples_to_srgb(tiff.read_samples(page), page.iccprofile)
        return image_tags.apply_orientation(image, page.tags.valueof("Orientation", 1)), None


def _open_with_pillow(file: BinaryIO) -> Image.Image:
    try:
        return Image.open(file, formats=FORMATS)
    except Image.UnidentifiedImageError:
        file.seek(0)
        if file.read(len(JPEG_SIGNATURE)) != JPEG_SIGNATURE:
            raise
    # Pillow rejects a whole JPEG for a damaged resolution in its EXIF, so mask the marker.
    data = JPEG_SIGNATURE + file.read()
    masked_data = data.replace(EXIF_SIGNATURE, bytes(len(EXIF_SIGNATURE)), 1)
    image = Image.open(BytesIO(masked_data), formats=["JPEG"])
    image.info["exif"] = data[data.index(EXIF_SIGNATURE) :][:MAX_JPEG_SEGMENT_BYTES]
    return image


def _read_with_pillow(file: BinaryIO) -> tuple[Image.Image, bytes | None]:
    image = _open_with_pillow(file)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(SIZE_LIMIT_ERROR)
    image.load()
    orientation = image_tags.read_orientation(image)
    profile = None if image.mode == "LAB" else image_tags.read_profile(image, file)
    samples = _decode_unsupported_depth(image, file)
    if image_tags.is_narrow_range(image, file):
        samples = expand_narrow_range(samples or _extract_samples(image))
    if samples or image.mode != "RGB" or image.has_transparency_data:
        converted = convert_samples_to_srgb(samples or _extract_samples(image), profile)
        return image_tags.apply_orientation(converted, orientation), None
    return image_tags.apply_orientation(image.copy(), orientation), profile


def _decode_unsupported_depth(image: Image.Image, file: BinaryIO) -> Samples | None:
    """Decode a bit depth that Pillow decodes incorrectly, or return None for any other."""
    if image.format not in ("PNG", "JPEG2000") or image.mode == "P":
        return None
    file.seek(0)
    data = file.read()
    if image.format == "PNG":
        # Pillow truncates 16-bit colour, and applies tRNS only at 8 bits.
        bits = data[24]
        if bits == 16 or (bits < 8 and image.has_transparency_data):
            return Samples.from_interleaved(imagecodecs.png_decode(data))
    elif image.mode in ("RGB", "RGBA", "LA"):
        # Above 8 bits Pillow rounds white up to 256, which overflows to black.
        bits = data[data.index(b"\xff\x4f\xff\x51") + 42] + 1  # from the codestream's header
        if bits > 16:
            raise ValueError(tiff.SAMPLE_TYPE_ERROR)
        if bits > 8:
            values = imagecodecs.jpeg2k_decode(data).astype(np.uint32) + 2 ** (bits - 9)
            return Samples.from_interleaved((values >> (bits - 8)).clip(0, 255).astype(np.uint8))
    return None


def _extract_samples(image: Image.Image) -> Samples:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError(tiff.SAMPLE_TYPE_ERROR)
        return Samples.from_interleaved(values.astype(np.uint16))
    if image.mode == "CMYK":
        return Samples(np.asarray(image))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return Samples.from_interleaved(np.asarray(image.convert(mode)))


def scale_to_short_side(height: int, width: int, side: int) -> tuple[int, int]:
    scale = side / min(height, width)
    return round(height * scale), round(width * scale)


def resize_image(image: Image.Image, shape: tuple[int, int]) -> NDArray[np.uint8]:
    """Resample bicubically to `shape`, which is (height, width)."""
    return np.array(image.resize(shape[::-1], Image.Resampling.BICUBIC))


def crop_centre_square(image: Image.Image, side: int) -> NDArray[np.uint8]:
    """Crop the largest central square, and resample it to `side` pixels."""
    return np.array(ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC))
