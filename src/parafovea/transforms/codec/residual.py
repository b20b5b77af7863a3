"""Residual blocks, which the light decoder and the distilled encoder share."""

import torch.nn.functional as F
from torch import Tensor, nn

from parafovea.compute import winograd
from parafovea.compute.fast_layers import FastConv2d

LEVEL_COUNT = 3


def apply_activation(x: Tensor) -> Tensor:
    return F.leaky_relu_(x, 0.1)


def replicate_border(maps: Tensor, padding: int) -> Tensor:
    return F.pad(maps, (padding,) * 4, "replicate")


class ReplicatingConv2d(nn.Conv2d):
    """Pads by replication, so that a constant input gives a constant output."""

    def forward(self, maps: Tensor) -> Tensor:
        return winograd.conv2d(replicate_border(maps, int(self.padding[0])), self.weight, self.bias)


class Residual(nn.Module):
    def __init__(self, width: int, layer: type[nn.Conv2d] = FastConv2d) -> None:
        super().__init__()
        self.first = layer(width, width, 3, padding=1)
        self.second = layer(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(apply_activation(self.first(x))).add_(x)


class ResidualPyramid(nn.ModuleList):
    """One residual block at each of LEVEL_COUNT resolutions, an octave apart."""

    def __init__(self, width: int, layer: type[nn.Conv2d] = FastConv2d) -> None:
        super().__init__(Residual(width, layer) for _ in range(LEVEL_COUNT))

    def forward(self, x: Tensor, level: int = 0) -> Tensor:
        x = self[level](x)
        if level + 1 == len(self):
            return x
        reduced = F.avg_pool2d(x, 2, ceil_mode=True)
        coarse = self.forward(reduced, level + 1) - reduced
        coarse = F.interpolate(coarse, scale_factor=2, mode="bilinear").to(x.dtype)
        return x + coarse[..., : x.shape[-2], : x.shape[-1]]
