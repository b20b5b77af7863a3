"""Local spectra, which detect periodic artifacts of a decoder.

A strided network can read a pattern that is locked to the grid of feature cells, and then fails on
the same image moved by a pixel. Means and SDs of features are blind to such a pattern.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from parafovea.transforms.codec.training.samples import CELL_PIXELS
from parafovea.transforms.pixels import compute_luminance

TILE = 32
# The grid's harmonics, in cycles per cell; the others mirror these.
HARMONICS = ((0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (1, 3), (2, 0), (2, 1), (2, 2))
NOISE_FLOOR = (0.4 / 255) ** 2  # about what rounding to 8 bits adds
FAINT_CONTRAST = 0.02


def _compute_power(spectra: Tensor) -> Tensor:
    return spectra.real.square() + spectra.imag.square()


def _extract_tiles(images: Tensor) -> Tensor:
    """(N, 3, tiles, TILE, TILE): luminance and two colour differences, in overlapping squares."""
    grey = compute_luminance(images)
    planes = torch.cat([grey, images[:, ::2] - grey], dim=1)
    tiles = planes.unfold(2, TILE, TILE // 2).unfold(3, TILE, TILE // 2).flatten(2, 3)
    return tiles - tiles.mean((3, 4), keepdim=True)


class LocalSpectra:
    """Tile spectra of (N, 3, H, W) images, normalised by each tile's contrast in `like`."""

    def __init__(self, images: Tensor, like: Tensor) -> None:
        contrast = _extract_tiles(like)[:, :1].diff(dim=4).square().mean((3, 4), keepdim=True)
        gain = (contrast + FAINT_CONTRAST**2).rsqrt()
        taper = torch.hann_window(TILE, device=images.device)
        taper = taper[:, None] * taper / taper.square().sum()
        self.spectra = torch.fft.fft2(_extract_tiles(images) * taper * gain)
        floor = NOISE_FLOOR * gain.square().mean(2)
        self.power = _compute_power(self.spectra).mean(2) + floor

    def compute_distances(self, power: Tensor) -> Tensor:
        """Return the log-power distances to `power`, for luminance and for colour."""
        errors = F.smooth_l1_loss(self.power.log(), power.log(), reduction="none")
        return torch.stack([errors[:, 0].mean(), errors[:, 1:].mean()])

    def measure_grid_locking(self) -> Tensor:
        """(N,): 0 if the statistics are the same at every position within a cell, and at most 1.

        This is the squared coherence of frequencies that lie a harmonic of the grid apart.
        """
        spectra = self.spectra[:, 0]
        power = self.power[:, 0]
        coherences = []
        for harmonic in HARMONICS:
            bins = [cycles * TILE // CELL_PIXELS for cycles in harmonic]
            products = spectra * spectra.roll(bins, (2, 3)).conj()
            # Only what different tiles share: one tile's edge is coherent with itself.
            cross_power = (
                _compute_power(products.mean(1))
                - _compute_power(products).mean(1) / spectra.shape[1]
            )
            coherences.append(cross_power / (power * power.roll(bins, (1, 2))))
        return torch.stack(coherences).mean((0, 2, 3))
