"""Rendered images in HDF5 shards, read by their row in the manifest."""

import math
import os
import weakref
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from parafovea.errors import ParafoveaError
from parafovea.io import hdf5

SHARD_ALIGNMENT = 32  # in rows, so that batches do not depend on the shard count


def get_shard_rows(image_count: int, shard_index: int, shard_count: int) -> range:
    block_count = math.ceil(image_count / SHARD_ALIGNMENT)
    start, stop = (
        min(image_count, SHARD_ALIGNMENT * (block_count * index // shard_count))
        for index in (shard_index, shard_index + 1)
    )
    return range(start, stop)


def create_image_dataset(
    file: h5py.File, rows: range, size: int, fixation_count: int | None = None
) -> h5py.Dataset:
    """Create the `images` dataset, contiguous and uncompressed so that an image takes one read."""
    fixation_shape = [fixation_count] if fixation_count else []
    axes = "image fixation" if fixation_count else "image"
    hdf5.add_dataset(file, "manifest_row", "image", np.array(rows, np.int64))
    shape = (len(rows), *fixation_shape, size, size, 3)
    return hdf5.add_dataset(
        file, "images", f"{axes} y x channel", shape=shape, dtype="u1", fill_time="never"
    )


class ImageStore:
    """Reads shards. With several fixations, an index is `row * fixation_count + fixation`."""

    def __init__(self, shards: Sequence[Path]) -> None:
        self._shards: list[tuple[Path, int]] = []
        counts = []
        next_row = 0
        for path in shards:
            with hdf5.open_file(path) as file:
                images = file["images"]
                self.shape: tuple[int, ...] = images.shape[-3:]
                counts.append(math.prod(images.shape[:-3]))
                rows = file["manifest_row"][:]
                offset = images.id.get_offset() if images.size else 0
            if len(rows) and rows[0] not in (0, next_row):  # other fixations start again at 0
                raise ParafoveaError(f"{path} does not follow the shard before it. Delete both.")
            next_row = rows[-1] + 1 if len(rows) else next_row
            if offset is None:
                raise ParafoveaError(
                    f"{path} was compressed or repacked. Delete it to render it again."
                )
            self._shards.append((path, offset))
        self._starts = np.cumsum([0, *counts])
        self._descriptors: dict[int, int] = {}
        weakref.finalize(self, _close_descriptors, self._descriptors)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, indices: ArrayLike, out: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
        """Return the images at `indices`, with shape (count, height, width, 3).

        Uses `preadv`, because h5py is slow on scattered rows and mmap counts as memory usage.
        """
        rows = np.asarray(indices, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"index out of range for a store of {len(self)} images")
        out = np.empty((len(rows), *self.shape), np.uint8) if out is None else out
        shards = np.searchsorted(self._starts, rows, "right") - 1
        offsets = (rows - self._starts[shards]) * math.prod(self.shape)
        for image, shard, offset in zip(out, shards.tolist(), offsets.tolist(), strict=True):
            path, data_offset = self._shards[shard]
            if shard not in self._descriptors:
                self._descriptors[shard] = os.open(path, os.O_RDONLY)
            if os.preadv(self._descriptors[shard], [image], data_offset + offset) != image.nbytes:
                raise ParafoveaError(f"{path} is cut short. Delete it to render it again.")
        return out


def _close_descriptors(descriptors: dict[int, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
