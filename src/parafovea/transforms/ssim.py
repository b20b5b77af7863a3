"""SSIM (Wang et al. 2004) on luminance, without downsampling."""

import torch
from torch import Tensor

from parafovea.transforms.blur import build_gaussian_matrix
from parafovea.transforms.pixels import compute_luminance

RADIUS = 5
SIGMA = 1.5
C1 = 0.01**2
C2 = 0.03**2


def _compute_local_mean(maps: Tensor) -> Tensor:
    vertical, horizontal = (
        build_gaussian_matrix(side, SIGMA, RADIUS, maps.device)[RADIUS:-RADIUS]
        for side in maps.shape[-2:]
    )
    return vertical @ (maps @ horizontal.T)


def compute_ssim_map(reference: Tensor, distorted: Tensor) -> Tensor:
    """Return (N, H - 10, W - 10) SSIM of (N, 3, H, W) inputs, for valid 11 × 11 windows."""
    # Centred, so that float32 keeps small variances.
    x, y = compute_luminance(reference)[:, 0] - 0.5, compute_luminance(distorted)[:, 0] - 0.5
    mean_x, mean_y, squares, product = _compute_local_mean(
        torch.stack([x, y, x * x + y * y, x * y])
    )
    structure = (2 * (product - mean_x * mean_y) + C2) / (squares - mean_x**2 - mean_y**2 + C2)
    mean_x, mean_y = mean_x + 0.5, mean_y + 0.5
    return structure * (2 * mean_x * mean_y + C1) / (mean_x**2 + mean_y**2 + C1)


def compute_ssim(reference: Tensor, distorted: Tensor) -> Tensor:
    return compute_ssim_map(reference, distorted).mean((1, 2))
