"""Hypotheses, forecasts, fragile verdicts and the papers' claims."""

import math
import subprocess
import sys

import numpy as np
import pytest
from page import TABLE_2
from scipy import stats
from support.factories import (
    LABELS,
    build_comparison,
    build_measure,
    build_noisy_measure,
    build_predictions,
    simulate_answers,
)

from parafovea.analysis.claims import Checkpoint, get_role_names, load_claims, map_roles_to_systems
from parafovea.analysis.comparisons import QualityComparison, evaluate_hypothesis
from parafovea.analysis.forecast import project_estimate
from parafovea.analysis.hypothesis import Hypothesis
from parafovea.analysis.verdicts import Expectation, evaluate_expectation
from parafovea.errors import ParafoveaError

SYSTEMS = ["texture", "uniform-blur", "photo", "0.4"]


def make_measure_with_interval(low, high):
    """Return ten runs whose interval is [low, high]."""
    sd = (high - low) / 2 / stats.t.ppf(0.975, 9) * 3
    return build_measure(stats.zscore(np.arange(10)) * sd + (low + high) / 2)


@pytest.mark.parametrize(
    ("relation", "margin", "low", "high", "verdict"),
    [
        (">", 0, 0.1, 3, "supported"),
        (">", 0, -3, -0.1, "contradicted"),
        ("<", 0, -3, -0.1, "supported"),
        ("<", 0, -1, 0.9, "inconclusive"),
        (">", 2, 2.1, 5, "supported"),
        (">", 2, 0.5, 1.9, "contradicted"),
        ("<", 2, -3, -1, "inconclusive"),
        ("=", 2, -1.9, 1.9, "supported"),
        ("=", 2, 0.5, 1.9, "supported"),
        ("=", 2, -2.1, 1, "inconclusive"),
        ("=", 2, 0.5, 9, "inconclusive"),
        ("=", 2, -5, -2.1, "contradicted"),
        ("=", 0, -9, 12, "consistent"),
        ("=", 0, 0.1, 0.3, "differs"),
    ],
)
def test_a_verdict_its_interval_and_its_p_agree(relation, margin, low, high, verdict):
    result = evaluate_expectation(
        make_measure_with_interval(low, high), Expectation(relation, margin=margin)
    )
    assert (result.low, result.high) == pytest.approx((low, high))
    assert result.verdict == verdict
    assert (
        (result.p < 0.05)
        == (result.forecast is None)
        == (verdict not in ("inconclusive", "consistent"))
    )


def test_applies_bonferroni_correction_to_a_family():
    alone, among_four = (
        evaluate_expectation(make_measure_with_interval(0.2, 3), Expectation(">"), size)
        for size in (1, 4)
    )
    assert (alone.verdict, among_four.verdict) == ("supported", "inconclusive")
    assert among_four.p == pytest.approx(4 * alone.p)
    widening = stats.t.ppf(1 - 0.025 / 4, 9) / stats.t.ppf(0.975, 9)
    assert among_four.high - 1.6 == pytest.approx(1.4 * widening)


def test_verdict_that_depends_on_one_run_is_fragile():
    assert (
        evaluate_expectation(build_measure([2, 2.2, 1.9, 2.1, -3]), Expectation(">")).fragile
        == "supported without run 4"
    )
    assert evaluate_expectation(build_measure([2, 2.2, 1.9, 2.1]), Expectation(">")).fragile == ""
    assert (
        evaluate_expectation(build_measure([2, 2.1]), Expectation(">")).fragile
        == "inconclusive without any one run"
    )


def test_chance_level_run_blocks_the_verdict_and_is_reported():
    good, poor = simulate_answers([0.9, 0.8]), simulate_answers([0.6, 0.4], seed=1)
    poor[2] = 0
    comparison = build_comparison({"a": build_predictions(good), "b": build_predictions(poor)})
    result = evaluate_hypothesis(
        Hypothesis("e", "retention", "a > b"), comparison, {"a": "a", "b": "b"}
    )
    assert (result.verdict, result.note) == ("inconclusive", "b did not learn in run 2")
    assert result.fragile == "supported without run 2"


@pytest.mark.parametrize(
    ("run_sd", "image_sd", "limit"),
    [(4, 0, "runs"), (0, 30, "images"), (4, 30, "both"), (0, 0, "neither")],
)
def test_a_study_of_the_forecast_size_has_the_promised_power(run_sd, image_sd, limit):
    pilot = build_noisy_measure(0, 8, run_sd, image_sd).compute_estimate()
    forecast = evaluate_expectation(
        build_noisy_measure(0, 8, run_sd, image_sd), Expectation(">")
    ).forecast
    assert forecast.limit == limit
    # Simulate with the pilot's variances as the true ones. Each sampling unit is four images.
    (run_variance,) = pilot.run_variances
    unit_count = math.ceil(forecast.image_count / 4)
    draw = np.random.default_rng(1).normal
    main_effect = max(run_variance.total - run_variance.interaction, 0)
    sds = np.sqrt([main_effect * 8, pilot.image_variance * 50, run_variance.interaction * 400])
    shapes = ((forecast.run_count, 1), unit_count, (forecast.run_count, unit_count))
    rejection_count = 0
    for _ in range(300):
        scores = 2 + sum(map(draw, (0, 0, 0), sds, shapes, strict=True))
        estimate = build_measure(scores, np.zeros(unit_count, int)).compute_estimate()
        rejection_count += estimate.value > estimate.compute_half_width()
    if limit == "neither":
        assert rejection_count == 300
    else:
        assert 0.73 < rejection_count / 300 < 0.9


def test_a_projection_to_the_present_size_changes_nothing():
    estimate = build_noisy_measure(1, 6, 2, 20).compute_estimate()
    assert project_estimate(estimate, 6, 200).compute_half_width() == pytest.approx(
        estimate.compute_half_width()
    )


@pytest.mark.parametrize(
    ("expect", "terms", "expected_null_value"),
    [
        ("texture > uniform-blur", "+texture -uniform-blur", 0),
        ("texture<photo", "+texture -photo", 0),
        ("texture == 0.4", "+texture -0.4", 0),
        ("texture > 50", "+texture", 50),
        ("texture - photo > -1.5", "+texture -photo", -1.5),
        ("(texture - photo) > (uniform-blur − 0.4)", "+texture -photo -uniform-blur +0.4", 0),
    ],
)
def test_parses_expectation(expect, terms, expected_null_value):
    parsed_terms, null_value = Hypothesis("scotoma", "auc", expect).parse_contrast(SYSTEMS)
    assert " ".join(f"{t.sign:+}"[0] + t.system for t in parsed_terms) == terms
    assert null_value == expected_null_value


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"expect": "texture beats photo"}, "not of the form"),
        ({"expect": "texture >= photo"}, "not of the form"),
        ({"expect": "texture > photo > 0.4"}, "not of the form"),
        ({"expect": "texture - photo > photo"}, "not of the form"),
        ({"expect": "textur > photo"}, "Did you mean 'texture'"),
        ({"expect": "photo > photo"}, "same on both sides"),
        ({"expect": "texture = photo"}, "margin: 2"),
        ({"measure": "accuracy"}, "it has iid, cost"),
        ({"measure": "cost", "expect": "photo > 0"}, "needs tested_on"),
        ({"tested_on": "photo"}, "only to the measures"),
        ({"margin": -1}, "at least 0"),
        ({"margin": 2, "effect": 1}, "above 2"),
    ],
)
def test_rejects_invalid_hypothesis(keys, message):
    hypothesis = Hypothesis(
        "generalization", **{"measure": "iid", "expect": "texture > photo"} | keys
    )
    with pytest.raises(ParafoveaError, match=message):
        hypothesis.check_against_study(SYSTEMS, ["iid", "cost"])


def test_hypothesis_module_does_not_import_numpy():
    code = "import sys, parafovea.analysis.hypothesis; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def make_generalization(**accuracies):
    """Each keyword gives a system's accuracy on the images of every system."""
    comparison = {
        name: build_predictions(
            simulate_answers(by_test_set, seed=seed + 1), levels=list(accuracies)
        )
        for seed, (name, by_test_set) in enumerate(accuracies.items())
    }
    return build_comparison(comparison, is_generalization=True)


def test_cost_uses_the_specified_test_images():
    comparison = make_generalization(a=[0.9, 0.8, 0.5], b=[0.4, 0.8, 0.7], c=[0.9, 0.9, 0.9])
    for keys, expected in [
        ({"expect": "a < b"}, 10 - 40),
        ({"expect": "a < b", "tested_on": "c"}, 40 - 10),
        ({"expect": "a - b < a - c"}, (10 - 40) - (40 - 0)),
    ]:
        result = evaluate_hypothesis(
            Hypothesis("", "cost", **keys), comparison, {n: n for n in "abc"}
        )
        assert result.value == pytest.approx(expected, abs=4)


def find_claim(paper, text):
    (match,) = (claim for claim in load_claims(paper) if claim.display_text == text)
    return match


def test_not_significant_is_no_claim_of_equivalence():
    claim = find_claim(2020, "generalization, accuracy: Foveation − Standard not significant")
    checkpoint = Checkpoint("alexnet", 270, True)
    result = claim.evaluate_on(
        make_generalization(f=[0.7, 0.7], s=[0.7, 0.7]), {"F": "f", "S": "s"}, checkpoint
    )
    assert result.high - result.low > 4
    assert (result.verdict, claim.is_paper_value_in_interval(result, checkpoint)) == (
        "consistent",
        True,
    )
    result = claim.evaluate_on(
        make_generalization(f=[0.9, 0.9], s=[0.5, 0.5]), {"F": "f", "S": "s"}, checkpoint
    )
    assert (result.verdict, claim.is_paper_value_in_interval(result, checkpoint)) == (
        "differs",
        False,
    )
    assert (
        claim.evaluate_on(make_generalization(f=[0.9]), {"F": "f"}, checkpoint).verdict
        == "not tested"
    )


@pytest.mark.parametrize(
    ("text", "model", "epoch", "is_headline", "verdict", "value"),
    [
        ("low_pass, AUC: Foveation − Standard < 0", "alexnet", 30, True, "replicated", -10.952),
        ("low_pass, AUC: Foveation − Standard < 0", "alexnet", 360, False, "replicated", math.nan),
        ("low_pass, AUC: Foveation − Standard < 0", "small", 15, True, "replicated", math.nan),
        (
            "low_pass, AUC: Foveation − Standard < 0",
            "resnet18",
            120,
            False,
            "not claimed",
            math.nan,
        ),
        (
            "glaucoma_before, AUC: Foveation − Standard not significant",
            "resnet18",
            40,
            True,
            "not claimed",
            math.nan,
        ),
        (
            "glaucoma_before, AUC: Foveation − Standard not significant",
            "resnet18",
            180,
            True,
            "differs",
            math.nan,
        ),
    ],
)
def test_values_and_exceptions_belong_to_their_model(
    text, model, epoch, is_headline, verdict, value
):
    comparison = build_comparison(
        {
            "f": build_predictions(simulate_answers([0.6, 0.3])),
            "s": build_predictions(simulate_answers([0.9, 0.8], seed=1)),
        }
    )
    claim = find_claim(2020, text)
    checkpoint = Checkpoint(model, epoch, is_headline)
    result = claim.evaluate_on(comparison, {"F": "f", "S": "s"}, checkpoint)
    assert result.verdict == verdict
    assert claim.get_paper_value(checkpoint) == pytest.approx(value, nan_ok=True)
    assert (
        claim.is_paper_value_in_interval(result, checkpoint) is None
    )  # its frequency AUCs have another scale


def test_table_2_replicates_its_own_orderings():
    noise = stats.zscore(np.random.default_rng(0).normal(size=(4, len(LABELS))), axis=1) / 100
    scores = {
        role: {metric: (*row, 7.39)[k] + noise[k] for metric, row in TABLE_2.items()}
        for k, role in enumerate(["T", "UB", "FB", "R"])
    }
    claims = [claim for claim in load_claims(2021) if claim.source == "table 2"]
    assert len(claims) == 1 + 2 * len(TABLE_2)
    for claim in claims:
        result = claim.evaluate_on(QualityComparison(scores), {role: role for role in scores}, None)
        assert result.verdict in ("replicated", "consistent")
        assert claim.is_paper_value_in_interval(result, None) is not False


@pytest.mark.parametrize("paper", [2020, 2021])
def test_the_papers_values_have_the_claimed_sign(paper):
    claims = load_claims(paper)
    assert len({claim.display_text for claim in claims}) == len(claims)
    for claim in claims:
        assert not claim.paper * {">": 1, "<": -1, "=": 0}[claim.hypothesis.relation] < 0


def test_the_papers_second_order_values_follow_from_its_first_order_ones():
    values = {}
    for claim in load_claims(2020):
        hypothesis = claim.hypothesis
        if not hypothesis.tested_on:
            roles = [term.system for term in hypothesis.parse_contrast(get_role_names()).terms]
            values[hypothesis.experiment, hypothesis.measure, *roles] = claim.paper
    second_order = [(key, value) for key, value in values.items() if len(key) == 6]
    assert len(second_order) == 6
    for (*prefix, a, b, c, d), value in second_order:
        assert value == pytest.approx(values[*prefix, a, b] - values[*prefix, c, d])


def test_roles_prefer_systems_with_the_papers_settings():
    systems = {
        "fine": {"transform": "texture", "scale": 0.25},
        "theirs": {"transform": "texture", "scale": 0.4},
        "fixed": {"transform": "uniform_blur"},
        "for-fine": {"transform": "uniform_blur", "match": "fine"},
        "by-lpips": {"transform": "uniform_blur", "match": "theirs", "metric": "lpips"},
        "by-ssim": {"transform": "uniform_blur", "match": "theirs", "metric": "ssim"},
    }
    systems = {name: spec | {"augment": ()} for name, spec in systems.items()}
    assert map_roles_to_systems(systems) == {"F": "theirs", "T": "theirs", "UB": "by-ssim"}
    assert map_roles_to_systems({"fixed": systems["fixed"]}) == {}
