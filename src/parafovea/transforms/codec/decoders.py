"""The two networks that turn features back into an image."""

import torch
from torch import Tensor, nn

from parafovea.compute.fast_layers import FastConv2d
from parafovea.compute.runtime import to_channels_last
from parafovea.transforms.codec.encoder import create_convolutions
from parafovea.transforms.codec.layers import (
    add_frame,
    convolve_framed,
    remove_frame,
    upsample_convolve,
    upsample_convolve_framed,
)
from parafovea.transforms.codec.residual import Residual, ResidualPyramid, apply_activation
from parafovea.transforms.codec.tiles import Tiling

ADAIN_CHANNELS = (512, 256, 256, 256, 256, 128, 128, 64, 64, 3)
ADAIN_UPSAMPLES_BEFORE = (1, 5, 7)


class AdainDecoder(nn.Module):
    """The authors' decoder: VGG19 in reverse, 8 pixels per cell."""

    tiling = Tiling(side=88, margin=4)

    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(create_convolutions(ADAIN_CHANNELS))

    def forward(self, features: Tensor) -> Tensor:
        x = to_channels_last(add_frame(features), next(self.parameters()).dtype)
        for index, conv in enumerate(self.convs):
            assert isinstance(conv, nn.Conv2d)
            layer = upsample_convolve_framed if index in ADAIN_UPSAMPLES_BEFORE else convolve_framed
            x = layer(conv, x.relu_() if index else x)
        return remove_frame(x).float()


class LightDecoder(nn.Module):
    """The decoder of `builtin` and, with fewer channels, of `distilled`: 4 pixels per cell.

    `widths` are the channel counts at a quarter, a half and the whole of the output's resolution.
    Two coarse levels keep colour even.
    """

    channel_rms: Tensor
    tiling = Tiling(side=256, margin=24)

    def __init__(self, channels: int = 512, widths: tuple[int, int, int] = (192, 96, 32)) -> None:
        super().__init__()
        quarter, half, full = widths
        self.register_buffer("channel_rms", torch.ones(channels, 1, 1))
        self.stem = nn.Conv2d(channels, quarter, 1)
        self.levels = ResidualPyramid(quarter)
        self.merge = Residual(quarter)
        self.up_half = nn.Conv2d(quarter, half, 3)
        self.at_half = FastConv2d(half, half, 3, padding=1)
        self.up_full = nn.Conv2d(half, full, 3)
        self.at_full = FastConv2d(full, full, 3, padding=1)
        self.to_rgb = nn.Conv2d(full, 3, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        x = to_channels_last(features / self.channel_rms, self.stem.weight.dtype)
        x = self.merge(self.levels(self.stem(x)))
        x = apply_activation(self.at_half(apply_activation(upsample_convolve(self.up_half, x))))
        x = apply_activation(self.at_full(apply_activation(upsample_convolve(self.up_full, x))))
        return self.to_rgb(x).float() + 0.5  # bfloat16 is finest near 0
