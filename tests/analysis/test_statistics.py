"""Measures, the interval and the t-test."""

import math

import h5py
import intervals
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.factories import (
    FOVEAL,
    LABELS,
    build_comparison,
    build_measure,
    build_noisy_measure,
    build_predictions,
    simulate_answers,
)

from parafovea.analysis.curves import (
    compute_auc_weights,
    compute_crossover_and_gradient,
    convert_area_to_radius,
)
from parafovea.analysis.measures import SystemMeasures
from parafovea.analysis.t_tests import apply_holm_correction, compute_t_test
from parafovea.analysis.validation import find_underperforming_runs, select_best_epochs

CONFLICT_TARGETS = {"foveal": FOVEAL, "peripheral": LABELS}


def test_the_papers_t_is_recovered():
    values = stats.zscore(np.arange(10)) * 2.693 + 3.135  # the paper's ± is the population SD
    assert compute_t_test(build_measure(values)).t == pytest.approx(3.49, abs=0.005)


@pytest.mark.parametrize("seed", range(8))
def test_t_tests_equal_scipys(seed):
    a, b = np.random.default_rng(seed).normal(0, 10.0 ** (seed - 4), (2, 3 + seed))
    for difference, reference in (
        (build_measure(a) - build_measure(b), stats.ttest_rel(a, b)),
        (
            build_measure(a) - build_measure(b[1:], group="b"),
            stats.ttest_ind(a, b[1:], equal_var=False),
        ),
        (build_measure(a) - build_measure(b, group="b"), stats.ttest_ind(a, b, equal_var=False)),
    ):
        actual = compute_t_test(difference)
        expected = (
            reference.statistic,
            reference.df,
            reference.pvalue,
            *reference.confidence_interval(),
        )
        assert (actual.t, actual.df, actual.p, actual.ci_low, actual.ci_high) == pytest.approx(
            expected
        )


def test_holm_correction_ignores_nan():
    assert apply_holm_correction([0.01, math.nan, 0.04, 0.03]) == pytest.approx(
        [0.03, math.nan, 0.06, 0.06], nan_ok=True
    )
    assert apply_holm_correction([0.6, 0.7]) == [1, 1]


def test_auc_equals_the_trapezoid_rule():
    x, y = np.random.default_rng(0).random((2, 9))
    x = np.cumsum(x)
    assert compute_auc_weights(x) @ y == pytest.approx(np.trapezoid(y, (x - x[0]) / np.ptp(x)))
    assert compute_auc_weights(x[::-1]) @ y[::-1] == pytest.approx(compute_auc_weights(x) @ y)


@pytest.mark.parametrize(
    ("foveal", "expected"),
    [
        ([0, 40, 80, 20], 0.125),
        ([0, 50, 50, 90], 0.1),
        ([0, 10, 20, 30], math.nan),
        ([50, 60, 70, 80], math.nan),
    ],
)
def test_crossover_is_first_root_in_either_level_order(foveal, expected):
    for step in (1, -1):
        x = np.array([0, 0.1, 0.2, 1])[::step]
        gap = np.array(foveal[::step]) - 50.0
        crossover, _ = compute_crossover_and_gradient(x, gap)
        assert crossover == pytest.approx(expected, nan_ok=True)


def test_crossover_gradient_matches_finite_differences():
    x = np.array([1, 0.5, 0.2, 0])
    gap = np.array([0.7, 0.3, -0.2, -0.6])
    crossover, gradient = compute_crossover_and_gradient(x, gap)
    perturbed = compute_crossover_and_gradient(x, gap + 1e-5 * np.eye(4))[0]
    assert gradient == pytest.approx((perturbed - crossover) / 1e-5, abs=1e-4)


def test_radius_matches_the_paper():
    assert convert_area_to_radius(np.array(0.3493), 26) == pytest.approx(8.67, abs=0.005)


def compute_anova_half_width(table, df):
    """Use a two-way analysis of variance of (run, sampling unit)."""
    runs, unit_count = table.shape
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    run_variance = table.mean(1).var(ddof=1) / runs
    image_variance = table.mean(0).var(ddof=1) / unit_count
    interaction = (residuals**2).sum() / ((runs - 1) * (unit_count - 1) * runs * unit_count)
    return math.sqrt(
        stats.t.ppf(0.975, runs - 1) ** 2 * run_variance
        + stats.t.ppf(0.975, df) ** 2 * max(image_variance - interaction, 0)
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_interval_equals_its_formula_and_its_p_agrees(seed):
    draw = np.random.default_rng(seed).normal
    runs = 2 + seed
    scores = draw(0, seed % 3, (runs, 1)) + draw(0, 9 * (seed % 2), 200) + draw(0, 9, (runs, 200))
    estimate = build_measure(scores + 20 * LABELS).compute_estimate()
    half_width = compute_anova_half_width(scores.reshape(runs, 4, 50).mean(1), 49)
    assert estimate.compute_half_width() == pytest.approx(half_width)
    assert estimate.compute_p_value(estimate.value - half_width) == pytest.approx(0.05)
    assert estimate.compute_p_value(estimate.value) == 1


def test_with_unequal_classes_images_are_centred_in_their_class():
    labels = np.repeat([0, 1, 2], [20, 30, 70])
    scores = np.random.default_rng(0).normal(30 * labels, 5)
    estimate = build_measure([scores] * 3, labels).compute_estimate()
    variance = sum(len(part) * part.var(ddof=1) for part in np.split(scores, [20, 50])) / 120**2
    assert estimate.compute_half_width() == pytest.approx(
        stats.t.ppf(0.975, 117) * math.sqrt(variance)
    )


def test_where_only_runs_vary_the_interval_is_the_t_tests():
    difference = build_noisy_measure(1, run_sd=2, interaction_sd=0)
    assert difference.compute_estimate().compute_p_value() == pytest.approx(
        compute_t_test(difference).p
    )


def test_tied_runs_keep_their_interaction_variance():
    scores = np.random.default_rng(0).normal(0, 10, (3, 200))
    tied = build_measure(scores - scores.mean(1, keepdims=True) + 0.1)
    assert tied.compute_estimate().compute_half_width() > 1
    assert math.isnan(compute_t_test(tied).p)


@pytest.mark.parametrize(
    ("scenario", "runs", "power"),
    [
        ("a network's luck on an image", 5, 64),
        ("runs", 3, 8),
        ("images", 10, 49),
        ("all three", 5, 23),
        ("a cross-over", 5, 34),
    ],
)
def test_interval_has_expected_false_positive_rate_and_power(scenario, runs, power):
    """benchmarks/intervals.py is the long version."""
    false_positives, observed_power, _ = intervals.simulate_rejection_rates(
        intervals.SCENARIOS[scenario], runs, 600
    )
    assert 1.5 < false_positives <= 6.5
    assert observed_power == pytest.approx(power, abs=5)


def test_retention_is_independent_of_baseline_accuracy():
    def make_curve(intact):  # both lose the same fraction of their accuracy above chance
        correct_counts = 50 + (intact - 50) * np.array([1, 0.5, 0])
        return build_predictions(
            [np.where(np.arange(200) < correct_counts[:, None], LABELS, FOVEAL)] * 2
        )

    comparison = build_comparison({"a": make_curve(190), "b": make_curve(110)})
    assert [comparison.get_measure("auc", name).value for name in "ab"] == pytest.approx([60, 40])
    assert [comparison.get_measure("retention", name).value for name in "ab"] == pytest.approx(
        [50, 50]
    )


@pytest.mark.parametrize("name", ["retention_peripheral", "crossover", "crossover_degrees"])
def test_linearised_variance_matches_resampled_test_images(name):
    generator = np.random.default_rng(0)
    values = []
    variances = []
    for _ in range(300):
        predicted = simulate_answers([0.9, 0.7, 0.3, 0.1], 1, generator).repeat(2, 0)
        measures = SystemMeasures(
            "a", build_predictions(predicted, CONFLICT_TARGETS), 1, x_unit="area", field_of_view=26
        )
        values.append(measures.curve_measures[name].value)
        variances.append(measures.curve_measures[name].compute_estimate().image_variance)
    assert np.mean(variances) == pytest.approx(np.var(values), rel=0.2)


def test_a_window_and_a_scotoma_cross_in_the_unit_of_x():
    predicted = simulate_answers([0.9, 0.7, 0.3, 0.1])
    results = build_predictions(predicted, {"scotoma": LABELS, "window": FOVEAL}, [0, 4, 8, 12])
    measures = SystemMeasures("a", results, 1, x_unit="degrees").curve_measures
    assert measures["crossover"].value == pytest.approx(6, abs=0.3)
    assert measures["crossover"].unit == "degrees"
    assert "crossover_degrees" not in measures


def compare_crossovers(*systems):
    """Each system is, per run, how many images follow the centre at the last of two levels."""

    def predict_classes(foveal_count):
        if not foveal_count:  # a network that did not learn
            return [0 * LABELS] * 2
        return [LABELS, np.where(np.arange(200) < foveal_count, FOVEAL, LABELS)]

    results = {
        name: build_predictions(list(map(predict_classes, runs)), CONFLICT_TARGETS)
        for name, runs in zip("ab", systems, strict=True)
    }
    return next(
        pair
        for pair in build_comparison(results).compare_all_pairs()
        if pair.measure == "crossover"
    )


@pytest.mark.parametrize(
    ("a", "b", "note"),
    [
        ([200], [150], "one run"),
        ([200, 200], [200, 200], "no variance"),
        ([200, 60, 190], [150, 160, 170], "the curves of a do not cross in run 1"),
        ([200, 180, 190], [150, 160, 0], "b did not learn in run 2"),
    ],
)
def test_untestable_difference_is_nan_with_a_note(a, b, note):
    pair = compare_crossovers(a, b)
    assert note in pair.result.note
    assert np.isnan([pair.result.low, pair.result.p, pair.p_holm, pair.t_test.p]).all()


def test_crossovers_are_compared():
    result = compare_crossovers([200, 190, 195], [125, 135, 130]).result
    assert result.value == pytest.approx(
        np.mean(100 / np.array([200, 190, 195]) - 100 / np.array([125, 135, 130]))
    )
    assert result.low < result.value < result.high < 0


def flag_runs(last, best=None, images=160):
    accuracies = np.array([[12.5] * len(last), best or last, last, [99] * len(last)]).T
    return dict(find_underperforming_runs(accuracies, [2] * len(last), images))


def test_flags_run_below_other_runs_or_its_own_best():
    accuracies = [76.9, 78.1, 84.4, 80.6, 83.1, 81.9, 83.1, 73.1, 81.9, 83.8]  # of ten AlexNets
    assert flag_runs(accuracies) == {
        7: "73.1% on validation, against the other runs' median of 81.9%"
    }
    assert flag_runs([73.8], [85]) == {0: "73.8% on validation, against its own best of 85.0%"}
    assert not flag_runs(accuracies, images=20)
    assert not flag_runs([65, 66, 63], images=50_000)


def test_best_epoch_is_a_saved_checkpoint():
    accuracies = np.array([[10, 99, 70, 60], [10, 20, 60, 60]])
    assert select_best_epochs(accuracies, [0, 2, 3]) == [2, 3]


def test_a_studys_tables_follow_from_its_predictions(evaluated_study):
    accuracy, tests = (
        pd.read_csv(evaluated_study.paths.get_table_file(name)) for name in ("accuracy", "tests")
    )
    accuracy = accuracy.set_index(
        ["experiment", "system", "epoch", "target", "run", "level"]
    ).sort_index()
    with h5py.File(
        evaluated_study.paths.get_predictions_file("scotoma", "small", "uniform-blur")
    ) as file:
        expected = 100 * (file["predictions"][1, 0] == file["label"][:]).mean(1)
        assert [axis.label for axis in file["predictions"].dims] == [
            "run",
            "epoch",
            "level",
            "image",
        ]
    assert list(
        accuracy.loc["scotoma", "uniform-blur", 6, "label", 1].sort_values("x").accuracy
    ) == pytest.approx(expected)

    def compute_run_values(test, system, other):
        summary, _, target = test.measure.partition("_")
        rows = accuracy.loc[test.experiment, system, test.epoch, target or "label"]
        if test.experiment != "generalization":
            curves = (run.sort_values("x") for _, run in rows.groupby("run"))
            areas = np.array([np.trapezoid(curve.accuracy, curve.x) for curve in curves])
            intact = accuracy.loc["generalization", system, test.epoch, "label"]
            baseline = intact.xs(system, level="level").accuracy.to_numpy() - 100 / 3
            return areas if summary == "auc" else 100 * (areas - 100 / 3) / baseline
        iid, ood = (rows.xs(name, level="level").accuracy.to_numpy() for name in (system, other))
        return {"iid": iid, "ood": ood, "cost": iid - ood}[test.measure]

    compared = tests[tests.measure != "crossover"]
    assert len(compared) == 6 * (3 * 3 + 2 + 4)
    assert compared.t.notna().sum() > 10 and compared.mean_diff.notna().sum() > 80
    for test in compared.dropna(subset="mean_diff").itertuples():
        a, b = compute_run_values(test, test.a, test.b), compute_run_values(test, test.b, test.a)
        assert test.mean_diff == pytest.approx((a - b).mean(), abs=1e-6)
        assert isinstance(test.note, str) or test.p == pytest.approx(
            stats.ttest_rel(a, b).pvalue, rel=1e-4
        )
