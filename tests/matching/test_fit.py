import numpy as np
import pytest
import torch
from support.fitting import build_context, build_transform_config, fit_to_targets
from support.helpers import CPU, generate_scenes

from parafovea.errors import ParafoveaError
from parafovea.matching import fit as matching
from parafovea.matching.curve_search import CurveSolver
from parafovea.quality.metrics import Scorer
from parafovea.transforms.blur import apply_foveated_blur, apply_uniform_blur
from parafovea.transforms.pixels import quantise_images
from parafovea.transforms.rendering import Renderer


@pytest.fixture
def plugin_path(tmp_path):
    (tmp_path / "my.py").write_text(
        "def gamma(images, power):\n    return images**power\n\n"
        "def fade(images, amount):\n    return images * (1 - min(amount, 0.5))\n"
    )
    return str(tmp_path / "my.py")


@pytest.mark.parametrize("sigma", [0, 0.8, 2.3, 6.1])
@pytest.mark.parametrize("keys", [{}, {"metric": "mse", "kernel": "whole"}])
def test_matching_recovers_a_known_sigma(photos, sigma, keys):
    fit = fit_to_targets(photos, apply_uniform_blur(photos, sigma), **keys)
    assert fit.values == pytest.approx([sigma], rel=0.02)
    assert fit.matched == pytest.approx(fit.target, rel=0.002, abs=0.001)


@pytest.mark.parametrize("metric", ["ssim", "mse"])
def test_matching_recovers_each_rings_sigma(metric):
    images = generate_scenes(4, 128)
    sigmas = [0.8, 1.3, 1.7, 2.3, 2.8, 3.3]
    target = apply_foveated_blur(images, sigmas)
    fit = fit_to_targets(images, target, "foveated_blur", metric=metric, kernel="whole")
    assert fit.values == pytest.approx(sigmas, rel=0.05)


@pytest.mark.parametrize(
    ("transform", "key", "value"),
    [("geisler_perry", "strength", 23), ("log_polar", "samples", 700)],
)
def test_matching_recovers_acuity_model_strength_at_any_fixation(photos, transform, key, value):
    target = Renderer(build_transform_config(transform, **{key: value}), build_context(photos))(
        photos, (0.2, 0.7)
    )
    fit = fit_to_targets(photos, target, transform, (0.2, 0.7))
    assert fit.setting == key and fit.values == pytest.approx([value], rel=0.05)


@pytest.mark.parametrize(
    ("transform", "metric"),
    [("uniform_blur", "lpips"), ("geisler_perry", "dists"), ("foveated_blur", "lpips")],
)
def test_learned_metric_fit_agrees_with_scorer_on_all_images(
    photos, monkeypatch, transform, metric
):
    monkeypatch.setattr(matching, "CURVE_PIXELS", 1)  # the curve uses two of the images
    images = photos[:3]
    target = quantise_images(apply_foveated_blur(images, [0.6, 1, 1.5, 2]))
    fit = fit_to_targets(images, target, transform, metric=metric)
    config = build_transform_config(transform, match="target", metric=metric)
    rendered = quantise_images(Renderer(config, build_context(images), fit.values)(images))
    expected, actual = (
        float(scores[metric].mean()) for scores in Scorer(CPU).score(images, [target, rendered])
    )
    assert fit.curve_image_count == 2 and actual == pytest.approx(expected, abs=0.002)
    assert (fit.overall_target, fit.overall_matched) == pytest.approx((expected, actual), abs=1e-4)


@pytest.mark.parametrize(("ends", "power"), [([1, 4], 1.7), ([0.01, 1], 0.5)])
def test_fits_plugin_parameter_from_either_side(photos, plugin_path, ends, power):
    fit = fit_to_targets(photos, photos**power, f"{plugin_path}:gamma", fit={"power": ends})
    assert fit.values == pytest.approx([power], rel=0.01)


def test_rejects_two_solutions_and_reports_both(photos, plugin_path):
    with pytest.raises(
        ParafoveaError, match=r"More than one value of power.* near 0\.\d+ and near 1\.5"
    ):
        fit_to_targets(photos, photos**1.5, f"{plugin_path}:gamma", fit={"power": [0.1, 3]})


def test_non_monotonic_curve_gives_first_crossing():
    """LPIPS of a blurred photograph at 1080p. A bisection would end near σ = 55."""
    sigmas = np.array([0, 6, 8.4, 11.9, 16.9, 23.9, 33.8, 47.7, 95.5])
    losses = np.array([0, 0.589, 0.6382, 0.6292, 0.6052, 0.6011, 0.6004, 0.6017, 0.6122])
    curves = CurveSolver(sigmas, losses[None], 0.001, 0)
    target = np.array([0.6028])
    solution, _ = curves.find_best_values(
        target, target, lambda values: np.interp(values, sigmas, losses), np.array
    )
    assert solution == pytest.approx([6.67], abs=0.01)
    assert len(curves.find_crossings(0.62, 0.005)) == 2


def test_rejects_plateau_as_ambiguous(photos, plugin_path):
    with pytest.raises(ParafoveaError, match="More than one value of amount"):
        fit_to_targets(photos, photos / 2, f"{plugin_path}:fade", fit={"amount": [0, 1]})


@pytest.mark.parametrize("transform", ["uniform_blur", "geisler_perry", "log_polar"])
def test_rejects_unreachable_target(photos, transform):
    with pytest.raises(ParafoveaError, match=r"No value of \w+ matches: the SSIM to match is 0\.0"):
        fit_to_targets(photos, torch.rand_like(photos), transform)


def test_result_includes_curve(photos):
    fit = fit_to_targets(photos, apply_uniform_blur(photos, 2))
    assert fit.curves.shape == (1, len(fit.grid)) and fit.curves[0, 0] == pytest.approx(1)
    assert np.interp(2, fit.grid, fit.curves[0]) == pytest.approx(fit.overall_target, abs=1e-4)
