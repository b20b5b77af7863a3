"""Each stimulus against a plain NumPy version, and toy classifiers through the evaluator."""

import math

import baseline
import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from support.experiment_builders import MEAN, build_experiment, build_test_set
from support.helpers import generate_scene_pixels

from parafovea.analysis.curves import compute_auc_weights, compute_crossover_and_gradient
from parafovea.errors import ParafoveaError
from parafovea.experiments.evaluator import StimulusGenerator, evaluate_networks
from parafovea.experiments.interface import Batch
from parafovea.experiments.occlusion import aperture

SIZE = 128
PIXELS = generate_scene_pixels(7, SIZE)
LABELS = np.array([0, 0, 0, 1, 1, 2, 2])


@pytest.fixture(scope="module")
def stimuli(tmp_path_factory):
    test_set = build_test_set(tmp_path_factory.mktemp("set") / "a.h5", PIXELS, LABELS)

    def generate_levels(name):
        experiment = build_experiment(name, test_set)
        batch = Batch(test_set, np.arange(7))
        return [
            (level, experiment.generate_stimuli(batch, index))
            for index, level in enumerate(experiment.levels)
        ]

    return generate_levels


def blur_with_scipy(images, sigma):
    return gaussian_filter(images, sigma, mode="nearest", radius=math.ceil(2 * sigma), axes=(2, 3))


def build_square_mask(pixel_area):
    half = math.ceil(math.sqrt(pixel_area) / 2)
    inside = np.abs(np.arange(SIZE) - (SIZE - 1) / 2) < half
    return (inside[:, None] & inside)[..., None]


OCCLUSION_MASKS = {
    "scotoma": lambda area: build_square_mask(area * SIZE**2),
    "glaucoma": lambda area: ~build_square_mask(SIZE**2 - area * SIZE**2),
    "left2right": lambda area: (np.arange(SIZE) < area * SIZE)[:, None],
    "top2bottom": lambda area: (np.arange(SIZE) < area * SIZE)[:, None, None],
}


@pytest.mark.parametrize("name", OCCLUSION_MASKS)
def test_occlusion_matches_numpy_mask(stimuli, name):
    assert [level for level, _ in stimuli(name)] == [k / 16 for k in range(17)]
    for area, actual in stimuli(name):
        assert np.array_equal(actual.images, np.where(OCCLUSION_MASKS[name](area), 128, PIXELS))


@pytest.mark.parametrize("name", ["scotoma", "glaucoma"])
def test_occlusion_before_the_transform(stimuli, name):
    for area, actual in stimuli(f"{name}_before")[1:]:
        assert np.array_equal(
            actual.images, 255 - np.where(OCCLUSION_MASKS[name](area), 128, PIXELS)
        )


def test_window_conflict(stimuli):
    windows = [window for window, _ in baseline.generate_windows(SIZE, SIZE)]
    partners = [3, 4, 3, 5, 6, 0, 1]
    for level, actual in stimuli("window_conflict"):
        centre = {0: 0, 7: 1}.get(level, sum(windows[: 1 + 31 * (int(level) - 1)])) * np.ones(
            (SIZE, SIZE)
        )
        expected = centre[..., None] * PIXELS[partners] + (1 - centre[..., None]) * PIXELS
        assert np.abs(actual.images.numpy() - expected).max() < 0.501
        assert actual.x == pytest.approx((centre > 0.5).mean())
        assert actual.targets["foveal"].tolist() == LABELS[partners].tolist()
        assert actual.targets["peripheral"].tolist() == LABELS.tolist()


def test_square_conflict(stimuli):
    partners = [3, 6, 3, 5, 1, 0, 4]
    for area, actual in stimuli("square_conflict"):
        assert np.array_equal(
            actual.images, np.where(build_square_mask(area * SIZE**2), PIXELS[partners], PIXELS)
        )
        assert actual.targets["foveal"].tolist() == LABELS[partners].tolist()


@pytest.mark.parametrize("name", ["low_pass", "low_pass_gray", "high_pass", "high_pass_gray"])
def test_filter_matches_scipy(stimuli, name):
    images = PIXELS.transpose(0, 3, 1, 2).astype(float)
    for sigma, actual in stimuli(name):
        if name.startswith("low"):
            expected = blur_with_scipy(images, sigma * SIZE / 256)
        elif math.isinf(sigma):
            expected = images
        else:
            detail = images - blur_with_scipy(images, sigma)
            expected = detail - detail.mean((2, 3), keepdims=True) + 255 * MEAN[:, None, None]
        expected = expected.transpose(0, 2, 3, 1)
        if name.endswith("gray"):
            expected = expected @ np.array([[0.299], [0.587], [0.114]])
        assert np.abs(actual.images.numpy() - expected.clip(0, 255)).max() < 0.501
        assert np.ptp(actual.images.numpy(), axis=(1, 2)).min() >= 4  # no level is blank


@pytest.fixture(scope="module")
def toy_curves(tmp_path_factory):
    """Red, green and blue images. One classifier sees the very centre, and one a corner."""
    labels = np.repeat(np.arange(3), 50)  # more than one batch
    pixels = np.broadcast_to(
        255 * np.eye(3, dtype=np.uint8)[labels, None, None], (150, SIZE, SIZE, 3)
    )
    test_set = build_test_set(tmp_path_factory.mktemp("toy") / "a.h5", pixels, labels)
    classifiers = [
        lambda images, index=index: images[:, index, index].argmax(1) for index in (SIZE // 2, 0)
    ]

    def compute_curves(name):
        experiment = build_experiment(name, test_set)
        outcome = evaluate_networks(experiment, classifiers, lambda pixels: pixels, test_set)
        x = np.array(experiment.levels if None in outcome.x else outcome.x)
        assert (outcome.intact == labels).all()
        return x, {
            target: 100 * (outcome.predictions == target_labels).mean(2)
            for target, target_labels in outcome.targets.items()
        }

    return compute_curves


def test_toy_classifiers_under_occlusion(toy_curves):
    falls_at_once = [100] + [100 / 3] * 16
    holds_to_the_end = [100] * 16 + [100 / 3]
    x, scotoma = toy_curves("scotoma")
    assert scotoma["label"] == pytest.approx(np.array([falls_at_once, holds_to_the_end]))
    assert toy_curves("glaucoma")[1]["label"] == pytest.approx(scotoma["label"][::-1])
    assert scotoma["label"] @ compute_auc_weights(x) == pytest.approx(
        [100 / 3 + 200 / 96, 100 - 200 / 96]
    )


@pytest.mark.parametrize("name", ["window_conflict", "square_conflict"])
def test_toy_classifiers_cross_over_at_the_two_ends(toy_curves, name):
    x, curves = toy_curves(name)
    crossovers, _ = compute_crossover_and_gradient(x, curves["foveal"] - curves["peripheral"])
    assert crossovers == pytest.approx([x[1] / 2, (x[-2] + 1) / 2])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch, level: 255 * batch.images, r"\[0, 1\]"),
        (lambda batch, level: batch.images * torch.nan, r"\[0, 1\]"),
        (lambda batch, level: batch.images[0], "shape"),
        (lambda batch, level: batch.images[..., ::2, ::2], "size"),
    ],
)
def test_rejects_invalid_stimuli(tmp_path, function, message):
    test_set = build_test_set(tmp_path / "a.h5", PIXELS, LABELS)
    with pytest.raises(ParafoveaError, match=message):
        StimulusGenerator("mine", function, [0], test_set).generate_stimuli(
            Batch(test_set, np.arange(7)), 0
        )


def test_window_and_scotoma_partition_circular_scene(tmp_path):
    white = np.full((2, 64, 64, 3), 255, np.uint8)
    batch = Batch(build_test_set(tmp_path / "white.h5", white, np.array([0, 1])), np.arange(2))

    def measure_visible_area(*arguments):
        visibility = (aperture(batch, *arguments)[0, 0] * 255 - 128) / 127
        return float(visibility.sum()) * (26 / 64) ** 2

    for radius in (0, 1, 7.4, 13, 20):
        inside = np.pi * min(radius, 13) ** 2
        assert measure_visible_area(radius, "window") == pytest.approx(inside, abs=0.3)
        assert measure_visible_area(radius, "scotoma") == pytest.approx(
            np.pi * 13**2 - inside, abs=0.3
        )
    assert measure_visible_area(5, "scotoma", False) == pytest.approx(26**2 - np.pi * 25, abs=0.3)
