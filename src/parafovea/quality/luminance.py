"""Luminance on the 0–255 scale, and the two metrics that compare it pixel by pixel."""

import math

import torch
from torch import Tensor

from parafovea.transforms.pixels import compute_luminance

LEVELS = 256
# Bytes give luminances in steps of 0.001. Half a step more rounds ties up on every device.
ROUND_HALF_UP = 0.5005
FLAT_RANGE = 1e-3


def to_grey_levels(images: Tensor) -> Tensor:
    """(N, 3, H, W) in [0, 1] to (N, 1, H, W) in [0, 255], float64 and not rounded."""
    return compute_luminance(images.double()).mul_(255).contiguous()


def is_flat(images: Tensor) -> Tensor:
    grey = to_grey_levels(images).flatten(1)
    return grey.amax(1) - grey.amin(1) < FLAT_RANGE


def compute_mse(reference: Tensor, distorted: Tensor) -> Tensor:
    return (to_grey_levels(reference) - to_grey_levels(distorted)).square().mean((1, 2, 3))


def _compute_entropy(probabilities: Tensor) -> Tensor:
    return torch.special.entr(probabilities).flatten(1).sum(1) / math.log(2)


def compute_mutual_information(reference: Tensor, distorted: Tensor) -> Tensor:
    """In bits, from the joint histogram of 256 × 256 grey levels."""
    x, y = ((to_grey_levels(i).flatten(1) + ROUND_HALF_UP).long() for i in (reference, distorted))
    counts = x.new_zeros(len(x), LEVELS**2).scatter_add_(1, x * LEVELS + y, torch.ones_like(x))
    joint = counts.view(-1, LEVELS, LEVELS).double() / x.shape[1]
    return (
        _compute_entropy(joint.sum(1)) + _compute_entropy(joint.sum(2)) - _compute_entropy(joint)
    ).clamp_min(0)
