"""Winograd convolution, with as few as a fifth of the multiplications (Lavin and Gray 2016).

Each tile of a feature map and each kernel is transformed to a polynomial's values at a few points.
A convolution is then one matrix product per point. This is faster in float32 on a CPU, where
torch's own convolutions are already limited by multiplication throughput.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from parafovea.compute.winograd_tiles import (
    Chunk,
    ConvolutionGeometry,
    get_tile_matrices,
    split_into_chunks,
)

# Costs are in multiply-adds of a matrix product.
MAP_COST = 20  # of transforming one value of a feature map
KERNEL_COST = 30  # of transforming one value of a kernel
CALL_COST = 1e7  # the fixed overhead of a call
MAX_COST_RATIO = 0.75  # of the direct cost, as small matrix products are slower than convolutions
VECTOR_WIDTHS = {"AVX2": 1, "AVX512": 2}  # wider vectors speed up the products, and not the rest
TILES_PER_CHUNK = 128  # per thread
CACHE_LINE_BYTES = 64


@cache
def _get_vector_width() -> int | None:
    """Return None without MKL and FBGEMM, which make small products and sparse sums fast."""
    backends: Any = torch.backends
    is_equipped = backends.mkl.is_available() and "fbgemm" in backends.quantized.supported_engines
    return VECTOR_WIDTHS.get(backends.cpu.get_cpu_capability()) if is_equipped else None


def is_supported(maps: Tensor) -> bool:
    """Return whether `maps` is a 4-D float32 tensor on a CPU that the fast layers support."""
    return (
        maps.is_cpu
        and (maps.dtype, maps.ndim) == (torch.float32, 4)
        and not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
        and bool(_get_vector_width())
    )


def select_tile_size(maps: Tensor, weight: Tensor, geometry: ConvolutionGeometry) -> int | None:
    """Return the cheapest tile size, or None if torch's own convolution is about as fast.

    The cost is an operation count, not a timing, so equal shapes always give equal rounding.
    """
    out_channels, in_channels, kernel_size, _ = weight.shape
    if not (is_supported(maps) and weight.dtype == maps.dtype and maps.shape[1] == in_channels):
        return None
    output_sides = list(map(geometry.get_output_side, maps.shape[2:]))
    vector_width = _get_vector_width() or 1
    if geometry.padding >= kernel_size or min(output_sides) < 1:
        return None

    def estimate_cost(tile_size: int) -> float:
        tile_count = len(maps) * math.prod(math.ceil(side / tile_size) for side in output_sides)
        transform_cost = (
            MAP_COST * tile_count * (in_channels + out_channels)
            + KERNEL_COST * in_channels * out_channels
        )
        point_count = len(get_tile_matrices(geometry, tile_size).kernel) ** 2
        return (
            point_count * (tile_count * in_channels * out_channels + vector_width * transform_cost)
            + vector_width * CALL_COST
        )

    tap_count = math.ceil(kernel_size / geometry.zoom) ** 2
    direct_cost = len(maps) * math.prod(output_sides) * in_channels * out_channels * tap_count
    tile_size = min(geometry.list_tile_sizes(), key=estimate_cost, default=None)
    return (
        tile_size if tile_size and estimate_cost(tile_size) < MAX_COST_RATIO * direct_cost else None
    )


def conv2d(maps: Tensor, weight: Tensor, bias: Tensor | None, padding: int = 0) -> Tensor:
    """Compute `F.conv2d` for a square kernel, by Winograd's method where that is cheaper."""
    geometry = ConvolutionGeometry(weight.shape[2], padding)
    if tile_size := select_tile_size(maps, weight, geometry):
        return convolve_tiled(maps, weight, bias, geometry, tile_size)
    return F.conv2d(maps, weight, bias, padding=padding)


def convolve_tiled(
    maps: Tensor, weight: Tensor, bias: Tensor | None, geometry: ConvolutionGeometry, tile_size: int
) -> Tensor:
    """Convolve `maps` (N, C, H, W) by Winograd's method, in output tiles of side `tile_size`."""
    result: Tensor = _WinogradFunction.apply(maps, weight, bias, geometry, tile_size)
    return result


def _allocate_aligned(*shape: int) -> Tensor:
    """Allocate aligned float32 with NumPy, which requests huge pages from Linux.

    With torch's allocator, page faults take a fifth of the rendering time.
    """
    size = 4 * math.prod(shape)
    block = np.empty(size + CACHE_LINE_BYTES, np.uint8)
    start = -block.ctypes.data % CACHE_LINE_BYTES
    return torch.from_numpy(block[start : start + size].view(np.float32).reshape(shape))


def _batched_matmul(left: Tensor, right: Tensor) -> Tensor:
    return torch.bmm(left, right, out=_allocate_aligned(*left.shape[:2], right.shape[2]))


def _to_nhwc(maps: Tensor) -> Tensor:
    return maps.detach().permute(0, 2, 3, 1).contiguous()


def _to_nchw(nhwc: Tensor) -> Tensor:
    return nhwc.permute(0, 3, 1, 2).detach()  # autograd forbids in-place changes to a view


class _WinogradLayer:
    def __init__(self, weight: Tensor, geometry: ConvolutionGeometry, tile_size: int) -> None:
        self.weight = weight
        self.geometry = geometry
        self.tile_size = tile_size
        self.out_channels, self.in_channels = weight.shape[:2]
        axis_matrix = get_tile_matrices(geometry, tile_size).kernel
        self.kernel_transform = torch.from_numpy(np.kron(axis_matrix, axis_matrix)).float()

    def transform_kernels(self) -> Tensor:
        """Return the transformed kernels as (points, out_channels, in_channels)."""
        taps = _to_nhwc(self.weight).flatten(1, 2)
        return _batched_matmul(
            self.kernel_transform.expand(self.out_channels, -1, -1), taps
        ).transpose(0, 1)

    def iter_chunks(self, shape: torch.Size) -> Iterator[Chunk]:
        # Wide layers need many tiles at once, to amortise reading their kernels.
        tile_count = max(
            TILES_PER_CHUNK * torch.get_num_threads(), min(self.in_channels, self.out_channels)
        )
        return split_into_chunks(self.geometry, self.tile_size, shape, tile_count)

    def group_by_point(self, table: Tensor) -> Tensor:
        return table.view(len(self.kernel_transform), -1, table.shape[1])

    def compute_output(self, maps: Tensor, bias: Tensor | None) -> Tensor:
        sides = map(self.geometry.get_output_side, maps.shape[1:3])
        output = _allocate_aligned(len(maps), *sides, self.out_channels)
        kernels = self.transform_kernels().mT
        for chunk in self.iter_chunks(maps.shape):
            points = self.group_by_point(chunk.input_transform.to_points(maps[chunk.input_index]))
            pixels = chunk.output_transform.to_pixels(_batched_matmul(points, kernels))
            torch.add(
                pixels, 0 if bias is None else bias, out=output[chunk.output_index].view_as(pixels)
            )
        return output

    def compute_gradients(
        self, maps: Tensor, grad_output: Tensor, needs_maps_grad: bool, needs_weight_grad: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the input and weight gradients, which share the transformed `grad_output`."""
        grad_maps = _allocate_aligned(*maps.shape).zero_() if needs_maps_grad else None
        kernels = self.transform_kernels()
        grad_kernels = _allocate_aligned(*kernels.shape).zero_() if needs_weight_grad else None
        for chunk in self.iter_chunks(maps.shape):
            grad_points = self.group_by_point(
                chunk.output_transform.to_points(grad_output[chunk.output_index])
            )
            if grad_maps is not None:
                grad_chunk = grad_maps[chunk.input_index]
                grad_chunk += chunk.input_transform.to_pixels(
                    _batched_matmul(grad_points, kernels)
                ).view_as(grad_chunk)
            if grad_kernels is not None:
                points = self.group_by_point(
                    chunk.input_transform.to_points(maps[chunk.input_index])
                )
                grad_kernels.baddbmm_(grad_points.mT, points)
        return (
            None if grad_maps is None else _to_nchw(grad_maps),
            None if grad_kernels is None else self._to_weight_gradient(grad_kernels),
        )

    def _to_weight_gradient(self, kernels: Tensor) -> Tensor:
        taps = _batched_matmul(
            self.kernel_transform.T.expand(self.out_channels, -1, -1), kernels.transpose(0, 1)
        )
        return _to_nchw(taps.unflatten(1, self.weight.shape[2:]))


class _WinogradFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        maps: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        geometry: ConvolutionGeometry,
        tile_size: int,
    ) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.tiling = geometry, tile_size
        return _to_nchw(
            _WinogradLayer(weight, geometry, tile_size).compute_output(_to_nhwc(maps), bias)
        )

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        needs_maps_grad, needs_weight_grad, needs_bias_grad, _, _ = ctx.needs_input_grad
        if torch.is_grad_enabled():  # for a second derivative
            input_gradients = _compute_direct_gradients(maps, weight, grad_output, ctx.tiling[0])
        else:
            layer = _WinogradLayer(weight, *ctx.tiling)
            input_gradients = layer.compute_gradients(
                _to_nhwc(maps), _to_nhwc(grad_output), needs_maps_grad, needs_weight_grad
            )
        grad_bias = grad_output.sum((0, 2, 3)) if needs_bias_grad else None
        return *input_gradients, grad_bias, None, None


def _compute_direct_gradients(
    maps: Tensor, weight: Tensor, grad_output: Tensor, geometry: ConvolutionGeometry
) -> tuple[Tensor | None, Tensor | None]:
    upsampled = F.interpolate(maps, scale_factor=geometry.zoom)
    grad_upsampled = conv2d_input(upsampled.shape, weight, grad_output, padding=geometry.padding)
    return (
        F.avg_pool2d(grad_upsampled, geometry.zoom, divisor_override=1),
        conv2d_weight(upsampled, weight.shape, grad_output, padding=geometry.padding),
    )
