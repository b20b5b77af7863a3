"""A confidence interval over runs, test images and training images, and its p value."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from scipy import optimize, special

ALPHA = 0.05
MIN_P_VALUE = 1e-12


@lru_cache(maxsize=4096)
def compute_t_quantile(df: float, tail: float) -> float:
    """Return the value of Student's t whose upper-tail probability is `tail`."""
    return -float(special.stdtrit(df, tail))


def format_variance_sources(sources: str) -> str:
    """Format `Estimate.variance_sources`, such as "runs, test images", as a phrase."""
    return " and ".join(sources.rsplit(", ", 1))


class RunVariance(NamedTuple):
    """The contribution of one group of paired runs to the variance of a mean."""

    run_count: int
    total: float  # as observed between the runs
    interaction: float  # the part of `total` that is due to the run × image interaction

    @property
    def network_variance(self) -> float:
        """The variance of one network's value without the interaction. It can be negative."""
        return self.run_count * (self.total - self.interaction)


@dataclass(frozen=True)
class Estimate:
    """A mean and the components of its variance."""

    value: float
    run_variances: tuple[RunVariance, ...]
    image_variance: float  # from sampling the test images, without the interaction
    image_count: int
    image_df: float
    training_variance: float = 0.0  # between training sets
    resample_count: int = 0  # 0 if `training_variance` was not estimated

    @property
    def variance_sources(self) -> str:
        """The sources of variance that the interval covers, separated by commas."""
        sources = ["runs"] if self.run_variances else []
        sources.append("test images")
        if self.resample_count:
            sources.append("training images")
        return ", ".join(sources)

    @property
    def variance_components(self) -> list[tuple[float, float]]:
        """Pairs of (degrees of freedom, variance)."""
        run_components = ((group.run_count - 1, group.total) for group in self.run_variances)
        components = [(self.image_df, self.image_variance), *run_components]
        if self.resample_count:
            components.append((self.resample_count - 1, self.training_variance))
        return components

    def compute_half_width(self, alpha: float = ALPHA) -> float:
        """Return the half-width of the 1 − `alpha` interval, in the unit of `value`.

        Each component has its own t: pooled degrees of freedom give 8 % type I errors at 3 runs.
        """
        components = self.variance_components
        return math.sqrt(
            sum(compute_t_quantile(df, alpha / 2) ** 2 * variance for df, variance in components)
        )

    def compute_p_value(self, null_value: float = 0.0) -> float:
        """Return the alpha at which the interval ends at `null_value`, so the two always agree."""
        distance = abs(self.value - null_value)

        def compute_excess(log_alpha: float) -> float:
            return self.compute_half_width(math.exp(log_alpha)) - distance

        min_log_alpha = math.log(MIN_P_VALUE)
        if compute_excess(0) >= 0:
            return 1.0
        if compute_excess(min_log_alpha) <= 0:
            return MIN_P_VALUE
        return math.exp(optimize.brentq(compute_excess, min_log_alpha, 0, xtol=1e-10))
