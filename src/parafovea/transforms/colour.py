"""Restore the source's colours in a decoded image, since VGG features encode colour poorly."""

import torch
from torch import Tensor

from parafovea.transforms.blur import apply_uniform_blur
from parafovea.transforms.pixels import compute_luminance

SIGMA = 2.0  # px; half a feature cell
FLAT_CONTRAST = 0.5 / 255  # RMS; a region with less contrast counts as flat


def compute_colour_correction(source: Tensor, decoded: Tensor) -> Tensor:
    """Return the offset for `decoded`: its low-pass error, or full error where `source` is flat."""
    error = source - decoded
    detail = (source - apply_uniform_blur(source, SIGMA)).square().mean(1, keepdim=True)
    flatness = 1 / (1 + apply_uniform_blur(detail, SIGMA) / FLAT_CONTRAST**2)
    return torch.lerp(apply_uniform_blur(error, SIGMA), error, flatness)


def preserve_grayscale(rendered: Tensor, sources: Tensor) -> Tensor:
    """Convert each image of `rendered` to grayscale if its source is grayscale."""
    is_gray = (sources == sources[:, :1]).flatten(1).all(1)
    return torch.where(
        is_gray.view(-1, 1, 1, 1), compute_luminance(rendered).clamp(max=1), rendered
    )
