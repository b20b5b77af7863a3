"""The networks of the `distilled` codec."""

import torch
from torch import Tensor, nn

from parafovea.compute.runtime import to_channels_last
from parafovea.transforms.codec.decoders import LightDecoder
from parafovea.transforms.codec.noise import BANK_CELLS
from parafovea.transforms.codec.residual import (
    ReplicatingConv2d,
    Residual,
    ResidualPyramid,
    apply_activation,
    replicate_border,
)
from parafovea.transforms.codec.tiles import Tiling
from parafovea.transforms.windows import CELL

FEATURE_CHANNELS = 128
ENCODER_WIDTHS = (32, 96)  # at a half and a quarter of the image's resolution
DECODER_WIDTHS = (80, 32, 16)
FEATURE_GAIN = 32.0  # makes pooling's VARIANCE_FLOOR negligible, as it is for VGG's features


class DistilledEncoder(nn.Module):
    """RGB in [0, 1], with sides that are multiples of 4, to features at a quarter the size."""

    tiling = Tiling(side=256, margin=24, cell=CELL // 2)

    def __init__(self) -> None:
        super().__init__()
        half, quarter = ENCODER_WIDTHS
        self.down_half = nn.Conv2d(3, half, 6, stride=2)
        self.down_quarter = nn.Conv2d(half, quarter, 4, stride=2)
        self.levels = ResidualPyramid(quarter, ReplicatingConv2d)
        self.merge = Residual(quarter, ReplicatingConv2d)
        self.head = nn.Conv2d(quarter, FEATURE_CHANNELS, 1)

    def forward(self, images: Tensor) -> Tensor:
        # One padding of 4 px serves both strided convolutions.
        x = to_channels_last(replicate_border(4 * images - 2, 4), self.head.weight.dtype)
        x = self.down_quarter(apply_activation(self.down_half(x)))
        features: Tensor = self.head(apply_activation(self.merge(self.levels(x))))
        return features * FEATURE_GAIN


class DistilledNetworks(nn.Module):
    """The contents of a distilled codec's file. `bank` holds the noise features of each cell."""

    bank: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.encoder = DistilledEncoder()
        self.decoder = LightDecoder(FEATURE_CHANNELS, DECODER_WIDTHS)
        self.decoder.channel_rms.fill_(FEATURE_GAIN)
        self.register_buffer("bank", torch.zeros(BANK_CELLS**2, FEATURE_CHANNELS))
