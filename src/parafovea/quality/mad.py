"""Most Apparent Distortion (Larson & Chandler 2010) on luminance.

Constants, block alignment and borders are those of the authors' 2011 release.
"""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from parafovea.quality.luminance import to_grey_levels

BLOCK = 16
STEP = 4
INTERIOR = slice(BLOCK, -BLOCK - 1)

LIGHTNESS_GAIN = 0.02874
LIGHTNESS_EXPONENT = 2.2 / 3
NYQUIST_CYCLES_PER_DEGREE = 32
CSF_PEAK_FREQUENCY = 7.8909
CSF_PEAK = 0.9809
DARKEST_VISIBLE = 0.5
LOWEST_VISIBLE_CONTRAST = math.exp(-5)
DETECTION_GAIN = 200

WAVELENGTH_WEIGHTS = {3: 0.5, 9: 0.75, 27: 1.0, 81: 5.0, 243: 6.0}
ORIENTATIONS = 4
RADIAL_SIGMA = -math.log(0.55)
ANGULAR_SIGMA = math.pi / ORIENTATIONS / 1.5
STATISTIC_WEIGHTS = (1, 2, 1)  # standard deviation, skewness, kurtosis
ROUNDING_VARIANCE = 1e-20

BLEND_GAIN = math.exp(-2.55 / 3.35)
BLEND_EXPONENT = 1 / (3.35 * math.log(10))


def _compute_block_moments(
    maps: Tensor, block: int = BLOCK
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The mean and the second to fourth central moments of the blocks that start every STEP pixels.

    Blocks overlap, so their moments are merged from those of the STEP × STEP cells they share.
    """

    def unfold_tiles(values: Tensor, side: int, stride: int) -> Tensor:
        tiles = values.unfold(2, side, stride).unfold(3, side, stride)
        return tiles.permute(4, 5, 0, 1, 2, 3).flatten(0, 1)

    pixels = unfold_tiles(maps, STEP, STEP)
    cell_mean = pixels.mean(0)
    offset = pixels - cell_mean
    squared = offset.square()
    cells = (cell_mean, squared.mean(0), (squared * offset).mean(0), squared.square().mean(0))

    means, second, third, fourth = (unfold_tiles(cell, block // STEP, 1) for cell in cells)
    mean = means.mean(0)
    shift = means - mean
    squared = shift.square()
    return (
        mean,
        (second + squared).mean(0),
        (third + shift * (3 * second + squared)).mean(0),
        (fourth + 4 * shift * third + squared * (6 * second + squared)).mean(0),
    )


def _to_sample_deviation(variance: Tensor, block: int = BLOCK) -> Tensor:
    return (variance * block**2 / (block**2 - 1)).sqrt()


def _expand_to_interior(per_block: Tensor, shape: torch.Size) -> Tensor:
    """Each interior pixel takes the value of the block that starts in its cell."""
    rows, columns = (torch.arange(n, device=per_block.device)[INTERIOR] // STEP for n in shape[-2:])
    return per_block[..., rows[:, None], columns]


def _compute_rms(maps: Tensor) -> Tensor:
    return maps.square().mean((1, 2, 3)).sqrt()


@lru_cache(maxsize=4)
def _build_csf(shape: torch.Size, device: torch.device) -> Tensor:
    """Mannos and Sakrison's function, flat below its peak and weaker along the diagonals."""
    y_frequency, x_frequency = (
        (torch.arange(n, dtype=torch.float64) + 0.5) / n - 0.5 for n in shape
    )
    oblique = 0.85 + 0.15 * torch.cos(4 * torch.atan2(y_frequency[:, None], x_frequency))
    frequency = (
        2 * NYQUIST_CYCLES_PER_DEGREE * torch.hypot(y_frequency[:, None], x_frequency) / oblique
    )
    gain = 2.6 * (0.0192 + 0.114 * frequency) * torch.exp(-((0.114 * frequency) ** 1.1))
    gain[frequency < CSF_PEAK_FREQUENCY] = CSF_PEAK
    return torch.fft.ifftshift(gain).to(device)


def _apply_csf(grey: Tensor) -> Tensor:
    spectrum = torch.fft.fft2(LIGHTNESS_GAIN * grey**LIGHTNESS_EXPONENT)
    return torch.fft.ifft2(spectrum * _build_csf(grey.shape[-2:], grey.device)).real


def _compute_masking_deviation(perceived: Tensor) -> Tensor:
    """The least of four sub-blocks' deviations, because an edge masks less than a texture."""
    half = BLOCK // 2
    variance = _compute_block_moments(perceived[..., : -half - 1, : -half - 1], half)[1]
    min_variance = -F.max_pool2d(F.pad(-variance, (0, 1, 0, 1), mode="replicate"), 2, stride=1)
    return _to_sample_deviation(min_variance, half)


def compute_detection_index(reference: Tensor, distorted: Tensor) -> Tensor:
    """Local squared error, weighted by how far it exceeds masking. Takes grey levels."""
    perceived = _apply_csf(reference)
    error = _to_sample_deviation(_compute_block_moments(_apply_csf(distorted) - perceived)[1])
    lightness, masking, error = (
        _expand_to_interior(blocks, perceived.shape)
        for blocks in (
            _compute_block_moments(perceived)[0],
            _compute_masking_deviation(perceived),
            error,
        )
    )
    threshold = torch.maximum(masking, LOWEST_VISIBLE_CONTRAST * lightness)
    visible = (lightness >= DARKEST_VISIBLE) & (error > threshold)
    visibility = torch.where(visible, torch.log(error / threshold), 0)

    window_extent = slice(BLOCK // 2 + 1, -BLOCK // 2 - 1)  # from 7 before a pixel to 8 after
    squared = (reference - distorted)[..., window_extent, window_extent].square()
    local_error = F.avg_pool2d(F.avg_pool2d(squared, (BLOCK, 1), 1), (1, BLOCK), 1)
    return DETECTION_GAIN * _compute_rms(visibility * local_error)


@lru_cache(maxsize=4)
def _build_log_gabors(shape: torch.Size, device: torch.device) -> Tensor:
    """(scales, ORIENTATIONS, H, W) gains, all zero at frequency zero."""
    y_frequency, x_frequency = (torch.fft.fftfreq(n, dtype=torch.float64) for n in shape)
    frequency = torch.hypot(y_frequency[:, None], x_frequency)
    angle = torch.atan2(-y_frequency[:, None], x_frequency)
    radial = torch.stack([torch.log(frequency * length) for length in WAVELENGTH_WEIGHTS])
    rotated = torch.stack([angle - math.pi * k / ORIENTATIONS for k in range(ORIENTATIONS)])
    angular = (rotated + math.pi) % math.tau - math.pi
    distance = (radial[:, None] / RADIAL_SIGMA) ** 2 + (angular / ANGULAR_SIGMA) ** 2
    return torch.exp(-0.5 * distance).to(device)


def _compute_band_statistics(spectra: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    _, variance, third, fourth = _compute_block_moments(torch.fft.ifft2(spectra).abs())
    inverse = torch.where(variance > ROUNDING_VARIANCE, 1 / variance, 0)
    return _to_sample_deviation(variance), third * inverse**1.5, fourth * inverse**2


def compute_appearance_index(reference: Tensor, distorted: Tensor) -> Tensor:
    """The change in local statistics of log-Gabor magnitudes. Takes grey levels."""
    spectra = torch.fft.fft2(reference), torch.fft.fft2(distorted)
    filters = _build_log_gabors(reference.shape[-2:], reference.device)
    changes = []
    for gains, scale_weight in zip(filters, WAVELENGTH_WEIGHTS.values(), strict=True):
        before, after = (_compute_band_statistics(spectrum * gains) for spectrum in spectra)
        for weight, x, y in zip(STATISTIC_WEIGHTS, before, after, strict=True):
            changes.append(scale_weight * weight * (x - y).abs().sum(1, keepdim=True))
    change = torch.stack(changes).sum(0) / sum(WAVELENGTH_WEIGHTS.values())
    return _compute_rms(_expand_to_interior(change, reference.shape))


def compute_mad(reference: Tensor, distorted: Tensor) -> Tensor:
    """A geometric mean that moves from detection to appearance as the distortion grows."""
    x, y = to_grey_levels(reference), to_grey_levels(distorted)
    detected = compute_detection_index(x, y)
    detection_weight = 1 / (1 + BLEND_GAIN * detected**BLEND_EXPONENT)
    return detected**detection_weight * compute_appearance_index(x, y) ** (1 - detection_weight)
