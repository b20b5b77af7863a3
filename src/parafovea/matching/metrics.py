"""The metrics by which one transform is matched to another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from parafovea.quality.learned import LearnedMetrics
from parafovea.transforms.codec.downloads import fetch_vgg16
from parafovea.transforms.pixels import compute_luminance
from parafovea.transforms.ssim import compute_ssim_map

type ScoreFunction = Callable[[Tensor], Tensor]  # (N, 3, H, W) distorted images to (N, h, w) scores


@dataclass(frozen=True)
class MatchingMetric:
    bind_reference: Callable[[Tensor], ScoreFunction]  # takes the undistorted images
    perfect_score: float = 0.0  # the score of an undistorted image
    tolerance: float = 0.0003  # a fit stops when its residual is below this
    is_relative: bool = False  # it has no natural scale, so tolerances are relative to the target
    is_learned: bool = False  # it is slow, and returns one score per image instead of a map


def _compute_squared_error(reference: Tensor, distorted: Tensor) -> Tensor:
    return (255 * (compute_luminance(reference) - compute_luminance(distorted)))[:, 0].square_()


@cache
def _load_learned_metrics(device: torch.device) -> LearnedMetrics:
    return LearnedMetrics(fetch_vgg16(), device)


def _build_learned_scorer(metric: str, reference: Tensor) -> ScoreFunction:
    metrics = _load_learned_metrics(reference.device)
    distance = getattr(metrics, metric)
    features = metrics.extract_features(reference, [metric])
    return lambda images: distance(features, metrics.extract_features(images, [metric]))[
        :, None, None
    ]


MATCHING_METRICS = {
    "ssim": MatchingMetric(
        lambda reference: partial(compute_ssim_map, reference), perfect_score=1.0
    ),
    "mse": MatchingMetric(
        lambda reference: partial(_compute_squared_error, reference), is_relative=True
    ),
    "lpips": MatchingMetric(
        partial(_build_learned_scorer, "lpips"), tolerance=0.001, is_learned=True
    ),
    "dists": MatchingMetric(
        partial(_build_learned_scorer, "dists"), tolerance=0.001, is_learned=True
    ),
}
