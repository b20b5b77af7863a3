"""Power analysis: the numbers of runs and test images needed, given the observed variances."""

import bisect
import math
from dataclasses import dataclass, replace

from parafovea.analysis.interval import Estimate, RunVariance, compute_t_quantile

POWER = 0.8
GROWTH_FACTOR = 1.02  # between candidate sizes; a forecast is far less precise than that
CANDIDATE_COUNT = 1000


@dataclass(frozen=True)
class Forecast:
    limit: str  # "runs", "images" or "both"; "neither" if the study is large enough already
    run_count: int
    image_count: int  # in the whole test set


# No number of runs or test images is sufficient. How the variance between training sets falls with
# their size is unknown, so this forecast has no sizes.
TRAINING_LIMIT = Forecast("training images", 0, 0)


def project_estimate(estimate: Estimate, run_count: int, image_count: int) -> Estimate:
    """Rescale the variances to at least `run_count` runs and exactly `image_count` test images."""
    image_ratio = estimate.image_count / image_count
    run_variances = []
    for group in estimate.run_variances:
        new_count = max(run_count, group.run_count)
        # If the runs varied less than the interaction alone predicts, the interaction is used.
        main_effect = max(group.total - group.interaction, 0)
        interaction = group.interaction * image_ratio
        run_variances.append(
            RunVariance(
                new_count,
                (main_effect + interaction) * group.run_count / new_count,
                interaction * group.run_count / new_count,
            )
        )
    return replace(
        estimate,
        run_variances=tuple(run_variances),
        image_variance=estimate.image_variance * image_ratio,
        image_count=image_count,
        image_df=(estimate.image_df + 1) / image_ratio - 1,
    )


def _compute_detectable_effect(estimate: Estimate, alpha: float, beta: float) -> float:
    """Return the true effect that a test at level `alpha` misses with probability `beta`."""
    return math.sqrt(
        sum(
            (compute_t_quantile(df, alpha / 2) + compute_t_quantile(df, beta)) ** 2 * variance
            for df, variance in estimate.variance_components
        )
    )


def forecast_sample_size(
    estimate: Estimate, effect: float, alpha: float, beta: float = 1 - POWER
) -> Forecast | None:
    """Return the smallest study, in runs × images, that detects `effect`, or None if none does.

    `effect` is in the estimate's unit. `alpha` and `beta` are the type I and II error rates.
    """
    run_count = min((group.run_count for group in estimate.run_variances), default=0)

    def build_candidate(limit: str, step: int) -> Forecast:
        run_factor = 1 if limit == "images" else GROWTH_FACTOR**step
        image_factor = 1 if limit == "runs" else GROWTH_FACTOR**step
        return Forecast(
            limit, math.ceil(run_count * run_factor), math.ceil(estimate.image_count * image_factor)
        )

    def is_sufficient(candidate: Forecast) -> bool:
        projection = project_estimate(estimate, candidate.run_count, candidate.image_count)
        return _compute_detectable_effect(projection, alpha, beta) <= effect

    def find_smallest(limit: str) -> Forecast:
        first_step = bisect.bisect_left(
            range(CANDIDATE_COUNT), True, key=lambda i: is_sufficient(build_candidate(limit, i))
        )
        return build_candidate(limit, first_step)

    current_size = Forecast("neither", run_count, estimate.image_count)
    if is_sufficient(current_size):
        return current_size
    training_only = replace(estimate, run_variances=(), image_variance=0)
    if _compute_detectable_effect(training_only, alpha, beta) >= effect:
        return TRAINING_LIMIT
    limits = ("runs", "images", "both") if run_count else ("images",)
    candidates = filter(is_sufficient, map(find_smallest, limits))
    return min(candidates, key=lambda size: size.run_count * size.image_count, default=None)
