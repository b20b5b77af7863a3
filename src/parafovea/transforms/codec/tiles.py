"""Run a network over a large image tile by tile, with the same result as a single pass."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from parafovea.transforms.gradients import run_checkpointed

ALIGNMENT = 4  # cells; the built-in decoder halves its grid twice


@dataclass(frozen=True)
class Tiling:
    """A network's tiling parameters, in feature cells."""

    side: int  # of the largest tile, without its margin
    margin: int  # the receptive field's radius; a multiple of ALIGNMENT
    cell: int = 1  # the network's input pixels per cell

    def split_axis(self, cells: int) -> list[tuple[int, int]]:
        """Return (start, stop) of nearly equal tiles along an axis of `cells` cells."""
        tile_count = math.ceil(cells / self.side)
        step = ALIGNMENT * math.ceil(cells / tile_count / ALIGNMENT)
        return [(start, min(start + step, cells)) for start in range(0, cells, step)]


def run_tiled(network: nn.Module, maps: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`network(maps)` as `dtype`, for a network with a `tiling`."""
    tiling = cast(Tiling, network.tiling)
    rows, columns = (side // tiling.cell for side in maps.shape[-2:])
    if rows * columns <= tiling.side**2:
        return run_checkpointed(network, maps).to(dtype)
    output = None
    for top, bottom in tiling.split_axis(rows):
        for left, right in tiling.split_axis(columns):
            y = max(0, top - tiling.margin)
            x = max(0, left - tiling.margin)
            padded_tile = _slice_cells(
                maps, tiling.cell, y, bottom + tiling.margin, x, right + tiling.margin
            )
            tile = run_checkpointed(network, padded_tile)
            cell = tile.shape[-1] * tiling.cell // padded_tile.shape[-1]
            if output is None:  # channels-last, the networks' memory format
                shape = len(tile), rows * cell, columns * cell, tile.shape[1]
                output = tile.new_empty(shape, dtype=dtype).permute(0, 3, 1, 2)
            inner = _slice_cells(tile, cell, top - y, bottom - y, left - x, right - x)
            _slice_cells(output, cell, top, bottom, left, right).copy_(inner)
    return cast(Tensor, output)


def _slice_cells(maps: Tensor, cell: int, top: int, bottom: int, left: int, right: int) -> Tensor:
    return maps[..., top * cell : bottom * cell, left * cell : right * cell]
