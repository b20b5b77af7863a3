"""Convolution layers that avoid the copies of padding and upsampling.

A *framed* tensor keeps a one-pixel frame around the image. A zero-padded convolution of it is
right inside the frame, so reflection padding only has to rewrite the frame.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parafovea.compute import winograd
from parafovea.compute.winograd_tiles import ConvolutionGeometry


def add_frame(images: Tensor) -> Tensor:
    return F.pad(images, (1, 1, 1, 1))


def remove_frame(framed: Tensor) -> Tensor:
    return framed[..., 1:-1, 1:-1]


def _fill_frame(framed: Tensor, source: int) -> Tensor:
    if framed.requires_grad:  # the previous layer's backward pass needs its unmodified output
        framed = framed.clone()
    framed[..., 0, :], framed[..., -1, :] = framed[..., source, :], framed[..., -1 - source, :]
    framed[..., 0], framed[..., -1] = framed[..., source], framed[..., -1 - source]
    return framed


def convolve_framed(conv: nn.Conv2d, framed: Tensor) -> Tensor:
    """Reflection padding, then a 3 × 3 convolution."""
    return winograd.conv2d(_fill_frame(framed, source=2), conv.weight, conv.bias, padding=1)


def pool_framed(framed: Tensor) -> Tensor:
    """2 × 2 max-pooling of an image with even sides."""
    return F.max_pool2d(framed, 2, padding=1)


def _build_sub_pixel_kernel(weight: Tensor) -> Tensor:
    """The 4 × 4 transposed kernel that equals nearest × 2 and then this 3 × 3 one."""
    padded = F.pad(weight, (1, 1, 1, 1))
    rows = padded[..., 1:, :] + padded[..., :-1, :]
    kernel = (rows[..., 1:] + rows[..., :-1]).flip(2, 3).transpose(0, 1)
    return kernel.contiguous(memory_format=torch.channels_last)


def upsample_convolve(conv: nn.Conv2d, images: Tensor, padding: int = 1) -> Tensor:
    """Nearest × 2, zero padding and a 3 × 3 convolution, in at most 4/9 of the operations."""
    geometry = ConvolutionGeometry(3, padding, zoom=2)
    if tile := winograd.select_tile_size(images, conv.weight, geometry):
        return winograd.convolve_tiled(images, conv.weight, conv.bias, geometry, tile)
    return F.conv_transpose2d(
        images, _build_sub_pixel_kernel(conv.weight), conv.bias, 2, 2 - padding
    )


def upsample_convolve_framed(conv: nn.Conv2d, framed: Tensor) -> Tensor:
    """`upsample_convolve` with reflection padding, which replicates the edge after upsampling."""
    return upsample_convolve(conv, _fill_frame(framed, source=1), padding=0)
