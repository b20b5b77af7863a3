"""Convert decoded samples from their colour space to 8-bit sRGB."""

import io
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

SRGB = imagecodecs.cms_profile("srgb")
ADOBE_RGB = imagecodecs.cms_profile("adobergb")
_CHANNEL_COUNTS = {b"GRAY": 1, b"RGB ": 3, b"CMYK": 4}  # by the colour space in a profile's header
_COLOUR_SPACES = {1: "gray", 3: "rgb", 4: "cmyk"}
# Chromaticities of white, red, green and blue, by ITU-T H.273 code point. 2 is "unspecified".
_D65 = (0.3127, 0.329)
SRGB_PRIMARIES = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_PRIMARIES = {
    **dict.fromkeys((0, 1, 2), SRGB_PRIMARIES),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    **dict.fromkeys((6, 7), (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07)),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
# None is sRGB's transfer function, which viewers also use for those of SDR video.
_GAMMAS = {**dict.fromkeys((0, 1, 2, 6, 7, 13, 14, 15)), 4: 2.2, 5: 2.8, 8: 1.0}
_PROBE_LEVELS = (0, 8, 24, 64, 128, 192, 255)


@dataclass
class Samples:
    colour: NDArray[Any]  # (height, width, 1, 3 or 4): gray, RGB or CMYK, in 8 or 16 bits
    alpha: NDArray[Any] | None = None  # (height, width), not premultiplied

    @classmethod
    def from_interleaved(cls, values: NDArray[Any]) -> Samples:
        """Split gray or RGB `values` from their optional last channel, which is alpha."""
        values = np.atleast_3d(values)
        return cls(values) if values.shape[2] % 2 else cls(values[..., :-1], values[..., -1])


@lru_cache(maxsize=64)
def build_rgb_profile(primaries: tuple[float, ...], gamma: float | None) -> bytes:
    """Build an RGB profile with a power-law curve, or with sRGB's curve if `gamma` is None."""
    encoded = np.linspace(0, 1, 1024)
    linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    return imagecodecs.cms_profile(
        "rgb",
        whitepoint=primaries[:2],
        primaries=primaries[2:],
        transferfunction=np.rint(65535 * linear).astype(np.uint16) if gamma is None else None,
        gamma=gamma,
    )


def is_supported_space(primaries: int, transfer: int) -> bool:
    """Return whether both code points are supported, and neither is reserved or unspecified."""
    is_supported = primaries in _PRIMARIES and transfer in _GAMMAS
    return is_supported and {primaries, transfer}.isdisjoint((0, 2))


def expand_narrow_range(samples: Samples) -> Samples:
    """Map video levels (16 to 235 at 8 bits) to the full range. Alpha always has the full range."""
    dtype = samples.colour.dtype
    maximum = np.iinfo(dtype).max
    levels = np.arange(maximum + 1) * 256 / (maximum + 1)
    lookup_table = np.rint(maximum * ((levels - 16) / 219).clip(0, 1)).astype(dtype)
    return Samples(lookup_table[samples.colour], samples.alpha)


def build_cicp_profile(primaries: int, transfer: int) -> bytes:
    """Build the profile for the H.273 code points of a HEIC, AVIF or PNG file."""
    if primaries not in _PRIMARIES or transfer not in _GAMMAS:
        description = "an HDR image" if transfer in (16, 18) else "in a rare colour space"
        raise ValueError(f"it is {description}, which has no one sRGB form; export it as sRGB")
    return build_rgb_profile(_PRIMARIES[primaries], _GAMMAS[transfer])


def _apply_profile(colour: NDArray[Any], profile: bytes) -> NDArray[np.uint8]:
    """Convert to sRGB without Little CMS's optimisations, which are inaccurate in the shadows."""
    return imagecodecs.cms_transform(
        colour[..., 0] if colour.shape[2] == 1 else colour,
        profile,
        SRGB,
        colorspace=_COLOUR_SPACES[colour.shape[2]],
        planar=False,
        outcolorspace="rgb",
        outdtype=np.uint8,
        flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE,
    )


@lru_cache(maxsize=64)
def _count_profile_channels(profile: bytes) -> int:
    """Return 0 for a profile that equals sRGB up to rounding, which must not change any pixel."""
    try:
        channel_count = _CHANNEL_COUNTS[profile[16:20]]
        probe = np.array([list(product(_PROBE_LEVELS, repeat=channel_count))], np.uint8)
        converted = _apply_profile(probe, profile).astype(int)
    except KeyError, imagecodecs.CmsError:
        raise ValueError("its colour profile is damaged; save it again as sRGB") from None
    return channel_count if channel_count == 4 or np.abs(converted - probe).mean() > 1 else 0


@lru_cache(maxsize=64)
def _build_rgb_transform(profile: bytes) -> ImageCms.ImageCmsTransform:
    return ImageCms.buildTransform(io.BytesIO(profile), io.BytesIO(SRGB), "RGB", "RGB")


def convert_rgb_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert an 8-bit RGB image in place. This is faster than `convert_samples_to_srgb`."""
    if profile and _count_profile_channels(profile) == 3:
        _build_rgb_transform(profile).apply_in_place(image)
        image.info = {}
    return image


def _truncate_to_uint8(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Truncate as Pillow does, because splits depend on the pixel values."""
    return values if values.dtype == np.uint8 else (values >> 8).astype(np.uint8)


def _convert_without_profile(colour: NDArray[Any]) -> Image.Image:
    height, width, channel_count = colour.shape
    if channel_count == 1 and colour.dtype != np.uint8:
        colour = ((colour.astype(np.uint32) + 128) // 257).astype(np.uint8)
    mode = {1: "L", 3: "RGB", 4: "CMYK"}[channel_count]
    return Image.frombytes(mode, (width, height), _truncate_to_uint8(colour).tobytes()).convert(
        "RGB"
    )


def convert_samples_to_srgb(samples: Samples, profile: bytes | None) -> Image.Image:
    """Return an RGB image, or an RGBA image if `samples` has alpha."""
    colour = samples.colour
    profile_channel_count = _count_profile_channels(profile) if profile else 0
    if profile_channel_count == 3 and colour.shape[2] == 1:
        colour = colour.repeat(3, axis=2)
    # A profile with another channel count is stale after a conversion. Viewers also ignore it.
    if not profile or profile_channel_count != colour.shape[2]:
        image = _convert_without_profile(colour)
    elif profile_channel_count == 3 and colour.dtype == np.uint8:
        image = convert_rgb_to_srgb(_convert_without_profile(colour), profile)
    else:
        image = _convert_without_profile(_apply_profile(colour, profile))
    if samples.alpha is not None:
        image.putalpha(Image.fromarray(_truncate_to_uint8(samples.alpha)))
    return image
