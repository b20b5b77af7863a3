"""VGG through relu4_1, with reflection padding."""

import itertools
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn

from parafovea.compute.runtime import to_channels_last
from parafovea.transforms.codec.layers import add_frame, convolve_framed, pool_framed, remove_frame
from parafovea.transforms.codec.tiles import Tiling
from parafovea.transforms.pixels import IMAGENET_MEAN, IMAGENET_STD
from parafovea.transforms.windows import CELL

VGG16_CHANNELS = (64, 64, 128, 128, 256, 256, 256, 512)
VGG19_CHANNELS = (64, 64, 128, 128, 256, 256, 256, 256, 512)
VGG16_LAYERS = (0, 2, 5, 7, 10, 12, 14, 17)  # in torchvision's `features`


def create_convolutions(channels: tuple[int, ...]) -> list[nn.Conv2d]:
    """Return a chain of 3 × 3 convolutions on the meta device, without allocated weights."""
    pairs = itertools.pairwise(channels)
    return [nn.Conv2d(inputs, outputs, 3, padding=1, device="meta") for inputs, outputs in pairs]


class Encoder(nn.Module):
    """RGB in [0, 1], with sides that are multiples of 8, to 512 channels at an eighth the size."""

    colour_matrix: Tensor
    colour_offset: Tensor
    tiling = Tiling(side=88, margin=4, cell=CELL)

    def __init__(self, channels: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("colour_matrix", torch.empty(3, 3))
        self.register_buffer("colour_offset", torch.empty(3))
        self.convs = nn.ModuleList(create_convolutions((3, *channels)))
        self.pools_after = [a != b for a, b in itertools.pairwise(channels)] + [False]

    def standardise_colours(self, images: Tensor) -> Tensor:
        mixed = images.permute(0, 2, 3, 1) @ self.colour_matrix.T + self.colour_offset
        return mixed.permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        dtype = next(self.parameters()).dtype
        x = to_channels_last(add_frame(self.standardise_colours(images)), dtype)
        for conv, pools in zip(self.convs, self.pools_after, strict=True):
            assert isinstance(conv, nn.Conv2d)
            x = convolve_framed(conv, x)
            x = (pool_framed(x) if pools else x).relu_()  # ReLU commutes with max-pooling
        return remove_frame(x)


def load_vgg16_encoder(weights: Path) -> Encoder:
    """The encoder of `builtin`, from a file with torchvision's VGG16 keys."""
    mean = torch.tensor(IMAGENET_MEAN)
    std = torch.tensor(IMAGENET_STD)
    state = {"colour_matrix": torch.diag(1 / std), "colour_offset": -mean / std}
    with safe_open(weights, "pt") as file:
        for index, layer in enumerate(VGG16_LAYERS):
            for part in ("weight", "bias"):
                state[f"convs.{index}.{part}"] = file.get_tensor(f"features.{layer}.{part}")
    encoder = Encoder(VGG16_CHANNELS)
    encoder.load_state_dict(state, assign=True)
    return encoder.requires_grad_(False)
