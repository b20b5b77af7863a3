"""Normalise stored pixels to a network's input."""

from collections.abc import Sequence

import torch
from torch import Tensor

from parafovea.compute.runtime import Runtime
from parafovea.transforms.pixels import IMAGENET_MEAN, IMAGENET_STD

CHUNK_ELEMENT_COUNT = 2**18  # fits the CPU cache


class InputNormaliser:
    """Maps pixels (N, H, W, 3) in [0, 255] to normalised, channels-last (N, 3, H, W)."""

    def __init__(
        self,
        width: int,
        runtime: Runtime,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
    ) -> None:
        # Repeated along a whole row: an inner loop of length three is several times slower.
        row_mean = torch.tensor(mean, device=runtime.device).repeat(width)
        row_std = torch.tensor(std, device=runtime.device).repeat(width)
        self.gain = 1 / (255 * row_std)
        self.offset = -row_mean / row_std
        self.dtype = runtime.dtype

    def __call__(self, pixels: Tensor) -> Tensor:
        rows = pixels.flatten(2)
        if rows.is_cuda:
            output = torch.addcmul(self.offset, rows, self.gain).to(self.dtype)
        else:
            output = torch.empty_like(rows, dtype=self.dtype)
            chunk_size = max(1, CHUNK_ELEMENT_COUNT // rows[0].numel())
            for chunk, target in zip(rows.split(chunk_size), output.split(chunk_size), strict=True):
                target.copy_(torch.addcmul(self.offset, chunk, self.gain))
        return output.view(pixels.shape).permute(0, 3, 1, 2)
