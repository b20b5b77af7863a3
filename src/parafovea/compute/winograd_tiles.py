"""Split feature maps into tiles, and transform those to and from the Winograd domain.

The transforms are sparse matrices over pixels, which also pad, upsample and crop.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

INTERPOLATION_POINTS = (
    0,
    1,
    -1,
    0.5,
    -0.5,
    2,
    -2,
)  # and infinity; with more, float32 is too coarse
type Index = tuple[slice, slice]


class TileMatrices(NamedTuple):
    """The Winograd transforms along one axis of one tile."""

    input: np.ndarray  # (points, input pixels)
    kernel: np.ndarray  # (points, taps)
    output: np.ndarray  # (points, output pixels)


@dataclass(frozen=True)
class ConvolutionGeometry:
    """A square convolution after nearest-neighbour upsampling by `zoom`, which is 1 or 2."""

    kernel: int
    padding: int
    zoom: int = 1

    def get_output_side(self, side: int) -> int:
        return self.zoom * side + 2 * self.padding - self.kernel + 1

    def get_input_side(self, tile_size: int) -> int:
        """Return the side in pixels of the input region of an output tile of `tile_size`."""
        return tile_size + self.kernel - 1

    def list_tile_sizes(self) -> range:
        return range(2, len(INTERPOLATION_POINTS) + 3 - self.kernel, self.zoom)


@cache
def get_tile_matrices(geometry: ConvolutionGeometry, tile_size: int) -> TileMatrices:
    input_side = geometry.get_input_side(tile_size)

    def build_vandermonde(count: int) -> np.ndarray:
        return np.vstack(
            [
                np.vander(INTERPOLATION_POINTS[: input_side - 1], count, increasing=True),
                np.eye(count)[-1],
            ]
        )

    input_matrix = np.linalg.inv(build_vandermonde(input_side)).T
    input_matrix[abs(input_matrix) < 1e-9] = 0
    # After 2× upsampling, the value at one of the points is always zero.
    upsampling = np.eye(input_side + 1)[(np.arange(input_side) + 1) // geometry.zoom]
    is_nonzero = abs(input_matrix @ upsampling).max(1) > 1e-9
    return TileMatrices(
        input_matrix[is_nonzero],
        build_vandermonde(geometry.kernel)[is_nonzero],
        build_vandermonde(tile_size)[is_nonzero],
    )


def _expand_along_axis(matrix: Any, before: int, after: int) -> Any:
    """Return `matrix` expanded to act on axis 1 of a flattened (before, pixels, after) array."""
    inner = sparse.kron(sparse.coo_array(matrix), sparse.eye_array(after), "coo")
    return sparse.kron(sparse.eye_array(before), inner, "csr")


@dataclass(frozen=True)
class _TileRun:
    """Consecutive tiles along one axis. Equal runs at different offsets share their matrices."""

    sources: tuple[tuple[int, ...], ...]  # input pixel index by tile and offset; -1 is padding
    output_range: range  # the tiles' outputs that lie within the map

    def build_input_matrix(self, tile_matrices: TileMatrices) -> Any:
        sources = np.ravel(self.sources)
        (unpadded,) = np.nonzero(sources >= 0)
        shape = len(sources), sources.max() + 1
        selection = sparse.csr_array((np.ones(len(unpadded)), (unpadded, sources[unpadded])), shape)
        return _expand_along_axis(tile_matrices.input, len(self.sources), 1) @ selection

    def build_output_matrix(self, tile_matrices: TileMatrices) -> Any:
        return _expand_along_axis(tile_matrices.output, len(self.sources), 1)[:, self.output_range]


def _split_axis(
    geometry: ConvolutionGeometry, tile_size: int, side: int, max_tile_count: int
) -> list[tuple[_TileRun, slice, slice]]:
    """Split an axis evenly into runs of at most `max_tile_count`, with input and output slices."""
    lead = (geometry.padding + 1) % geometry.zoom  # aligns all tiles to upsampled pairs
    output_side = geometry.get_output_side(side)
    starts = np.arange(-lead, output_side, tile_size)
    runs = []
    for run_starts in np.array_split(starts, math.ceil(len(starts) / max_tile_count)):
        positions = run_starts[:, None] + np.arange(geometry.get_input_side(tile_size))
        sources = (positions - geometry.padding) // geometry.zoom
        first = max(0, int(sources.min()))
        last = min(side - 1, int(sources.max()))
        sources = np.where((sources >= 0) & (sources < side), sources - first, -1)
        start = max(0, int(run_starts[0]))
        stop = min(output_side, int(run_starts[-1]) + tile_size)
        run = _TileRun(
            tuple(map(tuple, sources.tolist())), range(start - run_starts[0], stop - run_starts[0])
        )
        runs.append((run, slice(first, last + 1), slice(start, stop)))
    return runs


class _SparseChain:
    """Applies sparse matrices in sequence to a (pixels, channels) tensor."""

    def __init__(self, *steps: Any) -> None:
        self.bags = [
            (
                torch.from_numpy(step.indices).int(),
                torch.from_numpy(step.indptr).int(),
                torch.from_numpy(step.data).float(),
            )
            for step in map(sparse.csr_array, steps)
        ]

    def __call__(self, table: Tensor) -> Tensor:
        table = table.reshape(-1, table.shape[-1])
        # embedding_bag is over twice as fast as torch's sparse tensors.
        for columns, starts, weights in self.bags:
            table = F.embedding_bag(
                columns,
                table,
                starts,
                mode="sum",
                per_sample_weights=weights,
                include_last_offset=True,
            )
        return table


@dataclass
class TileTransform:
    """Maps between (images × rows × columns, channels) and (points × tiles, channels)."""

    image_count: int
    vertical: Any  # (tiles × points, pixels)
    horizontal: Any
    point_count: int  # along one axis

    def _build_steps(self) -> tuple[Any, Any]:
        horizontal_step = _expand_along_axis(
            self.horizontal, self.image_count * self.vertical.shape[0], 1
        )
        shape = -1, self.point_count, self.horizontal.shape[0] // self.point_count, self.point_count
        row_indices = np.arange(horizontal_step.shape[0]).reshape(shape)
        by_point = horizontal_step[row_indices.transpose(1, 3, 0, 2).ravel()]
        return _expand_along_axis(
            self.vertical, self.image_count, self.horizontal.shape[1]
        ), by_point

    @cached_property
    def to_points(self) -> _SparseChain:
        return _SparseChain(*self._build_steps())

    @cached_property
    def to_pixels(self) -> _SparseChain:
        """The transpose of `to_points`."""
        return _SparseChain(*(step.T for step in self._build_steps()[::-1]))


@lru_cache(maxsize=48)  # enough for a codec at one size; each takes megabytes
def _build_transforms(
    geometry: ConvolutionGeometry, tile_size: int, image_count: int, *runs: _TileRun
) -> list[TileTransform]:
    tile_matrices = get_tile_matrices(geometry, tile_size)
    input_matrices = [run.build_input_matrix(tile_matrices) for run in runs]
    output_matrices = [run.build_output_matrix(tile_matrices) for run in runs]
    return [
        TileTransform(image_count, vertical, horizontal, len(tile_matrices.kernel))
        for vertical, horizontal in (input_matrices, output_matrices)
    ]


class Chunk(NamedTuple):
    """Whole images, or some rows of one image, sized to fit the CPU cache."""

    input_index: Index
    input_transform: TileTransform
    output_index: Index
    output_transform: TileTransform


@lru_cache(maxsize=256)
def _plan_chunks(
    geometry: ConvolutionGeometry, tile_size: int, height: int, width: int, tile_count: int
) -> tuple[list[tuple[_TileRun, slice, slice]], _TileRun, int]:
    """Return an image's row strips, the horizontal run, and the number of images per chunk."""
    ((horizontal, _, _),) = _split_axis(
        geometry, tile_size, width, geometry.get_output_side(width) + 1
    )
    strips = _split_axis(
        geometry, tile_size, height, math.ceil(tile_count / len(horizontal.sources))
    )
    tiles_per_strip = len(strips[0][0].sources) * len(horizontal.sources)
    return strips, horizontal, math.ceil(tile_count / tiles_per_strip) if len(strips) == 1 else 1


def split_into_chunks(
    geometry: ConvolutionGeometry, tile_size: int, shape: torch.Size, tile_count: int
) -> Iterator[Chunk]:
    """Split maps of `shape` (N, H, W, C) into chunks of about `tile_count` tiles."""
    image_count, height, width, _ = shape
    strips, horizontal, max_image_count = _plan_chunks(
        geometry, tile_size, height, width, tile_count
    )
    chunk_size = math.ceil(image_count / math.ceil(image_count / max_image_count))
    for start, (vertical, input_rows, output_rows) in itertools.product(
        range(0, image_count, chunk_size), strips
    ):
        image_slice = slice(start, start + chunk_size)
        input_transform, output_transform = _build_transforms(
            geometry, tile_size, min(chunk_size, image_count - start), vertical, horizontal
        )
        yield Chunk(
            (image_slice, input_rows), input_transform, (image_slice, output_rows), output_transform
        )
