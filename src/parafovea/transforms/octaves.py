"""Render a large texture coarse to fine, one octave at a time.

The codec's receptive field is a few dozen pixels, so one pass renders a large window as fine grain.
"""

import math

import torch.nn.functional as F
from torch import Tensor

from parafovea.transforms.geometry import Shape
from parafovea.transforms.pixels import compute_luminance

OCTAVE_TOLERANCE = (
    0.2  # octaves by which the steps may fall short, so that 1080 px is two steps from 256
)


def get_coarser_shape(shape: Shape, native_side: int) -> Shape | None:
    """Return the next of equal steps down to `native_side`, or None if `shape` is near it."""
    octaves = math.log2(min(shape) / native_side)
    step_count = math.ceil(octaves - OCTAVE_TOLERANCE)
    if step_count < 1:
        return None
    zoom = 2 ** (-octaves / step_count)
    return round(shape[0] * zoom), round(shape[1] * zoom)


def resample_like(images: Tensor, like: Tensor) -> Tensor:
    """Resample `images` to the size of `like` without clamping, so differences are valid input."""
    return F.interpolate(images, like.shape[-2:], mode="bicubic", antialias=True)


def replace_low_frequencies(coarse: Tensor, fine: Tensor) -> Tensor:
    """Return `fine` with its low frequencies replaced, so that it downsamples to `coarse`."""
    fine = fine + resample_like(coarse - resample_like(fine, coarse), fine)
    # Resampling attenuates the top octave of `coarse`. Restore luminance only: chroma adds speckle.
    return (
        fine + resample_like(compute_luminance(coarse - resample_like(fine, coarse)), fine)
    ).clamp(0, 1)
