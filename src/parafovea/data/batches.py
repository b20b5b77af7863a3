"""Stored images in batches, on the device."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parafovea.compute.prefetch import prefetch_map
from parafovea.data.store import ImageStore

Indices = NDArray[np.int64]
MAX_FREE_GPU_MEMORY_FRACTION = 0.4


class ImageSet:
    """A subset of a store's rows, cached in GPU memory if they fit and otherwise read on demand.

    Indices refer to `rows`. Batches are uint8, with shape (count, height, width, 3).
    """

    def __init__(self, store: ImageStore, rows: Indices, device: torch.device) -> None:
        self.store = store
        self.rows = rows
        self.device = device
        self._gpu_pixels: Tensor | None = None
        byte_count = len(rows) * int(np.prod(store.shape))
        if (
            device.type == "cuda"
            and byte_count < MAX_FREE_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        ):
            gpu_pixels = torch.empty(len(rows), *store.shape, dtype=torch.uint8, device=device)
            chunks = split_into_batches(np.arange(len(rows)), 256)
            for chunk, pixels in zip(chunks, self.iterate_batches(chunks), strict=True):
                gpu_pixels[chunk[0] : chunk[-1] + 1] = pixels
            self._gpu_pixels = gpu_pixels

    def __len__(self) -> int:
        return len(self.rows)

    def _read_pixels(self, indices: Indices) -> Tensor:
        is_pinned = self.device.type == "cuda"
        pixels = torch.empty(
            len(indices), *self.store.shape, dtype=torch.uint8, pin_memory=is_pinned
        )
        self.store.read(self.rows[indices], pixels.numpy())
        return pixels

    def __getitem__(self, indices: Indices) -> Tensor:
        if self._gpu_pixels is not None:
            return self._gpu_pixels[copy_to_device(indices, self.device)]
        return self._read_pixels(indices).to(self.device, non_blocking=True)

    def iterate_batches(self, batches: Iterable[Indices]) -> Iterator[Tensor]:
        if self._gpu_pixels is not None or self.device.type == "cpu":
            return map(self.__getitem__, batches)
        return (
            pixels.to(self.device, non_blocking=True)
            for pixels in prefetch_map(self._read_pixels, batches, 4)
        )


class FeatureSet:
    """One feature vector per image, stored on the device."""

    def __init__(self, features: Tensor, device: torch.device) -> None:
        self.features = features.to(device)

    def __len__(self) -> int:
        return len(self.features)

    def iterate_batches(self, batches: Iterable[Indices]) -> Iterator[Tensor]:
        return (self.features[copy_to_device(batch, self.features.device)] for batch in batches)


def split_into_batches(indices: Indices, batch_size: int) -> list[Indices]:
    return [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]


def copy_to_device(values: NDArray[np.generic], device: torch.device) -> Tensor:
    """Copy `values` to `device` without synchronising with the GPU."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
