"""Interpolate features towards noise with the same mean and variance in each pooling window."""

from abc import ABC, abstractmethod

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from parafovea.transforms.gradients import cache_tensors, run_checkpointed
from parafovea.transforms.windows import Windows

VARIANCE_FLOOR = 1e-5
MAX_CHUNK_ELEMENTS = 2**23  # larger feature tensors are pooled in chunks of channels
CsrTensors = tuple[Tensor, Tensor, Tensor]  # column indices, row offsets and values


class Pooling(ABC):
    counts: Tensor  # (windows, 1): the cell count of each window
    strengths: Tensor  # (windows, 1); window 0 must have strength 0

    @abstractmethod
    def compute_means(self, values: Tensor) -> Tensor:
        """Average (cells, columns) `values` to (windows, columns)."""

    @abstractmethod
    def broadcast_to_cells(self, values: Tensor) -> Tensor:
        """Map (windows, columns) to (cells, columns). Later windows override earlier ones."""

    @abstractmethod
    def mix_features(
        self, image: Tensor, noise: Tensor, mean: Tensor, noise_mean: Tensor, gain: Tensor
    ) -> Tensor:
        """Interpolate each cell towards `mean + gain × (noise − noise_mean)` of its window."""

    def compute_moments(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return each window's mean and standard deviation."""
        # In float32, E[x²] - E[x]² loses the small variances of skies and walls.
        values = values.float() if values.is_mps else values.double()
        mean = self.compute_means(values)
        variance = (self.compute_means(values.square()) - mean.square()).clamp_(min=0)
        unbiased = variance * self.counts / (self.counts - 1).clamp(min=1)
        return mean.float(), (unbiased + VARIANCE_FLOOR).sqrt().float()

    def perturb_features(
        self, features: Tensor, noise: Tensor, out: Tensor | None = None
    ) -> Tensor:
        """All tensors are (N, channels, rows, columns). `out` may alias `noise`."""
        out = torch.empty_like(features) if out is None else out
        step = max(1, MAX_CHUNK_ELEMENTS // features[:, 0].numel())
        for start in range(0, features.shape[1], step):
            chunk = slice(start, start + step)
            out[:, chunk] = run_checkpointed(
                self._perturb_chunk, features[:, chunk], noise[:, chunk]
            )
        return out

    def _perturb_chunk(self, features: Tensor, noise: Tensor) -> Tensor:
        count, channels, rows, columns = features.shape
        image = flatten_cells(features).float()
        noise = flatten_cells(noise).float()
        mean, std = self.compute_moments(image)
        noise_mean, noise_std = self.compute_moments(noise)
        mixed = self.mix_features(image, noise, mean, noise_mean, gain=std / noise_std)
        return mixed.view(rows, columns, count, channels).permute(2, 3, 0, 1)


class HardPooling(Pooling):
    """Binary window membership, as in the papers."""

    def __init__(self, members: sparse.csr_array, strengths: Tensor, device: torch.device) -> None:
        cells, starts, _ = _to_csr_tensors(members, torch.device("cpu"))
        counts = torch.from_numpy(np.diff(members.indptr)).long()
        owner = torch.zeros(members.shape[1], dtype=torch.long)
        owner.scatter_reduce_(0, cells, torch.repeat_interleave(counts), "amax")
        self.cells, self.starts, self.owner = (part.to(device) for part in (cells, starts, owner))
        self.counts = counts[:, None].to(device)
        self.strengths = (strengths * (counts > 1)).float()[:, None].to(device)

    def compute_means(self, values: Tensor) -> Tensor:
        return F.embedding_bag(self.cells, values, self.starts, mode="mean")

    def broadcast_to_cells(self, values: Tensor) -> Tensor:
        return values[self.owner]

    def mix_features(
        self, image: Tensor, noise: Tensor, mean: Tensor, noise_mean: Tensor, gain: Tensor
    ) -> Tensor:
        texture = self.broadcast_to_cells(mean).addcmul_(
            noise - self.broadcast_to_cells(noise_mean), self.broadcast_to_cells(gain)
        )
        return torch.lerp(image, texture, self.broadcast_to_cells(self.strengths))


class SoftPooling(Pooling):
    """Fractional window membership, which makes the result continuous in the fixation."""

    def __init__(
        self, membership: sparse.csr_array, strengths: Tensor, device: torch.device
    ) -> None:
        counts = torch.from_numpy(membership.sum(1))[:, None]
        self.counts = counts.float().to(device)
        self.strengths = (strengths[:, None] * (counts - 1).clamp(0, 1)).float().to(device)
        self._by_window = _to_csr_tensors(membership, device)
        # Alpha-composite later windows over earlier ones, with the membership as opacity.
        layers = membership.T.tocsr().sorted_indices()
        log_transmittance = np.log((1 - layers.data).clip(min=1e-12)).cumsum()
        top_layer_indices = (layers.indptr[1:] - 1).repeat(np.diff(layers.indptr))
        layers.data *= np.exp(log_transmittance[top_layer_indices] - log_transmittance)
        self._by_cell = _to_csr_tensors(layers, device)

    def compute_means(self, values: Tensor) -> Tensor:
        # Sum the weights with the same kernel, or rounding would exceed a flat window's variance.
        total = _multiply_sparse(self._by_window, values.new_ones(len(values), 1))
        return _multiply_sparse(self._by_window, values) / total.clamp(min=1e-12)

    def broadcast_to_cells(self, values: Tensor) -> Tensor:
        return _multiply_sparse(self._by_cell, values)

    def mix_features(
        self, image: Tensor, noise: Tensor, mean: Tensor, noise_mean: Tensor, gain: Tensor
    ) -> Tensor:
        # Blend results, not statistics: one window's gain diverges with another's mean.
        offset = self.strengths * (mean - gain * noise_mean)
        slope = self.strengths * gain
        retained = image * (1 - self.broadcast_to_cells(self.strengths))
        return (retained + self.broadcast_to_cells(offset)).addcmul_(
            noise, self.broadcast_to_cells(slope)
        )


def _to_csr_tensors(matrix: sparse.csr_array, device: torch.device) -> CsrTensors:
    columns, starts = (torch.from_numpy(part).long() for part in (matrix.indices, matrix.indptr))
    return (
        columns.to(device),
        starts[:-1].to(device),
        torch.from_numpy(matrix.data).float().to(device),
    )


def _multiply_sparse(csr_tensors: CsrTensors, values: Tensor) -> Tensor:
    columns, starts, weights = csr_tensors
    return F.embedding_bag(
        columns, values, starts, mode="sum", per_sample_weights=weights.to(values)
    )


def flatten_cells(maps: Tensor) -> Tensor:
    """(N, channels, rows, columns) to (cells, N × channels)."""
    return maps.permute(2, 3, 0, 1).flatten(0, 1).flatten(1).contiguous()


@cache_tensors(16)
def build_pooling_and_fovea(
    windows: Windows, device: torch.device, soft: bool = False
) -> tuple[Pooling, Tensor]:
    pooling_class = SoftPooling if soft else HardPooling
    membership = windows.compute_soft_membership() if soft else windows.compute_hard_membership()
    pooling = pooling_class(membership, torch.from_numpy(windows.strengths), device)
    return pooling, torch.from_numpy(windows.compute_fovea_weights()).float().to(device)
