"""Conversions between stored pixels and the tensors that transforms take."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from parafovea.errors import ParafoveaError

REC_601 = (0.299, 0.587, 0.114)
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
MAX_OVERSHOOT = 0.1  # of a patch's mean beyond [0, 1]
MAX_OVERSHOOT_FRACTION = 0.01  # the fraction of patches that may exceed it


def to_float_images(
    pixels: NDArray[np.uint8] | Tensor, device: torch.device | str = "cpu"
) -> Tensor:
    """(N, H, W, 3) bytes to (N, 3, H, W) floats in [0, 1]."""
    return torch.as_tensor(pixels).to(device).permute(0, 3, 1, 2).float().div_(255)


def to_uint8_pixels(images: Tensor) -> Tensor:
    """(N, 3, H, W) floats to (N, H, W, 3) bytes, clipped and rounded."""
    return (images * 255).round_().clamp_(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def quantise_images(images: Tensor) -> Tensor:
    """Round `images` to 8 bits, as storing and reading them would."""
    return (images * 255).round_().clamp_(0, 255).div_(255)


def compute_luminance(images: Tensor) -> Tensor:
    """(N, 3, H, W) to (N, 1, H, W)."""
    red, green, blue = images.split(1, dim=1)
    return (red * REC_601[0]).add_(green, alpha=REC_601[1]).add_(blue, alpha=REC_601[2])


def resize_images(images: Tensor, shape: tuple[int, int]) -> Tensor:
    """Antialiased bicubic resampling, with Pillow's kernel."""
    if images.shape[-2:] == shape:
        return images
    return F.interpolate(images, shape, mode="bicubic", antialias=True).clamp(0, 1)


def validate_images(result: object, inputs: Tensor, source_name: str) -> Tensor:
    """Validate a transform's or experiment's `result`; return RGB floats on the input's device."""
    images = torch.as_tensor(result.copy()) if isinstance(result, np.ndarray) else result
    if not (
        isinstance(images, Tensor)
        and images.is_floating_point()
        and images.ndim == 4
        and images.shape[:2] in ((len(inputs), 3), (len(inputs), 1))
    ):
        actual = (
            f"{images.dtype} {tuple(images.shape)}" if isinstance(images, Tensor) else type(images)
        )
        raise ParafoveaError(
            f"{source_name} must return floats of shape ({len(inputs)}, 3, H, W), not {actual}."
        )
    images = images.detach().to(inputs.device, torch.float32)
    low, high = (float(value) for value in images.aminmax())
    if not (low >= 0 and high <= 1) and not _is_local_overshoot(images):
        raise ParafoveaError(
            f"{source_name} must return values in [0, 1], but they span {low:g} to {high:g}. Undo "
            "any normalisation. If out-of-range values should be clipped, clamp them."
        )
    return images.expand(-1, 3, -1, -1)


def _is_local_overshoot(images: Tensor) -> bool:
    """Ringing and added noise average out over a patch, and a wrong scale does not."""
    side = max(1, min(images.shape[-2:]) // 8)
    mean = F.avg_pool2d(images, side)
    std = (F.avg_pool2d(images.square(), side) - mean.square()).clamp_(min=0).sqrt_()
    is_out_of_range = (mean - 0.5).abs() - 0.5 > MAX_OVERSHOOT + 4 * std / side
    return (
        bool(mean.isfinite().all())
        and float(is_out_of_range.float().mean()) <= MAX_OVERSHOOT_FRACTION
    )
