"""Decode TIFF files with tifffile, because Pillow silently misreads many layouts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile, TiffPage

from parafovea.media.colour import Samples

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SAMPLE_TYPE_ERROR = (
    "signed, 32-bit and floating-point pixels have no fixed white; save it with 8 or 16 bits"
)
RAW_FILE_ERROR = "it is a camera raw file; export it as JPEG, PNG or TIFF"
_CHANNEL_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}


def find_main_page(tiff: TiffFile) -> TiffPage:
    """Return the first page that is not a reduced-resolution preview."""
    if tiff.pages.first.is_dng:
        raise ValueError(RAW_FILE_ERROR)
    for frame in tiff.pages:
        page = frame.aspage()
        if not page.is_reduced:
            return page
    if tiff.pages.first.subifds:
        raise ValueError("its pages are only previews; export it as a plain TIFF")
    return tiff.pages.first


def should_use_pillow(page: TiffPage) -> bool:
    """At 8 bits Pillow converts YCbCr and Lab, and decodes more JPEG variants than tifffile."""
    is_ycbcr_or_lab = page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB)
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    has_raw_planes = page.shaped[0] > 1 and page.compression == COMPRESSION.NONE
    is_supported = page.bitspersample == 8 and page.index == 0 and not has_raw_planes
    return is_supported and (is_ycbcr_or_lab or is_jpeg)


def _scale_to_full_range(values: NDArray[Any], bits: int) -> NDArray[Any]:
    dtype = np.uint8 if bits <= 8 else np.uint16
    levels = np.rint(np.linspace(0, np.iinfo(dtype).max, 2**bits)).astype(dtype)
    return values if bits in (8, 16) else levels[values.astype(dtype)]


def _unpremultiply_alpha(colour: NDArray[Any], alpha: NDArray[Any]) -> NDArray[np.uint8]:
    shift = 8 * (colour.itemsize - 1)
    opacity = np.maximum(alpha >> shift, 1)[..., None]
    return np.minimum((colour >> shift).astype(np.uint16) * 255 // opacity, 255).astype(np.uint8)


def read_samples(page: TiffPage) -> Samples:
    bits = page.bitspersample
    photometric = page.photometric
    if not isinstance(bits, int):
        raise ValueError("its channels differ in depth; save it with 8 or 16 bits")
    if page.sampleformat != SAMPLEFORMAT.UINT or bits > 16:
        raise ValueError(SAMPLE_TYPE_ERROR)
    channels = _CHANNEL_COUNTS.get(PHOTOMETRIC(photometric), 0)
    extra_samples = page.extrasamples or (EXTRASAMPLE.UNASSALPHA,) * (
        page.samplesperpixel - channels
    )
    has_alpha = bool(extra_samples) and extra_samples[0] != EXTRASAMPLE.UNSPECIFIED
    if not 0 < channels <= page.samplesperpixel <= channels + (1 if channels == 1 else 3):
        raise ValueError(
            f"its colours ({PHOTOMETRIC(photometric).name}, {page.samplesperpixel} channels "
            f"of {bits} bits) have no known sRGB form; save it as gray or RGB"
        )
    if page.imagedepth > 1:
        raise ValueError("it is a volume; save one slice of it")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (plane, row, column, channel)
    raw_values = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    values = _scale_to_full_range(raw_values, bits)
    colour = values[..., :channels]
    alpha = values[..., channels] if has_alpha else None
    if photometric == PHOTOMETRIC.MINISWHITE:
        colour = ~colour
    elif photometric == PHOTOMETRIC.PALETTE:
        if page.colormap is None:
            raise ValueError("its palette is missing")
        # The specification requires 16 bits here, but some programs write 8.
        palette = page.colormap.T.astype(np.uint8 if page.colormap.max() < 256 else np.uint16)
        colour = palette[raw_values[..., 0].astype(np.uint16)]
    if alpha is not None and extra_samples[0] == EXTRASAMPLE.ASSOCALPHA:
        colour = _unpremultiply_alpha(colour, alpha)
    return Samples(colour, alpha)
