"""Visual Information Fidelity (Sheikh & Bovik 2006) on luminance.

This is the paper's wavelet model. piq and torchmetrics have only the pixel approximation, VIFp,
which scores a strong blur almost twice as high.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyrtools
import torch
import torch.nn.functional as F
from torch import Tensor

from parafovea.quality.luminance import is_flat, to_grey_levels

WINDOWS = (17, 9, 5, 3)  # for estimating the distortion, from the finest scale to the coarsest
ORIENTATIONS = [0, 3]  # vertical and horizontal, of the pyramid's six
BLOCK = 3
NEURAL_NOISE = 0.4
ROUNDING_VARIANCE = 1e-12


@lru_cache(maxsize=4)
def _build_filters(device: torch.device) -> tuple[Tensor, ...]:
    """The first low-pass, the low-pass between scales and the band-passes, each (count, k, k)."""
    taps = pyrtools.steerable_filters("sp5_filters")
    bands = taps["bfilts"].T.reshape(6, 7, 7).swapaxes(1, 2)[ORIENTATIONS]
    kernels = (taps["lo0filt"][None], taps["lofilt"][None], bands)
    return tuple(torch.from_numpy(np.array(k, dtype=np.float64)).to(device) for k in kernels)


def _correlate_kernels(maps: Tensor, kernels: Tensor, stride: int = 1) -> Tensor:
    padded = F.pad(maps, [kernels.shape[-1] // 2] * 4, mode="reflect")
    return F.conv2d(padded, kernels[:, None], stride=stride)


def _iterate_scales(images: Tensor) -> Iterator[Tensor]:
    """Each scale of the steerable pyramid as (N, 2, h, w), cut to whole blocks."""
    first, low_pass, band_passes = _build_filters(images.device)
    low = _correlate_kernels(to_grey_levels(images), first)
    for level in range(len(WINDOWS)):
        if level:
            low = _correlate_kernels(low, low_pass, stride=2)
        height, width = (side - side % BLOCK for side in low.shape[-2:])
        yield _correlate_kernels(low, band_passes)[..., :height, :width]


def _estimate_source_variances(bands: Tensor) -> Tensor:
    """The scale mixture's variance along each block's nine axes: (N, 2, 9, rows, columns)."""

    def unfold_blocks(stride: int) -> Tensor:
        return bands.unfold(2, BLOCK, stride).unfold(3, BLOCK, stride).flatten(4)

    samples = unfold_blocks(1).flatten(2, 3)
    samples = samples - samples.mean(2, keepdim=True)
    variances, axes = torch.linalg.eigh(samples.mT @ samples / samples.shape[2])
    # Stripes leave some axes without variance.
    inverse = torch.where(variances > ROUNDING_VARIANCE, 1 / variances, 0)
    whitened = (unfold_blocks(BLOCK) @ axes[:, :, None]).square() * inverse[:, :, None, None]
    return variances.clamp_min(0)[..., None, None] * whitened.mean(-1)[:, :, None]


def _fit_gain_and_noise(x: Tensor, y: Tensor, window: int, margin: int) -> tuple[Tensor, Tensor]:
    """Fit y = gain · x + noise around each block that is `margin` blocks from the border."""
    start = margin * BLOCK + BLOCK // 2 - window // 2
    x, y = (bands[..., start:-start, start:-start] for bands in (x, y))
    mean_x, mean_y, xx, yy, xy = (
        F.avg_pool2d(maps, window, BLOCK) for maps in (x, y, x * x, y * y, x * y)
    )
    variance = xx - mean_x**2
    covariance = xy - mean_x * mean_y
    gain = torch.where(variance > ROUNDING_VARIANCE, covariance / variance, 0).clamp_min(0)
    return gain, (yy - mean_y**2 - gain * covariance).clamp_min(0)


def compute_vif(reference: Tensor, distorted: Tensor) -> Tensor:
    """Return the fraction of the reference's information that survives, or NaN if it is flat."""
    surviving, original = reference.new_zeros(2, len(reference), dtype=torch.float64)
    for x, y, window in zip(
        _iterate_scales(reference), _iterate_scales(distorted), WINDOWS, strict=True
    ):
        margin = math.ceil(window // 2 / BLOCK)
        if min(x.shape[-2:]) <= 2 * margin * BLOCK:
            break
        source = _estimate_source_variances(x)[..., margin:-margin, margin:-margin]
        gain, noise = _fit_gain_and_noise(x, y, window, margin)
        snr_gain = (gain.square() / (noise + NEURAL_NOISE))[:, :, None]
        surviving += torch.log1p(source * snr_gain).flatten(1).sum(1)
        original += torch.log1p(source / NEURAL_NOISE).flatten(1).sum(1)
    return (surviving / original).masked_fill(is_flat(reference), torch.nan)
