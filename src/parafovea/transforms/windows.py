"""Log-polar pooling windows about a fixation point. It needs no torch, so figures can draw them."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from parafovea.transforms.geometry import CENTRE, FIELD_OF_VIEW, PAPER_SCALE

FOVEA_DEGREES = 35.87 * FIELD_OF_VIEW / 512
STRENGTH_PER_DEGREE = 1.281
MIN_PEAK = 0.2
MIN_CELL_WEIGHT = 0.001
# Soft membership reaches 1 at these values.
FULL_PEAK = 0.25
FULL_CELL_WEIGHT = 0.02
CELL = 8  # input pixels per feature cell
STRIP_PIXELS = 2**15  # windows are rasterised in strips that fit in the CPU cache

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


def get_grid_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """Return the rows and columns of feature cells for an output of `shape`."""
    return math.ceil(2 * shape[0] / CELL), math.ceil(2 * shape[1] / CELL)


def evaluate_profile(x: Floats) -> Floats:
    """A flat-topped raised cosine; copies one unit apart sum to 1."""
    slope = np.abs(x) - 0.25
    weight = (slope <= 0).astype(np.float64)
    falling = np.flatnonzero((slope > 0) & (slope < 0.5))
    weight.put(falling, np.cos(np.pi * slope.take(falling)) ** 2)
    return weight


def _find_covering_profiles(position: Floats) -> list[tuple[Indices, Floats]]:
    """Return the index and weight of both profiles that can cover each position."""
    lower = np.floor(position)
    index = lower.astype(np.int64)
    weight = evaluate_profile(position - lower)
    return [(index, weight), (index + 1, 1 - weight)]


@lru_cache(maxsize=16)
def _build_downsampling_matrix(pixels: int, copies: int = 1) -> sparse.csr_array:
    """Return the (cells, pixels) antialiased bilinear resize of `copies` concatenated rows."""
    cells = math.ceil(pixels / CELL)
    position = (np.arange(pixels) + 0.5) / CELL - 0.5
    cell = np.floor(position).astype(np.int64) + np.array([[0], [1]])
    weight_values = ((1 - np.abs(position - cell)) * ((cell >= 0) & (cell < cells))).ravel()
    cell = cell.clip(0, cells - 1).ravel()
    pixel = np.tile(np.arange(pixels), 2)
    line = sparse.csr_array((weight_values / np.bincount(cell, weight_values)[cell], (cell, pixel)))
    return sparse.kron(sparse.eye_array(copies), line, format="csr")


@lru_cache(maxsize=16)
def _build_column_downsampling_matrix(height: int, columns: int) -> sparse.csr_array:
    """Return the matrix that downsamples each column of a flattened row-major image."""
    return sparse.kron(_build_downsampling_matrix(height), sparse.eye_array(columns), format="csr")


@dataclass(frozen=True)
class _WindowTable:
    """Properties of the fovea and of each window whose peak is at least MIN_PEAK."""

    window_ids: Indices  # indices before any window is dropped
    areas: Indices  # input pixels where the window exceeds a half
    peaks: Floats
    weights: sparse.csr_array  # (windows, cells)


@dataclass(frozen=True)
class Windows:
    """The windows of an output image of `shape` (height, width).

    `fixation` is (x, y) as fractions of the image, and may lie off it. The windows are measured on
    the transform's input, which is twice as large. Window 0 is the fovea; the others follow ring
    by ring, outwards.
    """

    shape: tuple[int, int]
    scale: float = PAPER_SCALE
    fixation: tuple[float, float] = CENTRE
    field_of_view: float = FIELD_OF_VIEW

    @property
    def sector_count(self) -> int:
        return round(4 * math.pi / self.scale)

    def _compute_offsets(self, zoom: int, rows: slice = slice(None)) -> tuple[Floats, Floats]:
        height, width = (zoom * side for side in self.shape)
        y = np.arange(height)[rows, None] + 0.5 - self.fixation[1] * height
        return y, np.arange(width)[None, :] + 0.5 - self.fixation[0] * width

    def _to_ring_coordinate(self, y: Floats, x: Floats, zoom: int) -> Floats:
        degrees = np.sqrt(x * x + y * y) * (self.field_of_view / (zoom * min(self.shape)))
        ring_width = 2 * math.asinh(self.scale / 2)
        ring = np.log(np.maximum(degrees, 1e-9) / FOVEA_DEGREES) / ring_width + 0.5
        return np.asarray(np.maximum(ring, 0))

    def compute_coordinates(
        self, zoom: int = 1, rows: slice = slice(None)
    ) -> tuple[Floats, Floats]:
        """Return each pixel's ring coordinate (0 in the fovea) and sector coordinate."""
        y, x = self._compute_offsets(zoom, rows)
        return self._to_ring_coordinate(y, x, zoom), np.arctan2(y, x) * self.sector_count / (
            2 * math.pi
        )

    def _get_window_id(self, ring: Indices, sector: Indices) -> Indices:
        """`sector` spans angles from -π to π, and is ignored in the fovea (ring 0)."""
        wrapped_sector = sector + self.sector_count * (sector < 0)
        return (1 + (ring - 1) * self.sector_count + wrapped_sector) * (ring > 0)

    def _rasterise_strip(self, rows: slice, window_count: int) -> sparse.csr_array:
        """Return the (input pixels in `rows`, `window_count`) matrix of window weights."""
        radial, angular = (values.ravel() for values in self.compute_coordinates(2, rows))
        sectors = _find_covering_profiles(angular)
        window_ids = np.empty((len(radial), 4), np.int32)
        weights = np.empty((len(radial), 4))
        for ring_offset, (ring, ring_weight) in enumerate(_find_covering_profiles(radial)):
            for sector_offset, (sector, sector_weight) in enumerate(sectors):
                window_ids[:, 2 * ring_offset + sector_offset] = self._get_window_id(ring, sector)
                weights[:, 2 * ring_offset + sector_offset] = ring_weight * sector_weight
        starts = np.arange(0, weights.size + 1, 4, dtype=np.int32)
        strip = sparse.csr_array(
            (weights.ravel(), window_ids.ravel(), starts), (len(radial), window_count)
        )
        strip.eliminate_zeros()
        return strip

    @cached_property
    def _window_table(self) -> _WindowTable:
        height, width = (2 * side for side in self.shape)
        y, x = self._compute_offsets(2)
        max_ring = self._to_ring_coordinate(
            np.asarray(np.abs(y).max()), np.asarray(np.abs(x).max()), 2
        )
        window_count = 1 + (int(max_ring) + 2) * self.sector_count
        peaks = np.zeros(window_count)
        areas = np.zeros(window_count, np.int64)
        downsampled_strips = []
        step = max(1, STRIP_PIXELS // width)
        for top in range(0, height, step):
            strip = self._rasterise_strip(slice(top, top + step), window_count)
            np.maximum.at(peaks, strip.indices, strip.data)
            areas += np.bincount(strip.indices[strip.data > 0.5], minlength=window_count)
            downsampled_strips.append(
                _build_downsampling_matrix(width, strip.shape[0] // width) @ strip
            )
        vertical = _build_column_downsampling_matrix(height, get_grid_shape(self.shape)[1])
        retained = np.union1d([0], np.flatnonzero(peaks >= MIN_PEAK))
        weights = (vertical @ sparse.vstack(downsampled_strips, format="csr")).T.tocsr()[retained]
        return _WindowTable(retained, areas[retained], peaks[retained], weights)

    @property
    def ring_indices(self) -> Indices:
        """The ring of each window; 0 for the fovea."""
        return -(-self._window_table.window_ids // self.sector_count)

    @property
    def strengths(self) -> Floats:
        """Each window's interpolation weight (α) towards its texture."""
        radius = (
            np.sqrt(self._window_table.areas / math.pi) * self.field_of_view / (2 * min(self.shape))
        )
        return np.where(self.ring_indices > 0, np.tanh(STRENGTH_PER_DEGREE * radius / 2), 0)

    def compute_hard_membership(self) -> sparse.csr_array:
        """Return a boolean (windows, cells) matrix of the cells that each window pools."""
        return self._window_table.weights > MIN_CELL_WEIGHT

    def compute_soft_membership(self) -> sparse.csr_array:
        """Return (windows, cells) membership in [0, 1], which is continuous in the fixation."""
        weights = self._window_table.weights.copy()
        presence = np.interp(self._window_table.peaks, (MIN_PEAK, FULL_PEAK), (0, 1))
        weights.data = np.interp(weights.data, (MIN_CELL_WEIGHT, FULL_CELL_WEIGHT), (0, 1))
        weights.data *= presence.repeat(np.diff(weights.indptr))
        weights.eliminate_zeros()
        return weights

    def compute_cell_masks(self) -> NDArray[np.bool_]:
        """Return the hard membership as dense (windows, rows, columns), for small images."""
        return np.asarray(
            self.compute_hard_membership().toarray().reshape(-1, *get_grid_shape(self.shape))
        )

    def compute_fovea_weights(self) -> Floats:
        """Return the (height, width) weights of the foveal window."""
        return evaluate_profile(self._to_ring_coordinate(*self._compute_offsets(1), 1))

    def compute_ring_coordinates(self) -> Floats:
        """Return (height, width) ring coordinates, clamped to the outermost ring."""
        return np.asarray(
            np.minimum(
                self._to_ring_coordinate(*self._compute_offsets(1), 1), self.ring_indices.max()
            )
        )

    def compute_ring_weights(self) -> Floats:
        """Return (1 + rings, height, width) weights of the fovea and rings, which sum to 1."""
        coordinates = self.compute_ring_coordinates()
        weights = np.empty((self.ring_indices.max() + 1, *self.shape))
        for ring, weight in enumerate(weights):
            weight[:] = evaluate_profile(coordinates - ring)
        return weights

    def find_dominant_windows(self, zoom: int = 1) -> Indices:
        """Return the (height, width) index of the window with each pixel's largest weight."""
        ring, sector = (
            np.rint(values).astype(np.int64) for values in self.compute_coordinates(zoom)
        )
        retained = self._window_table.window_ids
        return np.searchsorted(retained, self._get_window_id(ring, sector)).clip(
            max=len(retained) - 1
        )


def find_region_boundaries(regions: Indices) -> NDArray[np.bool_]:
    """Return a mask of pixels whose lower or right neighbour is in another region."""
    below, right = (np.diff(regions, axis=a, append=regions.take([-1], a)) for a in (0, 1))
    return np.asarray((below != 0) | (right != 0))
