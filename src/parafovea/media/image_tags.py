"""Read an image's orientation and colour space from its metadata."""

import struct
from contextlib import suppress
from typing import BinaryIO

from PIL import ExifTags, Image

from parafovea.media import colour
from parafovea.media.colour_headers import read_cicp, read_jp2_profile

_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_INTEGER_FORMATS = {1: "B", 3: "H", 4: "L", 8: "h", 9: "l"}  # by the type of an EXIF entry


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    return (
        image.transpose(_TRANSPOSITIONS[orientation]) if orientation in _TRANSPOSITIONS else image
    )


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, or 1 if there is none."""
    # Pillow stops at the first corrupt EXIF entry, and would miss an orientation after it.
    with suppress(KeyError, struct.error):
        exif = (image.info.get("exif") or b"").removeprefix(b"Exif\0\0")
        byte_order = {b"II": "<", b"MM": ">"}[exif[:2]]
        (ifd_offset,) = struct.unpack_from(byte_order + "L", exif, 4)
        (entry_count,) = struct.unpack_from(byte_order + "H", exif, ifd_offset)
        for offset in range(ifd_offset + 2, ifd_offset + 2 + 12 * entry_count, 12):
            tag, entry_type = struct.unpack_from(byte_order + "HH", exif, offset)
            if tag == ExifTags.Base.Orientation:
                value_format = byte_order + _INTEGER_FORMATS[entry_type]
                return int(struct.unpack_from(value_format, exif, offset + 8)[0])
    with suppress(Exception):  # damaged EXIF can raise nearly anything
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))  # also from XMP
    return 1


def _read_code_points(image: Image.Image, file: BinaryIO) -> tuple[int, ...] | None:
    if nclx := image.info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    if image.format == "PNG" and (cicp := read_cicp(file)):
        return cicp.primaries, cicp.transfer
    if image.format != "AVIF":
        return None
    file.seek(0)
    # Pillow does not expose this box.
    _, marker, box_data = file.read(65536).partition(b"colrnclx")
    return struct.unpack_from(">HH", box_data) if marker else None


def is_narrow_range(image: Image.Image, file: BinaryIO) -> bool:
    cicp = read_cicp(file) if image.format == "PNG" else None
    return cicp is not None and not cicp.is_full_range


def _has_adobe_rgb_exif(image: Image.Image) -> bool:
    """Cameras embed no profile for it. An editor that converts to sRGB resets ColorSpace."""
    if b"R03" in (image.info.get("exif") or b""):
        with suppress(Exception):
            exif = image.getexif()
            is_uncalibrated = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ColorSpace] == 0xFFFF
            index = exif.get_ifd(ExifTags.IFD.Interop)[ExifTags.Interop.InteropIndex]
            return bool(is_uncalibrated and index == "R03")
    return False


def read_profile(image: Image.Image, file: BinaryIO) -> bytes | None:
    """Return the embedded ICC profile, or one built from other metadata. None means sRGB."""
    info = image.info
    code_points = _read_code_points(image, file)
    profile = read_jp2_profile(file) if image.format == "JPEG2000" else info.get("icc_profile")
    # PNG's third edition ranks cICP above iCCP, if the decoder understands its code points.
    if profile and not (
        image.format == "PNG" and code_points and colour.is_supported_space(*code_points)
    ):
        return bytes(profile)
    if code_points:
        return colour.build_cicp_profile(*code_points)
    if image.format == "PNG" and info.get("gamma") and "srgb" not in info:
        gamma = 1 / info["gamma"]  # 2.2 is how most programs write sRGB
        primaries = info.get("chromaticity", colour.SRGB_PRIMARIES)
        return colour.build_rgb_profile(primaries, None if abs(gamma - 2.2) < 0.05 else gamma)
    return colour.ADOBE_RGB if _has_adobe_rgb_exif(image) else None
