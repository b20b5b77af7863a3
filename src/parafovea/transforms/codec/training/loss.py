"""The decoder's training loss.

Clean features must decode to the photograph. Perturbed features must decode to an image that
encodes to those features and has the photograph's statistics in every pooling window.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from parafovea.compute.runtime import to_channels_last
from parafovea.transforms.blur import apply_uniform_blur
from parafovea.transforms.codec.codecs import upsample_images
from parafovea.transforms.codec.encoder import Encoder
from parafovea.transforms.codec.training.samples import PATCH_CELLS
from parafovea.transforms.codec.training.spectra import LocalSpectra
from parafovea.transforms.pooling import flatten_cells
from parafovea.transforms.ssim import compute_ssim, compute_ssim_map

TAPS = (0, 2, 4)  # relu1_1, relu2_1, relu3_1
BORDER_CELLS = 2
HEAVY_BLUR = 6.0
FLAT_SD = 0.04
BAND_SIGMAS = (1.0, 2.5, 6.0)
BAND_FLOORS = (2e-3, 8e-4, 3e-4)  # energies below which a band need not be decorrelated


@dataclass(frozen=True)
class LossWeights:
    pixels: float = 2.5
    ssim: float = 1.0
    features: float = 0.15
    clean_statistics: float = 0.2
    texture_statistics: float = 0.4
    clean_detail: float = 0.6
    texture_detail: float = 0.2
    colour: float = 0.6
    flatness: float = 1.5
    matchable: float = 0.13
    inversion: float = 0.4
    crowding: float = 1.0
    grid: float = 10.0
    clean_colour_spectrum: float = 0.02
    texture_spectrum: float = 0.2
    locking: float = 2.0


def _compute_activations(encoder: Encoder, images: Tensor, last_index: int) -> list[Tensor]:
    """Return the activations up to `last_index`. Zero padding avoids a copy of each gradient."""
    x = to_channels_last(encoder.standardise_colours(images), next(encoder.parameters()).dtype)
    layers = []
    for index in range(last_index + 1):
        if index and encoder.pools_after[index - 1]:
            x = F.max_pool2d(x, 2)
        x = encoder.convs[index](x).relu_()
        layers.append(x)
    return layers


def _extract_tap_features(encoder: Encoder, images: Tensor) -> list[Tensor]:
    layers = _compute_activations(encoder, images, TAPS[-1])
    return [layers[index] for index in TAPS]


class WindowStatistics:
    def __init__(self, cells: Tensor, strengths: Tensor) -> None:
        counts = cells.sum(1, keepdim=True)
        self.averaging = cells / counts.clamp(min=1)
        self.area_fractions = counts / counts.sum()
        self.strengths = strengths

    def compute_means(self, maps: Tensor) -> Tensor:
        """(windows, N, channels)."""
        cells = F.avg_pool2d(maps, maps.shape[-1] // PATCH_CELLS).float()
        return (self.averaging @ flatten_cells(cells)).unflatten(1, maps.shape[:2])

    def compute_moments(self, maps: Tensor, floor: float) -> Tensor:
        """(windows, N, 2 × channels): means, then standard deviations."""
        maps = maps.float()
        mean = self.compute_means(maps)
        variance = (self.compute_means(maps.square()) - mean.square()).clamp(min=0)
        return torch.cat([mean, (variance + floor**2).sqrt()], dim=2)

    def compute_distance(self, actual: Tensor, expected: Tensor) -> Tensor:
        """The mean absolute difference, with windows weighted by their area."""
        return ((actual - expected).abs().mean(2) * self.area_fractions).sum(0).mean()

    def compute_log_energy(self, bands: Tensor) -> Tensor:
        """Return each window's log band energy, so that faint patterns have weight."""
        return (self.compute_means(bands.abs()) + 0.003).log()

    def compute_excess_correlation(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the correlation of two noise draws' renderings beyond that of their features."""
        products = torch.cat([first * second, first.square(), second.square()], dim=1)
        shared, *energies = self.compute_means(products).chunk(3, dim=2)
        floors = torch.cat([shared.new_full((3,), floor) for floor in BAND_FLOORS])
        correlation = shared * ((energies[0] + floors) * (energies[1] + floors)).rsqrt()
        strength = self.strengths[..., None]
        common = (1 - strength) ** 2 / ((1 - strength) ** 2 + strength**2)
        return self.compute_distance(correlation.maximum(common), common)


def _measure_grid_pattern(detail: Tensor) -> Tensor:
    """Return the fraction of the energy of `detail` that has a period of two cells."""
    repeated = detail.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).mean((2, 4))
    return (repeated.square().mean((1, 2, 3)) / (detail.square().mean((1, 2, 3)) + 2e-5)).mean()


def split_bands(images: Tensor) -> Tensor:
    """(N, 3 × 3, H, W): fine, medium and coarse structure."""
    levels = torch.cat(
        [images, *(apply_uniform_blur(images, sigma) for sigma in BAND_SIGMAS)], dim=1
    )
    return levels[:, :-3] - levels[:, 3:]


def compute_loss_terms(
    encoder: Encoder,
    weights: LossWeights,
    decoded: Tensor,
    photos: Tensor,
    features: Tensor,
    perturbed: Tensor,
    cells: Tensor,
    strengths: Tensor,
    owner: Tensor,
) -> dict[str, Tensor]:
    """The weighted terms for one batch.

    `perturbed` holds the first few photographs twice over, with different noise. `decoded`
    holds the images for `features`, followed by those for `perturbed`.
    """
    windows = WindowStatistics(cells, strengths)
    source_indices = torch.arange(len(perturbed), device=photos.device) % (len(perturbed) // 2)
    split_sizes = [len(photos), len(perturbed)]
    clean, texture = decoded.split(split_sizes)

    zero = decoded.new_zeros(())
    terms = dict.fromkeys(("features", "clean_statistics", "texture_statistics"), zero)
    for actual, expected in zip(
        _extract_tap_features(encoder, decoded), _extract_tap_features(encoder, photos), strict=True
    ):
        magnitude = expected.mean(dtype=torch.float32)
        target = windows.compute_moments(expected, 0.02)
        clean_statistics, texture_statistics = windows.compute_moments(actual, 0.02).split(
            split_sizes, dim=1
        )
        layer_terms = {
            "features": (actual.split(split_sizes)[0] - expected).abs().mean(dtype=torch.float32),
            "clean_statistics": windows.compute_distance(clean_statistics, target),
            "texture_statistics": windows.compute_distance(
                texture_statistics, target[:, source_indices]
            ),
        }
        terms = {
            name: total + layer_terms[name] / magnitude / len(TAPS) for name, total in terms.items()
        }

    terms["pixels"] = (clean - photos).abs().mean()
    terms["ssim"] = 1 - compute_ssim(photos, clean).mean()
    bands = split_bands(photos)
    clean_bands, texture_bands = split_bands(decoded).split(split_sizes)
    energy = windows.compute_log_energy(bands)
    terms["clean_detail"] = windows.compute_distance(
        windows.compute_log_energy(clean_bands[:, :3]), energy[..., :3]
    )
    terms["texture_detail"] = windows.compute_distance(
        windows.compute_log_energy(texture_bands), energy[:, source_indices]
    )
    colours = windows.compute_moments(photos[source_indices], 0.005)
    terms["colour"] = windows.compute_distance(windows.compute_moments(texture, 0.005), colours)

    # In a window without contrast, the target is the photograph itself.
    flat = torch.exp(-((colours[..., 3:].mean(2) / FLAT_SD) ** 2))[owner]
    error = F.avg_pool2d((texture - photos[source_indices]).abs().mean(1, keepdim=True), 4)
    terms["flatness"] = (flatten_cells(error) * flat).mean()
    # Local SSIM must not fall below that of a heavy blur, or no blur could be matched to it.
    originals = photos[source_indices]
    shortfall = compute_ssim_map(
        originals, apply_uniform_blur(originals, HEAVY_BLUR)
    ) - compute_ssim_map(originals, texture)
    terms["matchable"] = F.avg_pool2d(shortfall, 8).clamp(min=0).mean()

    # Without these two the decoder learns to undo the perturbation instead of showing it.
    encoded = _compute_activations(encoder, upsample_images(texture), len(encoder.convs) - 1)[-1]
    inner = slice(BORDER_CELLS, -BORDER_CELLS)
    terms["inversion"] = (encoded - perturbed)[..., inner, inner].abs().mean() / features.mean()
    terms["crowding"] = windows.compute_excess_correlation(*texture_bands.chunk(2))
    terms["grid"] = _measure_grid_pattern(texture_bands[:, :3]) + _measure_grid_pattern(
        (clean_bands - bands)[:, :3]
    )

    # Texture takes Reference's spectrum, so that the codec gives neither system a cue of its own.
    clean_spectra = LocalSpectra(clean, photos)
    texture_spectra = LocalSpectra(texture, originals)
    terms["texture_spectrum"] = texture_spectra.compute_distances(
        clean_spectra.power.detach()[source_indices]
    ).mean()
    terms["clean_colour_spectrum"] = clean_spectra.compute_distances(
        LocalSpectra(photos, photos).power
    )[1]
    terms["locking"] = (
        clean_spectra.measure_grid_locking().mean() + texture_spectra.measure_grid_locking().mean()
    )
    return {name: getattr(weights, name) * term for name, term in terms.items()}
