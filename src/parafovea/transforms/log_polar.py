"""Average the image in cells uniform in angle and log eccentricity, and interpolate it back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from parafovea.transforms.declaration import TransformFunction
from parafovea.transforms.geometry import Point, Shape
from parafovea.transforms.gradients import cache_tensors
from parafovea.transforms.kinds import LogPolar
from parafovea.transforms.rendering import RenderContext
from parafovea.transforms.windows import Floats

SUBPIXEL_OFFSETS = (-1 / 3, 0, 1 / 3)  # each pixel is assigned to cells as 3 × 3 subpixels


@dataclass(frozen=True)
class Lattice:
    shape: Shape
    fixation: Point
    field_of_view: float
    samples: float  # within half the field of view; the rings go on beyond it
    a: float

    @property
    def _log_extent(self) -> float:
        return math.log1p(self.field_of_view / 2 / self.a)

    @property
    def wedge_count(self) -> int:
        """The number of wedges for which cells far from the fixation are square."""
        return max(1, round(math.sqrt(2 * math.pi * self.samples / self._log_extent)))

    def compute_coordinates(
        self, y_offset: float = 0, x_offset: float = 0
    ) -> tuple[Floats, Floats]:
        """Return the ring and wedge coordinates of each pixel's centre plus the offset in px."""
        height, width = self.shape
        fixation_x, fixation_y = self.fixation
        y = np.arange(height)[:, None] + 0.5 + y_offset - fixation_y * height
        x = np.arange(width) + 0.5 + x_offset - fixation_x * width
        degrees = np.sqrt(y * y + x * x) * (self.field_of_view / min(self.shape))
        rings = np.log1p(degrees / self.a) * (self.samples / self.wedge_count / self._log_extent)
        return rings.ravel(), (np.arctan2(y, x) * (self.wedge_count / (2 * np.pi))).ravel()

    def get_cell_indices(self, rings: Floats, wedges: Floats) -> np.ndarray:
        ring = np.maximum(rings, 0).astype(np.int64)
        wedge = np.floor(wedges).astype(np.int64)
        return np.asarray(ring * self.wedge_count + wedge % self.wedge_count)


class _WeightedMean:
    """Weighted means of rows, by a sparse matrix of weights."""

    def __init__(self, weights: sparse.csr_array, device: torch.device) -> None:
        normalised_weights = weights.data / np.repeat(weights.sum(1), np.diff(weights.indptr))
        self.normalised_weights = torch.tensor(
            normalised_weights, dtype=torch.float32, device=device
        )
        self.indices, self.starts = (
            torch.tensor(part, dtype=torch.int64, device=device)
            for part in (weights.indices, weights.indptr[:-1])
        )

    def __call__(self, rows: Tensor) -> Tensor:
        return F.embedding_bag(
            self.indices, rows, self.starts, mode="sum", per_sample_weights=self.normalised_weights
        )


def _build_pixel_matrix(
    cells: list[np.ndarray], weights: np.ndarray, cell_count: int
) -> sparse.csr_array:
    """Return a (pixels, cell_count) matrix from several cell indices and weights per pixel."""
    columns = np.stack(cells, 1)
    starts = np.arange(len(columns) + 1) * len(cells)
    return sparse.csr_array((weights.ravel(), columns.ravel(), starts), (len(columns), cell_count))


@cache_tensors(9)
def _build_resamplers(
    lattice: Lattice, device: torch.device
) -> tuple[_WeightedMean, _WeightedMean]:
    covered = [
        lattice.get_cell_indices(*lattice.compute_coordinates(*offset))
        for offset in product(SUBPIXEL_OFFSETS, SUBPIXEL_OFFSETS)
    ]
    cell_count = max(int(cells.max()) for cells in covered) + 2 * lattice.wedge_count
    areas = _build_pixel_matrix(
        covered, np.ones(9 * len(covered[0]), np.float32), cell_count
    ).T.tocsr()
    areas.sum_duplicates()
    used_cells = np.flatnonzero(np.diff(areas.indptr))

    # Interpolate between the four nearest cell centres, excluding cells outside the image.
    rings, wedges = (coordinate - 0.5 for coordinate in lattice.compute_coordinates())
    corners = [(np.floor(rings) + i, np.floor(wedges) + j) for i, j in product((0, 1), (0, 1))]
    bilinear_weights = np.stack(
        [(1 - abs(rings - i)) * (1 - abs(wedges - j)) for i, j in corners], 1
    )
    interpolation = _build_pixel_matrix(
        [lattice.get_cell_indices(*corner) for corner in corners], bilinear_weights, cell_count
    )
    return _WeightedMean(areas[used_cells], device), _WeightedMean(
        interpolation[:, used_cells], device
    )


def apply_log_polar(images: Tensor, lattice: Lattice) -> Tensor:
    sample, reconstruct = _build_resamplers(lattice, images.device)
    pixels = images.flatten(2).flatten(0, 1).T.contiguous()
    return reconstruct(sample(pixels)).T.reshape(images.shape).clamp_(0, 1)


def build_log_polar(
    transform: LogPolar, context: RenderContext, fitted: Sequence[float]
) -> TransformFunction:
    parameters = context.field_of_view, transform.get_adjusted_value(fitted), transform.a
    return lambda images, fixation: apply_log_polar(
        images, Lattice(context.shape, fixation, *parameters)
    )
