"""A measure as a sample: a value per run, and each test image's influence on that value."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from parafovea.analysis.curves import Floats
from parafovea.analysis.interval import Estimate, RunVariance
from parafovea.analysis.names import POINTS
from parafovea.analysis.results import select_finite

VARIANCE_EPSILON = 1e-18
PAIRED = ""  # the group key of all networks whose runs are paired


class ImageSample:
    """The test images, grouped into mutually independent sampling units.

    A unit is the images of one rank in all classes, since a conflict stimulus shows two of those.
    If the classes differ in size and no stimulus mixes them, each image is a unit.
    """

    def __init__(self, labels: NDArray[np.int64], mixes_classes: bool = False) -> None:
        """`labels` is sorted, as the test set is, and has each class at least twice."""
        _, self._class_starts, self._class_sizes = np.unique(
            labels, return_index=True, return_counts=True
        )
        self.count = len(labels)
        self.df = float(self.count - len(self._class_sizes))
        self._unit_indices = np.arange(self.count)
        if mixes_classes or np.ptp(self._class_sizes) == 0:
            self._unit_indices -= np.repeat(self._class_starts, self._class_sizes)
            self.df = self.count**2 / float((np.bincount(self._unit_indices) ** 2).sum()) - 1

    def compute_influences(self, scores: Floats) -> Floats:
        """Map (run, image) to (run, unit). A run's squares sum to the variance of its mean."""
        sizes = self._class_sizes
        class_means = np.add.reduceat(scores, self._class_starts, axis=1) / sizes
        weights = np.repeat(np.sqrt(sizes / (sizes - 1)), sizes) / self.count  # Bessel's correction
        centred = (scores - np.repeat(class_means, sizes, axis=1)) * weights
        return np.stack([np.bincount(self._unit_indices, run) for run in centred])


@dataclass(frozen=True)
class Runs:
    """One group of paired runs."""

    values: Floats  # (run,)
    influences: Floats  # (run, sampling unit)

    def __add__(self, other: Runs) -> Runs:
        return Runs(self.values + other.values, self.influences + other.influences)

    def __neg__(self) -> Runs:
        return Runs(-self.values, -self.influences)

    def drop_run(self, run: int) -> Runs:
        mask = np.arange(len(self.values)) != run
        return Runs(self.values[mask], self.influences[mask])

    def compute_variance(self) -> RunVariance:
        run_count = len(self.values)
        total = float(self.values.var(ddof=1)) / run_count
        interaction = float(self.influences.var(0, ddof=1).sum()) / run_count
        # Accuracies are discrete, so a few runs can tie by chance. The interaction still applies.
        return RunVariance(
            run_count, total if total > VARIANCE_EPSILON else interaction, interaction
        )


@dataclass(frozen=True)
class Measure:
    """One system's measure, or a signed sum of several. Runs are paired within a group."""

    groups: Mapping[str, Runs]
    images: ImageSample
    unit: str = POINTS
    default_effect: float = 2.0  # the difference that a forecast uses if `effect` is not set
    # By (group, reason), a mask of the runs that are invalid for inference.
    invalid_runs: Mapping[tuple[str, str], NDArray[np.bool_]] = field(default_factory=dict)
    # The groups that are one given network, and no sample of runs. They vary only over images.
    fixed_groups: frozenset[str] = frozenset()
    resamples: Runs | None = None  # the networks that were trained on bootstrap samples

    def __add__(self, other: Measure) -> Measure:
        groups = dict(self.groups)
        for name, runs in other.groups.items():
            groups[name] = groups[name] + runs if name in groups else runs
        invalid_runs = {**self.invalid_runs, **other.invalid_runs}
        return replace(
            self,
            groups=groups,
            invalid_runs=invalid_runs,
            fixed_groups=self.fixed_groups | other.fixed_groups,
            resamples=self.resamples and other.resamples and self.resamples + other.resamples,
        )

    def __neg__(self) -> Measure:
        groups = {name: -runs for name, runs in self.groups.items()}
        return replace(self, groups=groups, resamples=self.resamples and -self.resamples)

    def __sub__(self, other: Measure) -> Measure:
        return self + -other

    @property
    def run_values(self) -> Floats:
        """The value of each run. All runs must be in one group."""
        (runs,) = self.groups.values()
        return runs.values

    @property
    def value(self) -> float:
        return round(math.fsum(runs.values.mean() for runs in self.groups.values()), 12)

    def compute_estimate(self) -> Estimate | str:
        """Return the mean with its variance components, or the reason why there is none."""
        reasons = [
            f"{reason} {_format_run_mask(mask)}"
            for (_, reason), mask in self.invalid_runs.items()
            if mask.any()
        ]
        if reasons:
            return "; ".join(reasons)
        # Omitting such a resample would omit the largest effects of the training set.
        if self.resamples and (undefined := np.isnan(self.resamples.values)).any():
            return f"the measure is undefined {_format_run_mask(undefined, 'resample')}"
        sampled_groups = [
            runs for name, runs in self.groups.items() if name not in self.fixed_groups
        ]
        if any(len(runs.values) < 2 for runs in sampled_groups):
            return "one run gives no test"
        run_variances = tuple(runs.compute_variance() for runs in sampled_groups)
        influences = np.sum([runs.influences.mean(0) for runs in self.groups.values()], axis=0)
        interaction_variance = sum(group.interaction for group in run_variances)
        image_variance = max(float(influences @ influences) - interaction_variance, 0)
        if image_variance + sum(group.total for group in run_variances) <= VARIANCE_EPSILON:
            return "no variance between runs or images"
        estimate = Estimate(
            self.value, run_variances, image_variance, self.images.count, self.images.df
        )
        if not self.resamples:
            return estimate
        # Not divided by the resample count, since the estimate rests on one training set.
        resampled = self.resamples.compute_variance()
        excess = resampled.network_variance - run_variances[0].network_variance
        return replace(
            estimate, training_variance=max(excess, 0), resample_count=resampled.run_count
        )

    def iter_leave_one_out(self) -> Iterator[tuple[str, Measure]]:
        """Yield each run's label, and the measure without that run."""
        for group, runs in self.groups.items():
            if len(runs.values) < 2:
                continue
            for run in range(len(runs.values)):
                invalid_runs = {
                    key: np.delete(mask, run) if key[0] == group else mask
                    for key, mask in self.invalid_runs.items()
                }
                groups = {**self.groups, group: runs.drop_run(run)}
                label = f"{run} of {group}" if group else str(run)
                yield label, replace(self, groups=groups, invalid_runs=invalid_runs)


@dataclass(frozen=True)
class ImageMeasure:
    """A score per image that is independent of any network, such as image quality."""

    scores: Floats  # NaN where it is undefined
    unit: str = ""

    @property
    def _finite_scores(self) -> Floats:
        return select_finite(self.scores)

    @property
    def value(self) -> float:
        return float(self._finite_scores.mean()) if len(self._finite_scores) else math.nan

    @property
    def default_effect(self) -> float:
        """Metrics share no scale, so this is a small effect in Cohen's sense."""
        return 0.2 * float(self._finite_scores.std(ddof=1))

    def compute_estimate(self) -> Estimate | str:
        """Return the mean with its variance, or the reason why there is none."""
        count = len(self._finite_scores)
        if count < 2:
            return "fewer than two images have a score"
        variance = float(self._finite_scores.var(ddof=1)) / count
        if variance <= VARIANCE_EPSILON:
            return "no variance between images"
        return Estimate(self.value, (), variance, count, count - 1)

    def iter_leave_one_out(self) -> Iterator[tuple[str, ImageMeasure]]:
        return iter(())


def _format_run_mask(mask: NDArray[np.bool_], noun: str = "run") -> str:
    if mask.all():
        return f"in any {noun}"
    return f"in {noun} {', '.join(map(str, np.flatnonzero(mask)))}"
