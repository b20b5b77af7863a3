"""Factories of synthetic predictions and measures, for the tests of the statistics."""

import numpy as np

from parafovea.analysis.comparisons import SystemComparison
from parafovea.analysis.measures import SystemMeasures
from parafovea.analysis.results import Predictions
from parafovea.analysis.sampling import PAIRED, ImageSample, Measure, Runs

LABELS = np.repeat(np.arange(4), 50)
FOVEAL = (LABELS + 1) % 4


def build_measure(scores, labels=LABELS, group=PAIRED):
    """`scores` is (run, image), or one value per run."""
    scores = np.array(scores, float)
    scores = np.tile(scores[:, None], len(labels)) if scores.ndim == 1 else scores
    images = ImageSample(labels)
    return Measure({group: Runs(scores.mean(1), images.compute_influences(scores))}, images)


def build_noisy_measure(mean, runs=5, run_sd=0.0, image_sd=0.0, interaction_sd=5.0, seed=0):
    """Return a measure of random scores whose mean is exactly `mean`."""
    draw = np.random.default_rng(seed).normal
    scores = (
        draw(0, run_sd, (runs, 1)) + draw(0, image_sd, 200) + draw(0, interaction_sd, (runs, 200))
    )
    return build_measure(scores - scores.mean() + mean)


def build_predictions(predicted, targets=None, x=None, levels=None):
    """`predicted` is (run, level, image), and its first level is the intact one."""
    predicted = np.array(predicted)[:, None]
    level_count = predicted.shape[2]
    x = np.linspace(0, 1, level_count) if x is None else np.array(x, float)
    targets = {k: np.tile(v, (level_count, 1)) for k, v in (targets or {"label": LABELS}).items()}
    levels = levels or list(map(str, x))
    return Predictions(predicted, predicted[:, :, 0], targets, LABELS, [1], levels, x, list("wxyz"))


def simulate_answers(accuracies, runs=5, seed=0):
    """Return predicted classes (run, level, image), with about `accuracies` correct by level."""
    thresholds = np.random.default_rng(seed).random((runs, 1, len(LABELS)))
    return np.where(thresholds < np.array(accuracies)[:, None], LABELS, FOVEAL)


def build_comparison(results, is_generalization=False, rendering_of=None, **options):
    systems = {name: SystemMeasures(name, result, 1, **options) for name, result in results.items()}
    return SystemComparison(
        systems, rendering_of or {name: name for name in results}, is_generalization
    )
