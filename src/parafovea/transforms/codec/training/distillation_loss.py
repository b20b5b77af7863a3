"""The loss terms that compare a student codec's renderings with its teacher's."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from parafovea.transforms.blur import apply_uniform_blur
from parafovea.transforms.codec.training.loss import WindowStatistics, split_bands
from parafovea.transforms.pixels import compute_luminance
from parafovea.transforms.ssim import RADIUS, compute_ssim, compute_ssim_map

COARSE_SIGMA = 2.0  # px
CONTRAST_FLOOR = 0.005  # SD of luminance


class Renderings(NamedTuple):
    reference: Tensor
    texture: Tensor  # of the first half of the batch, twice


@dataclass(frozen=True)
class DistillationWeights:
    reference: float = 5.0
    texture: float = 5.0
    coarse_texture: float = 5.0
    uncorrected: float = 1.0
    reference_fidelity: float = 0.3
    window_ssim: float = 2.0
    contrast: float = 1.0
    chroma: float = 0.3


def compute_imitation_terms(
    weights: DistillationWeights, actual: Renderings, expected: Renderings
) -> dict[str, Tensor]:
    error = actual.texture - expected.texture
    return {
        "reference": weights.reference * F.l1_loss(actual.reference, expected.reference),
        "texture": weights.texture * error.abs().mean(),
        "coarse_texture": weights.coarse_texture
        * apply_uniform_blur(error, COARSE_SIGMA).abs().mean(),
    }


def select_textured(images: Tensor, texture: Tensor) -> Tensor:
    """The entry of `images` that belongs to each texture."""
    return images[: len(texture) // 2].repeat(2, 1, 1, 1)


def measure_fidelity(photos: Tensor, reference: Tensor) -> Tensor:
    """The mean log MSE and the mean SSIM, scaled so that 0.3 dB counts about as 0.02 does."""
    log_error = ((reference - photos).square().mean((1, 2, 3)) + 1e-4).log().mean()
    return torch.stack([log_error, 3.5 * compute_ssim(photos, reference).mean()])


def measure_window_ssim(windows: WindowStatistics, renderings: Renderings) -> Tensor:
    """(windows, 1, 1): the SSIM of texture against Reference, averaged over the batch."""
    reference = select_textured(renderings.reference.detach(), renderings.texture)
    padded = (F.pad(each, (RADIUS,) * 4, "reflect") for each in (reference, renderings.texture))
    return windows.compute_means(compute_ssim_map(*padded)[:, None]).mean(1, keepdim=True)


def measure_contrast(windows: WindowStatistics, images: Tensor) -> Tensor:
    """(windows, 1, 4): log SD of luminance and of its three bands, over the batch."""
    gray = compute_luminance(images)
    levels = torch.cat([gray, split_bands(gray.expand(-1, 3, -1, -1))[:, ::3]], dim=1)
    return windows.compute_moments(levels, CONTRAST_FLOOR)[..., 4:].mean(1, keepdim=True).log()


def measure_chroma(windows: WindowStatistics, images: Tensor) -> Tensor:
    """(windows, N, 9): log energy of three colour differences, in three bands each."""
    return windows.compute_log_energy(split_bands(images - images.roll(1, 1)))


def compute_matching_terms(
    weights: DistillationWeights,
    windows: WindowStatistics,
    photos: Tensor,
    actual: Renderings,
    expected: Renderings,
) -> dict[str, Tensor]:
    """Match the teacher's amount of distortion, Reference's contrast and the source's chroma."""
    reference = select_textured(actual.reference.detach(), actual.texture)
    source_chroma = measure_chroma(windows, select_textured(photos, actual.texture))
    terms = {
        "reference_fidelity": F.l1_loss(
            measure_fidelity(photos, actual.reference), measure_fidelity(photos, expected.reference)
        ),
        "window_ssim": windows.compute_distance(
            measure_window_ssim(windows, actual), measure_window_ssim(windows, expected)
        ),
        "contrast": windows.compute_distance(
            measure_contrast(windows, actual.texture), measure_contrast(windows, reference)
        ),
        "chroma": windows.compute_distance(measure_chroma(windows, actual.texture), source_chroma),
    }
    return {name: getattr(weights, name) * term for name, term in terms.items()}
