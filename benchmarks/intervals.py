"""The false-positive rate and the power of the interval, by simulation.

python benchmarks/intervals.py [STUDY_COUNT]

Networks are simulated, and their predictions go through the code that analyses a real study.
"""

import sys
from dataclasses import dataclass

import numpy as np
from scipy import special

from parafovea.analysis.measures import SystemMeasures
from parafovea.analysis.results import Predictions
from parafovea.analysis.sampling import Measure
from parafovea.analysis.t_tests import compute_t_test

CLASS_COUNT = 8
BALANCED_LABELS = np.repeat(np.arange(CLASS_COUNT), 80)
UNBALANCED_LABELS = np.repeat(np.arange(CLASS_COUNT), [50, 60, 70, 80, 80, 90, 100, 110])
AREAS = np.linspace(0, 1, 9)
EVIDENCE_SLOPE = 6  # evidence for the centre, per unit of its area
RUN_COUNTS = (3, 5, 10)


@dataclass(frozen=True)
class Scenario:
    """Standard deviations of the evidence that a network has for an image's class."""

    interaction_sd: float  # of one network on one image
    run_sd: float = 0  # of one network on all images
    image_sd: float = 0  # of one system on one image
    photo_sd: float = 0  # of one system on one photograph, in both conflicts that show it
    is_paired: bool = True
    is_balanced: bool = True

    @property
    def labels(self) -> np.ndarray:
        return BALANCED_LABELS if self.is_balanced else UNBALANCED_LABELS

    def simulate_differences(self, run_count: int, generator: np.random.Generator) -> list[Measure]:
        """Return the difference of two equal systems, and of two that are two points apart."""
        image_count = len(self.labels)
        shared_effects = generator.normal(0, 1, image_count)  # some images are hard for all systems

        def draw_effects() -> tuple[np.ndarray, np.ndarray]:
            photo_effects = shared_effects + generator.normal(0, self.photo_sd, image_count)
            network_effects = (
                generator.normal(0, self.image_sd, image_count)
                + generator.normal(0, self.run_sd, (run_count, 1))
                + generator.normal(0, self.interaction_sd, (run_count, image_count))
            )
            return photo_effects, network_effects

        effects_a = draw_effects()
        effects_b = draw_effects()
        simulate = self._simulate_crossover if self.photo_sd else self._simulate_accuracy
        baseline = simulate("b", *effects_b, 0)
        return [simulate("a", *effects_a, offset) - baseline for offset in (0, 0.02)]

    def _simulate_accuracy(
        self, name: str, photo_effects: np.ndarray, network_effects: np.ndarray, offset: float
    ) -> Measure:
        total_sd = np.linalg.norm([self.interaction_sd, self.run_sd, self.image_sd, 1])
        is_correct = photo_effects + network_effects + total_sd * special.ndtri(0.75 + offset) > 0
        predicted = np.where(is_correct, self.labels, self.labels - 1)[:, None]
        targets = {"label": self.labels}
        results = self._build_predictions(predicted, targets, [name], np.full(1, np.nan))
        return SystemMeasures(name, results, 1, self.is_paired).get_accuracy_on(name)

    def _simulate_crossover(
        self, name: str, photo_effects: np.ndarray, network_effects: np.ndarray, offset: float
    ) -> Measure:
        """Each photograph is the centre of one stimulus and the periphery of another."""
        sizes = np.bincount(self.labels)
        starts = sizes.cumsum() - sizes
        foveal = (self.labels + 1) % CLASS_COUNT
        partners = starts[foveal] + (np.arange(len(foveal)) - starts[self.labels]) % sizes[foveal]
        evidence = (photo_effects[partners] - photo_effects + network_effects)[:, None]
        follows_centre = evidence + EVIDENCE_SLOPE * (AREAS[:, None] - 0.42 - offset) > 0
        predicted = np.where(follows_centre, foveal, self.labels)
        targets = {"foveal": foveal, "peripheral": self.labels}
        results = self._build_predictions(predicted, targets, list(map(str, AREAS)), AREAS)
        return SystemMeasures(name, results, 1, self.is_paired).curve_measures["crossover"]

    def _build_predictions(
        self, predicted: np.ndarray, targets: dict, levels: list[str], x: np.ndarray
    ) -> Predictions:
        targets = {name: np.tile(labels, (len(x), 1)) for name, labels in targets.items()}
        classes = list(map(str, range(CLASS_COUNT)))
        return Predictions(
            predicted[:, None], predicted[:, :1], targets, self.labels, [1], levels, x, classes
        )


SCENARIOS = {
    "a network's luck on an image": Scenario(0.38),
    "runs": Scenario(0.38, run_sd=0.091),
    "images": Scenario(0.42, image_sd=0.395),
    "all three": Scenario(0.38, run_sd=0.05, image_sd=0.3),
    "a cross-over": Scenario(1.3, image_sd=0.66, photo_sd=0.35),
    "all three, unequal classes": Scenario(0.38, run_sd=0.05, image_sd=0.3, is_balanced=False),
    "all three, unpaired networks": Scenario(0.38, run_sd=0.05, image_sd=0.3, is_paired=False),
    "a cross-over, unequal classes": Scenario(1.3, 0.1, 0.66, 0.35, is_balanced=False),
}


def simulate_rejection_rates(
    scenario: Scenario, run_count: int, study_count: int
) -> tuple[float, float, float]:
    """Return in percent: false positives, power, and the false positives of the t-test."""
    generator = np.random.default_rng(run_count)
    rejections = []
    for _ in range(study_count):
        null_difference, true_difference = scenario.simulate_differences(run_count, generator)
        null = null_difference.compute_estimate()
        alternative = true_difference.compute_estimate()
        rejections.append(
            (
                abs(null.value) > null.compute_half_width(),
                alternative.value > alternative.compute_half_width(),
                compute_t_test(null_difference).p < 0.05,
            )
        )
    return tuple(100 * np.mean(rejections, 0))


if __name__ == "__main__":
    study_count = int(sys.argv[1]) if len(sys.argv) > 1 else 4000
    print("| Variance from |", *(f"{count} runs |" for count in RUN_COUNTS), "t-test at 10 runs |")
    for name, scenario in SCENARIOS.items():
        rates = [simulate_rejection_rates(scenario, count, study_count) for count in RUN_COUNTS]
        cells = (f"{false_positives:.1f} / {power:.0f} |" for false_positives, power, _ in rates)
        print(f"| {name} |", *cells, f"{rates[-1][2]:.1f} |", flush=True)
