"""The metrics of piq and plenoptic, with the conventions of their original definitions."""

import piq
import plenoptic
import torch
from torch import Tensor

from parafovea.quality.luminance import is_flat
from parafovea.transforms.pixels import compute_luminance

MS_SSIM_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
MS_SSIM_WINDOW = 11


def _to_unit_luminance(images: Tensor) -> Tensor:
    return compute_luminance(images).clamp_(0, 1)  # rounding may lift white above 1


def _mask_flat_images(scores: Tensor, reference: Tensor, distorted: Tensor) -> Tensor:
    """A flat image's phase congruency and saliency are 0 / 0, which piq hides with an epsilon."""
    return scores.masked_fill(is_flat(reference) | is_flat(distorted), torch.nan)


def compute_ms_ssim(reference: Tensor, distorted: Tensor) -> Tensor:
    """On luminance. Scales too small for the window are dropped, and piq rescales the weights."""
    side = min(reference.shape[-2:])
    weights = [w for k, w in enumerate(MS_SSIM_WEIGHTS) if side > (MS_SSIM_WINDOW - 1) * 2**k]
    return piq.multi_scale_ssim(
        _to_unit_luminance(distorted),
        _to_unit_luminance(reference),
        kernel_size=MS_SSIM_WINDOW,
        scale_weights=reference.new_tensor(weights),
        reduction="none",
    )


def compute_fsim(reference: Tensor, distorted: Tensor) -> Tensor:
    """The colour version, FSIMc."""
    return _mask_flat_images(piq.fsim(distorted, reference, reduction="none"), reference, distorted)


def compute_vsi(reference: Tensor, distorted: Tensor) -> Tensor:
    return _mask_flat_images(piq.vsi(distorted, reference, reduction="none"), reference, distorted)


def compute_gmsd(reference: Tensor, distorted: Tensor) -> Tensor:
    return piq.gmsd(distorted, reference, reduction="none")


def compute_nlpd(reference: Tensor, distorted: Tensor) -> Tensor:
    x, y = _to_unit_luminance(reference), _to_unit_luminance(distorted)
    return plenoptic.metric.nlpd(x, y, epsilon=0)[:, 0]
