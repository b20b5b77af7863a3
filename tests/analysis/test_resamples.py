"""The variance between training sets: its samples, its formula, its coverage and its forecast."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support.factories import (
    FOVEAL,
    LABELS,
    build_measure,
    build_noisy_measure,
    build_predictions,
    simulate_answers,
)

from parafovea.analysis.forecast import TRAINING_LIMIT
from parafovea.analysis.measures import SystemMeasures
from parafovea.analysis.sampling import PAIRED
from parafovea.analysis.verdicts import Expectation, evaluate_expectation
from parafovea.training.bootstrap import draw_bootstrap_sample


def attach_resamples(measure, resampled):
    return replace(measure, resamples=resampled.groups[PAIRED])


def test_bootstrap_sample_keeps_class_sizes_and_depends_on_seed_and_index():
    labels = np.repeat([0, 1, 2], [300, 500, 1])
    samples = [draw_bootstrap_sample(labels, [""] * 801, *key) for key in [(0, 0), (0, 1), (1, 0)]]
    for sample in samples:
        assert labels[sample].tolist() == labels.tolist()
        assert len(set(sample)) / 801 == pytest.approx(1 - 1 / np.e, abs=0.04)
    assert len(set(map(tuple, samples))) == 3
    assert np.array_equal(samples[0], draw_bootstrap_sample(labels, [""] * 801, 0, 0))


@pytest.mark.parametrize("seed", range(10))
def test_bootstrap_sample_draws_whole_groups_also_across_classes(seed):
    generator = np.random.default_rng(seed)
    labels = np.repeat(np.arange(4), 30)
    # Classes 0 to 2 share their groups, and class 3 has its own.
    groups = [f"{label == 3}{generator.integers(8)}" for label in labels]
    counts = np.bincount(draw_bootstrap_sample(labels, groups, seed, 0), minlength=len(labels))
    count_by_group = dict(zip(groups, counts, strict=True))
    assert counts.tolist() == [count_by_group[group] for group in groups]
    drawn = Counter()
    for group, count in count_by_group.items():
        drawn[group[:-1]] += count - 1
    assert not any(drawn.values())
    assert set(counts) != {1}


def compute_anova(scores):
    """Return A, B and C of docs/statistics.md, from scores (network, image)."""
    table = scores.reshape(len(scores), 4, 50).mean(1)
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    interaction = (residuals**2).sum() / ((len(table) - 1) * 49 * table.size)
    return table.mean(1).var(ddof=1) / len(table), table.mean(0).var(ddof=1) / 50, interaction


@pytest.mark.parametrize("resample_sd", [0, 6])
def test_half_width_follows_the_documented_formula(resample_sd):
    draw = np.random.default_rng(1).normal
    image_effects = draw(0, 9, 200)
    runs = image_effects + draw(0, 1, (5, 1)) + draw(0, 5, (5, 200))
    resamples = image_effects + draw(7, resample_sd, (8, 1)) + draw(0, 8, (8, 200))
    a, b, c = compute_anova(runs)
    resampled_a, _, resampled_c = compute_anova(resamples)
    v = max(8 * (resampled_a - resampled_c) - 5 * (a - c), 0)
    assert (v > 0) == (resample_sd > 0)
    expected = np.sqrt(stats.t.ppf(0.975, [4, 49, 7]) ** 2 @ [a, b - c, v])
    estimate = attach_resamples(build_measure(runs), build_measure(resamples)).compute_estimate()
    assert estimate.compute_half_width() == pytest.approx(expected)
    assert estimate.value == pytest.approx(runs.mean())
    assert estimate.variance_sources == "runs, test images, training images"
    assert build_measure(runs).compute_estimate().variance_sources == "runs, test images"


def simulate_study(generator):
    """Return a − b in accuracy, for nearest-mean classifiers on two noisy views of the images.

    The test views shift a feature that carries no class, so its fitted weight decides the result.
    The systems are exchangeable, so the true difference is 0.
    """
    train_labels = np.repeat(np.arange(4), 30)
    class_means = 2 * np.eye(4, 5)
    samples = [np.arange(120)] * 5
    seed = int(generator.integers(2**31))
    samples += [draw_bootstrap_sample(train_labels, [""] * 120, seed, k) for k in range(10)]
    train = class_means[train_labels] + generator.normal(0, 0.8, (120, 5))
    test = class_means[LABELS] + generator.normal(0, 0.8, (200, 5)) + [0, 0, 0, 0, 12]
    measures = []
    for name in "ab":
        view = train + generator.normal(0, 0.6, train.shape)
        centres = view[np.array(samples)].reshape(15, 4, 30, 5).mean(2)
        centres += generator.normal(0, 0.02, centres.shape)
        logits = centres @ test.T - (centres**2).sum(-1, keepdims=True) / 2
        predicted = logits.argmax(1)[:, None]
        runs, resamples = (
            build_predictions(part, levels=[name]) for part in np.split(predicted, [5])
        )
        system = SystemMeasures(name, runs, 1, resampled=SystemMeasures(name, resamples, 1))
        measures.append(replace(system.get_accuracy_on(name), invalid_runs={}))
    return measures[0] - measures[1]


def test_resamples_restore_the_coverage_of_repeated_studies():
    generator = np.random.default_rng(0)
    miss_counts = Counter()
    for _ in range(300):
        measure = simulate_study(generator)
        for key, variant in (("with", measure), ("without", replace(measure, resamples=None))):
            estimate = variant.compute_estimate()
            miss_counts[key] += abs(estimate.value) > estimate.compute_half_width()
    assert miss_counts["without"] / 300 > 0.15
    assert 0.01 < miss_counts["with"] / 300 < 0.07


def build_conflict(foveal_fractions, runs, seed):
    predicted = simulate_answers(1 - np.array(foveal_fractions), runs, seed)
    return build_predictions(predicted, {"foveal": FOVEAL, "peripheral": LABELS})


def test_every_measure_has_the_resamples_of_its_own_kind():
    resampled = SystemMeasures("a", build_conflict([0.1, 0.3, 0.8], 4, 1), 1, True, "area", 26)
    system = replace(resampled, results=build_conflict([0, 0.4, 1], 3, 0), resampled=resampled)
    expected = [*resampled.curve_measures.values(), *resampled.list_accuracies("foveal")]
    actual = [*system.curve_measures.values(), *system.list_accuracies("foveal")]
    assert "crossover" in system.curve_measures
    for measure, resamples in zip(actual, expected, strict=True):
        assert (-measure + measure + measure).resamples.values == pytest.approx(
            resamples.run_values
        )


def test_a_resample_without_a_crossover_gives_no_interval():
    resampled = SystemMeasures("a", build_conflict([0, 0.1, 0.2], 4, 1), 1)
    system = SystemMeasures("a", build_conflict([0, 0.4, 1], 3, 0), 1, resampled=resampled)
    estimate = system.curve_measures["crossover"].compute_estimate()
    assert estimate == "the measure is undefined in any resample"


def test_forecast_names_training_images_only_if_no_other_size_suffices():
    measure = build_noisy_measure(0, 8, image_sd=30)
    forecasts = [
        evaluate_expectation(
            attach_resamples(measure, build_noisy_measure(0, 10, run_sd)), Expectation(">")
        ).forecast
        for run_sd in (0, 0.5, 3)
    ]
    assert forecasts[0].image_count < forecasts[1].image_count
    assert forecasts[2] == TRAINING_LIMIT
