"""Score batches of images against their references with all the metrics."""

from collections.abc import Sequence

import torch
from torch import Tensor

from parafovea.compute.arithmetic import exact_arithmetic
from parafovea.errors import ParafoveaError
from parafovea.quality import third_party
from parafovea.quality.cw_ssim import compute_cw_ssim
from parafovea.quality.learned import LearnedMetrics
from parafovea.quality.luminance import compute_mse, compute_mutual_information
from parafovea.quality.mad import compute_mad
from parafovea.quality.registry import METRICS
from parafovea.quality.vif import compute_vif
from parafovea.transforms.codec.downloads import fetch_vgg16
from parafovea.transforms.ssim import compute_ssim

MIN_SIDE = 64
RANGE_TOLERANCE = 1e-4
# Bounds the memory, whatever the caller's batch. On a CPU, larger chunks are no faster.
CPU_CHUNK_PIXELS = 256**2
GPU_CHUNK_PIXELS = 16 * 256**2

CLASSICAL_METRICS = {
    "ssim": compute_ssim,
    "mse": compute_mse,
    "mi": compute_mutual_information,
    "ms_ssim": third_party.compute_ms_ssim,
    "cw_ssim": compute_cw_ssim,
    "fsim": third_party.compute_fsim,
    "vsi": third_party.compute_vsi,
    "gmsd": third_party.compute_gmsd,
    "nlpd": third_party.compute_nlpd,
    "mad": compute_mad,
    "vif": compute_vif,
}


def _validate_images(images: Tensor, expected: torch.Size) -> None:
    shape = tuple(images.shape)
    if len(shape) != 4 or shape[0] == 0 or shape[1] != 3 or min(shape[2:]) < MIN_SIDE:
        raise ParafoveaError(
            f"Image quality needs (N, 3, H, W) images of at least {MIN_SIDE} px, not {shape}."
        )
    if images.shape != expected:
        raise ParafoveaError(
            f"The reference's shape is {tuple(expected)}, but an image batch's is {shape}."
        )
    low, high = float(images.min()), float(images.max())
    if not -RANGE_TOLERANCE <= low <= high <= 1 + RANGE_TOLERANCE:
        raise ParafoveaError(f"Image quality needs values in [0, 1], not [{low:g}, {high:g}].")


class Scorer:
    """Takes (N, 3, H, W) images in [0, 1]; gives each metric as (N,) float32 on the CPU.

    A score that is undefined for an image is NaN.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.learned = LearnedMetrics(fetch_vgg16(), device)

    def __call__(self, reference: Tensor, distorted: Tensor) -> dict[str, Tensor]:
        return self.score(reference, [distorted])[0]

    def score(self, reference: Tensor, distorted: Sequence[Tensor]) -> list[dict[str, Tensor]]:
        """Score several versions of one batch, passing the reference through VGG once."""
        for images in (reference, *distorted):
            _validate_images(images, reference.shape)
        chunk_pixels = CPU_CHUNK_PIXELS if self.device.type == "cpu" else GPU_CHUNK_PIXELS
        chunk_size = max(1, chunk_pixels // reference[0, 0].numel())
        chunks = zip(*(images.split(chunk_size) for images in (reference, *distorted)), strict=True)
        # The three digits of TF32 or bfloat16 cannot hold a local variance.
        with torch.no_grad(), exact_arithmetic(), torch.autocast(self.device.type, enabled=False):
            chunk_scores = [self._score_chunk(*chunk) for chunk in chunks]
        return [
            {name: torch.cat([part[name] for part in parts]).float().cpu() for name in METRICS}
            for parts in zip(*chunk_scores, strict=True)
        ]

    def _move_to_device(self, images: Tensor) -> Tensor:
        return images.to(self.device, torch.float32).clamp(0, 1).contiguous()

    def _score_chunk(self, reference: Tensor, *distorted: Tensor) -> list[dict[str, Tensor]]:
        reference = self._move_to_device(reference)
        reference_features = self.learned.extract_features(reference)
        results = []
        for images in map(self._move_to_device, distorted):
            scores = {name: metric(reference, images) for name, metric in CLASSICAL_METRICS.items()}
            features = self.learned.extract_features(images)
            scores["lpips"] = self.learned.lpips(reference_features, features)
            scores["dists"] = self.learned.dists(reference_features, features)
            results.append(scores)
        return results
