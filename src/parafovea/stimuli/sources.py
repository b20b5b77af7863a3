"""Decode a source image and resample it to the output's shape."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import TiffFile

from parafovea.media.reading import GRAY, read_rgb, resize_image
from parafovea.media.tiff import SIGNATURES as TIFF_SIGNATURES
from parafovea.stimuli.options import FitMode
from parafovea.stimuli.placement import Placement, place_source
from parafovea.stimuli.specs import RenderPlan
from parafovea.transforms.codec.noise import hash_pixels


@dataclass(frozen=True)
class SourceImage:
    placement: Placement
    content_hash: str  # of the pixels in `placement.source_box`
    # (zoom × height, zoom × width, 3), where the output is (height, width)
    pixels_by_zoom: dict[int, NDArray[np.uint8]]
    has_more_frames: bool
    study_pixels: NDArray[np.uint8] | None  # for a codec that `resizes_like_study`


def read_source(
    path: Path, plan: RenderPlan, zooms: Iterable[int], resizes_like_study: bool
) -> SourceImage:
    """Read the first frame of `path` at each multiple of the output's size. Thread-safe."""
    image = read_rgb(path)
    placement = place_source((image.height, image.width), plan.viewing, plan.fit_mode)
    plan.viewing.get_field_of_view(
        placement.output_shape
    )  # raises if the field of view is out of range
    study_pixels = None
    if resizes_like_study:
        is_padded = plan.fit_mode != FitMode.CROP
        study_pixels = (
            _resample(image, placement, 1) if is_padded else plan.viewing.fit_image(image)
        )
    if placement.is_cropped:
        image = image.crop(placement.source_box)
    pixels_by_zoom = {zoom: _resample(image, placement, zoom) for zoom in zooms}
    content_hash = hash_pixels(np.asarray(image))
    return SourceImage(
        placement, content_hash, pixels_by_zoom, _has_more_frames(path), study_pixels
    )


def _resample(image: Image.Image, placement: Placement, zoom: int) -> NDArray[np.uint8]:
    height, width = (zoom * side for side in placement.output_shape)
    left, top, right, bottom = (zoom * edge for edge in placement.output_box)
    pixels = np.full((height, width, 3), GRAY, np.uint8)
    pixels[top:bottom, left:right] = resize_image(image, (bottom - top, right - left))
    return pixels


def _has_more_frames(path: Path) -> bool:
    """Previews in a TIFF and the auxiliary images in a camera's JPEG (MPO) are not frames."""
    with path.open("rb") as file:
        is_tiff = file.read(4) in TIFF_SIGNATURES
    if is_tiff:
        with TiffFile(path) as tiff:
            return sum(not page.aspage().is_reduced for page in tiff.pages) > 1
    try:
        with Image.open(path) as image:
            return image.format != "MPO" and getattr(image, "is_animated", False)
    except OSError:  # `read_rgb` also reads JPEGs with EXIF data that Pillow rejects
        return False
