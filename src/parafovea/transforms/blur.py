"""Gaussian blur, and the two blur controls."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from parafovea.transforms.geometry import CENTRE, FIELD_OF_VIEW, PAPER_SCALE
from parafovea.transforms.gradients import cache_tensors
from parafovea.transforms.windows import Windows, evaluate_profile

MAX_DENSE_LENGTH = 512  # longer axes are blurred in chunks, which keeps the time linear
CHUNK_LENGTH = 128


def _build_gaussian_kernel(sigma: float, reach: float) -> Tensor:
    """A fractional `reach` (radius in px) scales the outermost taps by its fractional part."""
    offsets = torch.arange(-math.ceil(reach), math.ceil(reach) + 1).double()
    kernel = torch.exp(-0.5 * (offsets / sigma) ** 2) * (reach + 1 - offsets.abs()).clamp(max=1)
    return kernel / kernel.sum()


@cache_tensors(64)
def build_gaussian_matrix(length: int, sigma: float, reach: float, device: torch.device) -> Tensor:
    """Return the matrix of a 1-D blur with edge replication, which is faster than conv2d."""
    offsets = torch.arange(-math.ceil(reach), math.ceil(reach) + 1)
    sources = (torch.arange(length)[:, None] + offsets).clamp(0, length - 1)
    matrix = torch.zeros(length, length, dtype=torch.float64)
    matrix.scatter_add_(1, sources, _build_gaussian_kernel(sigma, reach).expand(length, -1))
    return matrix.float().to(device)


def _blur_rows(images: Tensor, sigma: float, reach: float) -> Tensor:
    length = images.shape[-1]
    radius = math.ceil(reach)
    sources = torch.arange(-radius, length + radius + -length % CHUNK_LENGTH, device=images.device)
    padded = images.reshape(-1, length).index_select(1, sources.clamp(0, length - 1))
    band = torch.zeros(CHUNK_LENGTH, CHUNK_LENGTH + 2 * radius)
    tap_indices = torch.arange(CHUNK_LENGTH)[:, None] + torch.arange(2 * radius + 1)
    band = band.scatter_(
        1, tap_indices, _build_gaussian_kernel(sigma, reach).float().expand(CHUNK_LENGTH, -1)
    ).to(images)
    chunks = [
        padded[:, start : start + band.shape[1]] @ band.T
        for start in range(0, length, CHUNK_LENGTH)
    ]
    return torch.cat(chunks, 1)[:, :length].reshape(images.shape)


def apply_uniform_blur(images: Tensor, sigma: float, faded: bool = False) -> Tensor:
    """Separable Gaussian blur over the last two axes, of radius ceil(2σ), or 2σ if `faded`."""
    if sigma == 0:
        return images
    radius = 2 * sigma if faded else math.ceil(2 * sigma)
    if max(images.shape[-2:]) > MAX_DENSE_LENGTH:
        return _blur_rows(_blur_rows(images.mT, sigma, radius).mT, sigma, radius)
    vertical, horizontal = (
        build_gaussian_matrix(side, sigma, radius, images.device) for side in images.shape[-2:]
    )
    return vertical @ (images.contiguous() @ horizontal.T)


@cache_tensors(16)
def compute_ring_weights(
    shape: tuple[int, int],
    scale: float,
    fixation: tuple[float, float],
    field_of_view: float,
    device: torch.device,
) -> Tensor:
    """Return the (1 + rings, height, width) weights of the fovea and of each ring."""
    weights = Windows(shape, scale, fixation, field_of_view).compute_ring_weights()
    return torch.from_numpy(weights).float().to(device)


@cache_tensors(10)
def _compute_ring_blending(windows: Windows, device: torch.device) -> tuple[range, Tensor, Tensor]:
    """Return the visible rings and, per pixel, the inner covering ring's index and weight."""
    coordinates = windows.compute_ring_coordinates()
    inner = coordinates.astype("int16")
    visible_rings = range(inner.min(), math.ceil(coordinates.max()) + 1)
    weight = torch.from_numpy(evaluate_profile(coordinates - inner)).float()
    return visible_rings, torch.from_numpy(inner).to(device), weight.to(device)


def apply_foveated_blur(
    images: Tensor,
    sigmas: Sequence[float],
    scale: float = PAPER_SCALE,
    fixation: tuple[float, float] = CENTRE,
    field_of_view: float = FIELD_OF_VIEW,
    faded: bool = False,
) -> Tensor:
    """Blur ring k with `sigmas[k - 1]` px and further rings with the last σ, but not the fovea."""
    windows = Windows((images.shape[-2], images.shape[-1]), scale, fixation, field_of_view)
    rings, inner, weight = _compute_ring_blending(windows, images.device)
    images = images.contiguous()
    result = torch.zeros_like(images)
    for ring in rings:
        ring_weight = weight * (inner == ring) + (1 - weight) * (inner == ring - 1)
        sigma = sigmas[min(ring, len(sigmas)) - 1] if ring else 0
        result.addcmul_(apply_uniform_blur(images, sigma, faded), ring_weight)
    return result
