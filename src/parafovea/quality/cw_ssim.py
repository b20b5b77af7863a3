"""Complex-wavelet SSIM (Wang & Simoncelli 2005; Sampat et al. 2009) on luminance."""

import warnings
from functools import lru_cache

import torch
import torch.nn.functional as F
from plenoptic.process import SteerablePyramidFreq
from torch import Tensor

from parafovea.quality.luminance import to_grey_levels

LEVELS = 4
ORIENTATIONS = 8
WINDOW = 7
STABILISER = 1e-10  # above the rounding error of a flat image's bands, far below any real energy


@lru_cache(maxsize=4)
def _build_pyramid(shape: tuple[int, int], device: torch.device) -> SteerablePyramidFreq:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Reconstruction will not be perfect")
        pyramid = SteerablePyramidFreq(shape, LEVELS, ORIENTATIONS - 1, is_complex=True)
    return pyramid.to(device, torch.float64)


def _compute_coarsest_bands(images: Tensor) -> Tensor:
    """(N, 3, H, W) to complex (N, ORIENTATIONS, H / 8, W / 8)."""
    pyramid = _build_pyramid(tuple(images.shape[-2:]), images.device)
    return pyramid(to_grey_levels(images), scales=[LEVELS - 1])[LEVELS - 1][:, 0]


def _compute_local_mean(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, WINDOW, stride=1)


def _build_centre_weights(band_side: int, device: torch.device) -> Tensor:
    length = band_side - WINDOW + 1
    offsets = torch.arange(length, dtype=torch.float64, device=device) - (length - 1) / 2
    return torch.softmax(-0.5 * (offsets / (band_side / 4)) ** 2, dim=0)


def compute_cw_ssim(reference: Tensor, distorted: Tensor) -> Tensor:
    x, y = _compute_coarsest_bands(reference), _compute_coarsest_bands(distorted)
    product = x * y.conj()
    correlation = torch.hypot(_compute_local_mean(product.real), _compute_local_mean(product.imag))
    energy = _compute_local_mean(x.abs().square() + y.abs().square())
    similarity = (2 * correlation + STABILISER) / (energy + STABILISER)
    row_weights, column_weights = (_build_centre_weights(side, x.device) for side in x.shape[-2:])
    return similarity.mean(1) @ column_weights @ row_weights
