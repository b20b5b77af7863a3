"""Low-pass each pixel to the cut-off frequency of its eccentricity (Geisler & Perry 1998)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import dct
from torch import Tensor

from parafovea.transforms.declaration import TransformFunction
from parafovea.transforms.geometry import Point, compute_cutoff_frequency
from parafovea.transforms.gradients import cache_tensors
from parafovea.transforms.kinds import GeislerPerry
from parafovea.transforms.rendering import RenderContext

LEVELS_PER_OCTAVE = 4  # filters between which each pixel is interpolated
STEEPNESS = 4  # the gain is 2^−(f / cut-off)^this: a half at the cut-off, and 0.96 an octave below
MAX_CUTOFF = 4.0  # cycles per pixel; a higher cut-off changes no byte
STOP_BAND = 2.0  # times its cut-off, beyond which a filter passes under 2e-5


def apply_geisler_perry(
    images: Tensor, strength: float, fixation: Point, field_of_view: float
) -> Tensor:
    """`strength` divides every cut-off. The image is mirrored at its edges."""
    if strength == 0:
        return images
    shape = images.shape[-2:]
    pixels_per_degree = min(shape) / field_of_view
    y, x = (
        torch.arange(side, device=images.device) + 0.5 - fraction * side
        for side, fraction in zip(shape, fixation[::-1], strict=True)
    )
    cycles = compute_cutoff_frequency(torch.hypot(y[:, None], x) / pixels_per_degree) / (
        strength * pixels_per_degree
    )
    level = (LEVELS_PER_OCTAVE * torch.log2(MAX_CUTOFF / cycles)).clamp_(min=0)

    vertical, y_frequencies = _build_dct_matrix(shape[0], images.device)
    horizontal, x_frequencies = _build_dct_matrix(shape[1], images.device)
    spectrum = vertical @ (images.contiguous() @ horizontal.T)
    result = images * F.relu(1 - level)
    for step in range(max(1, int(level.min())), math.ceil(level.max()) + 1):
        weight = F.relu(1 - (level - step).abs())
        cutoff = MAX_CUTOFF / 2 ** (step / LEVELS_PER_OCTAVE)
        if not weight.any():
            continue
        # Invert only the passband, and only in the bounding box of this filter's annulus.
        row_count, column_count = (math.ceil(2 * side * STOP_BAND * cutoff) for side in shape)
        rows = _find_bounding_slice(weight.any(1))
        columns = _find_bounding_slice(weight.any(0))
        relative = (
            torch.hypot(y_frequencies[:row_count, None], x_frequencies[:column_count]) / cutoff
        )
        passed = spectrum[..., :row_count, :column_count] * torch.exp2(
            -(relative**STEEPNESS).clamp_(max=40)
        )
        filtered = vertical[:row_count, rows].T @ (passed @ horizontal[:column_count, columns])
        result[..., rows, columns].addcmul_(filtered, weight[rows, columns])
    return result.clamp_(0, 1)


@cache_tensors(4)
def _build_dct_matrix(side: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the orthonormal DCT matrix, and each row's frequency in cycles per pixel."""
    matrix = torch.from_numpy(dct(np.eye(side), axis=0, norm="ortho")).float()
    return matrix.to(device), torch.arange(side, device=device) / (2 * side)


def _find_bounding_slice(mask: Tensor) -> slice:
    indices = mask.nonzero()
    return slice(int(indices[0]), int(indices[-1]) + 1)


def build_geisler_perry(
    transform: GeislerPerry, context: RenderContext, fitted: Sequence[float]
) -> TransformFunction:
    return lambda images, fixation: apply_geisler_perry(
        images, transform.get_adjusted_value(fitted), fixation, context.field_of_view
    )
