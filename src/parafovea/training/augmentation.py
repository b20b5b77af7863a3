"""Standard-Aug: a random square crop, resized to the input size and mirrored at random."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

CROP_AREA_RANGE = (0.7, 1.0)  # as fractions of the image


def draw_crops(count: int, generator: np.random.Generator) -> NDArray[np.float32]:
    """Return (count, 4): left, top and side as fractions, then -1 if mirrored or else 1."""
    side = np.sqrt(generator.uniform(*CROP_AREA_RANGE, count))
    left, top = generator.random((2, count)) * (1 - side)
    return np.stack([left, top, side, generator.choice([-1, 1], count)], axis=1).astype(np.float32)


def crop_and_mirror(pixels: Tensor, crops: Tensor) -> Tensor:
    """Resample uint8 `pixels` (N, S, S, 3) bilinearly to float32 of the same shape and range."""
    size = pixels.shape[1]
    left, top, side, direction = crops[..., None].unbind(1)
    offsets = (torch.arange(size, device=pixels.device) + 0.5) / size - 0.5
    x = left + side * (0.5 + direction * offsets)
    y = top + side * (0.5 + offsets)
    grid = 2 * torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), dim=-1) - 1
    images = pixels.permute(0, 3, 1, 2).float()
    images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return images.permute(0, 2, 3, 1).contiguous()
