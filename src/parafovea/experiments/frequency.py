"""Keep only low or only high spatial frequencies."""

import math

from torch import Tensor

from parafovea.experiments.interface import Batch
from parafovea.transforms.blur import apply_uniform_blur
from parafovea.transforms.pixels import compute_luminance


def low_pass(batch: Batch, sigma: float) -> Tensor:
    return apply_uniform_blur(batch.images, sigma * batch.size / 256)


def high_pass(batch: Batch, sigma: float) -> Tensor:
    """σ is in pixels at every size: scaled down, it would leave a blank."""
    if math.isinf(sigma):
        return batch.images
    images = batch.images.contiguous()
    detail = images.sub_(apply_uniform_blur(images, sigma))
    return detail.add_(batch.test_set.mean_colour() - detail.mean((2, 3), keepdim=True))


def low_pass_gray(batch: Batch, sigma: float) -> Tensor:
    return compute_luminance(low_pass(batch, sigma))


def high_pass_gray(batch: Batch, sigma: float) -> Tensor:
    return compute_luminance(high_pass(batch, sigma))
