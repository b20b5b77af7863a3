"""Compute one system's measures from its predictions.

A measure that is not a mean over images, such as a cross-over, is linearised: an image's score is
its first-order influence on the measure.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from parafovea.analysis import names
from parafovea.analysis.curves import (
    Floats,
    compute_auc_weights,
    compute_crossover_and_gradient,
    convert_area_to_radius,
)
from parafovea.analysis.results import Predictions
from parafovea.analysis.sampling import PAIRED, ImageSample, Measure, Runs

DEFAULT_EFFECT_FRACTION = 0.02  # of a cross-over's range, as two points are of an accuracy's


@dataclass(frozen=True)
class SystemMeasures:
    """The measures of one system's networks, in one experiment, at one checkpoint."""

    system: str
    results: Predictions
    epochs: Sequence[int]  # by run
    is_paired: bool = True
    x_unit: str = ""
    field_of_view: float = np.nan
    is_trained: bool = True  # on the study's classes, so that chance accuracy means a failure
    resampled: SystemMeasures | None = None  # of the networks trained on bootstrap samples

    def select_epoch(self, epoch: int) -> SystemMeasures:
        resampled = self.resampled and self.resampled.select_epoch(epoch)
        return replace(self, epochs=[epoch] * len(self.epochs), resampled=resampled)

    @cached_property
    def is_at_chance(self) -> NDArray[np.bool_]:
        """A mask of the runs that did not learn."""
        return self.results.find_chance_level_runs(self.epochs)

    @property
    def chance_note(self) -> str:
        return "did not learn" if self.is_trained else "is at chance"

    @cached_property
    def _image_sample(self) -> ImageSample:
        labels = self.results.labels
        mixes_classes = any((target != labels).any() for target in self.results.targets.values())
        return ImageSample(labels, mixes_classes)

    def _build_measure(self, values: Floats, scores: Floats, nan_reason: str = "") -> Measure:
        """`values` is (run,) and `scores` is (run, image)."""
        group = PAIRED if self.is_paired else self.system
        is_fixed = not self.is_paired and len(values) == 1
        is_failed = self.is_at_chance & (self.is_trained | np.isnan(values))
        masks = {
            (group, f"{self.system} {self.chance_note}"): is_failed,
            (group, nan_reason): np.isnan(values) & ~self.is_at_chance,
        }
        invalid_runs = {key: mask for key, mask in masks.items() if mask.any()}
        runs = Runs(values, self._image_sample.compute_influences(scores))
        fixed_groups = frozenset([group] if is_fixed else [])
        return Measure(
            {group: runs}, self._image_sample, invalid_runs=invalid_runs, fixed_groups=fixed_groups
        )

    def _build_mean(self, scores: Floats) -> Measure:
        return self._build_measure(scores.mean(1), scores)

    def get_accuracy_on(self, system: str) -> Measure:
        """Return the accuracy in percent on the test images of `system`."""
        return self._accuracy_by_level[self.results.levels.index(system)]

    @cached_property
    def _accuracy_by_level(self) -> list[Measure]:
        return self.list_accuracies("label")

    def list_accuracies(self, target: str) -> list[Measure]:
        """Return the accuracy in percent at each level."""
        correct = self.results.get_correct_mask(target, self.epochs)
        measures = [self._build_mean(100.0 * level) for level in correct.swapaxes(0, 1)]
        if not self.resampled:
            return measures
        resampled = self.resampled.list_accuracies(target)
        return list(map(_attach_resamples, measures, resampled, strict=True))

    def _compute_image_aucs(self, target: str) -> Floats:
        return (
            100
            * compute_auc_weights(self.results.x)
            @ self.results.get_correct_mask(target, self.epochs)
        )

    def _compute_retention(self, aucs: Floats) -> Measure:
        results = self.results
        auc_over_chance = aucs - results.chance_accuracy
        intact_over_chance = (
            100.0 * results.get_intact_correct_mask(self.epochs) - results.chance_accuracy
        )
        baseline = np.where(self.is_at_chance, np.nan, intact_over_chance.mean(1))[:, None]
        fraction = auc_over_chance.mean(1, keepdims=True) / baseline
        scores = 100 * (auc_over_chance - fraction * intact_over_chance) / baseline
        return self._build_measure(100 * fraction[:, 0], scores)

    def _compute_crossovers(self, rising_target: str, falling_target: str) -> dict[str, Measure]:
        results = self.results
        gap = results.get_correct_mask(rising_target, self.epochs).astype(float)
        gap = gap - results.get_correct_mask(falling_target, self.epochs)
        crossovers, gradient = compute_crossover_and_gradient(results.x, gap.mean(-1))
        crossovers = np.where(self.is_at_chance, np.nan, crossovers)
        scores = np.einsum("rl,rli->ri", gradient, gap)

        def build_crossover(values: Floats, scores: Floats, unit: str, x_range: float) -> Measure:
            nan_reason = f"the curves of {self.system} do not cross"
            measure = self._build_measure(values, scores, nan_reason)
            return replace(measure, unit=unit, default_effect=DEFAULT_EFFECT_FRACTION * x_range)

        x_range = float(np.ptp(results.x))
        measures = {"crossover": build_crossover(crossovers, scores, self.x_unit, x_range)}
        if self.x_unit == names.AREA:
            radii = convert_area_to_radius(crossovers, self.field_of_view)
            radius_scores = scores * (radii / crossovers / 2)[:, None]
            measures["crossover_degrees"] = build_crossover(
                radii, radius_scores, names.DEGREES, self.field_of_view
            )
        return measures

    @cached_property
    def curve_measures(self) -> dict[str, Measure]:
        """The summaries of the accuracy curves, by measure name."""
        targets = self.results.targets
        measures = {}
        for target in targets:
            aucs = self._compute_image_aucs(target)
            measures[names.append_target("auc", target)] = self._build_mean(aucs)
            measures[names.append_target("retention", target)] = self._compute_retention(aucs)
        if crossing_targets := names.find_crossing_targets(targets):
            measures |= self._compute_crossovers(*crossing_targets)
        if self.resampled:
            for name, resampled in self.resampled.curve_measures.items():
                measures[name] = _attach_resamples(measures[name], resampled)
        return {name: measures[name] for name in names.list_curve_measures(targets, self.x_unit)}


def _attach_resamples(measure: Measure, resampled: Measure) -> Measure:
    return replace(measure, resamples=resampled.groups[PAIRED])
