"""parafovea.build_transform."""

import pickle
import random

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from support.helpers import generate_scene_pixels
from typer.testing import CliRunner

from parafovea import Foveation, build_transform
from parafovea.cli.main import app
from parafovea.errors import ParafoveaError
from parafovea.transforms.blur import apply_foveated_blur

SETTINGS_BY_NAME = {
    "source": {},
    "reference": {},
    "texture": {"scale": 0.5},
    "uniform_blur": {"sigma": 2},
    "foveated_blur": {"sigma": [1, 2, 3]},
    "geisler_perry": {"strength": 20},
    "log_polar": {"samples": 300},
}
NOISE_PLUGIN_SOURCE = """import random
import numpy as np
import torch

class Noise:
    def __init__(self, sd):
        self.sd = sd * (1 + torch.rand(()))

    def __call__(self, images, fixation):
        offset = random.random() + np.random.rand() + np.random.default_rng().random()
        return (images + self.sd * (torch.randn_like(images) + offset)).clamp(0, 1)
"""


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("geisler_perry", {"strength": 20}),
        ("geisler_perry", {"strength": 20, "input": "reference"}),
        ("log_polar", {"samples": 300}),
    ],
)
def test_output_equals_the_render_command(tmp_path, name, settings):
    image = Image.fromarray(generate_scene_pixels(1, 96)[0, :64])
    image.save(tmp_path / "a.png")
    options = f"--transform {name} --size 64 --fixation 0.25,0.75 --ppd 4 --precision float32"
    arguments = ["render", str(tmp_path / "a.png"), "--out", str(tmp_path / "output")]
    arguments += [f"--set={key}={value}" for key, value in settings.items()]
    result = CliRunner().invoke(app, [*arguments, *options.split(), "--device", "cpu"])
    assert result.exit_code == 0, result.output
    [path] = (tmp_path / "output").glob("*.png")
    module = build_transform(name, size=64, ppd=4, precision="float32", **settings)
    actual = np.asarray(module(image, fixation=(0.25, 0.75)), int)
    assert np.abs(actual - np.asarray(Image.open(path))).max() <= 1
    assert np.abs(actual - np.asarray(image)).max() > 10


def test_uniform_blur_matches_scipy_without_loading_a_codec(photos):
    expected = gaussian_filter(photos, 1.5, mode="nearest", radius=3, axes=(2, 3))
    blur = build_transform("uniform_blur", sigma=1.5, size=64, codec="/missing")
    assert np.allclose(blur(photos), expected, atol=1e-5)


def test_foveated_blur_takes_a_sigma_for_each_ring(photos):
    blur = build_transform("foveated_blur", sigma=np.array([1, 3]), scale=0.6, size=64)
    expected = apply_foveated_blur(photos, [1, 3], 0.6, (0.2, 0.4))
    assert torch.allclose(blur(photos, fixation=(0.2, 0.4)), expected, atol=1e-6)


@pytest.mark.parametrize("scale", [0, 0.5])
def test_texture_equals_foveation(photos, scale):
    actual = build_transform("texture", scale=scale, size=64)(photos[0], seed=2)
    assert torch.equal(actual, Foveation(scale, 64)(photos[0], seed=2))


@pytest.mark.parametrize("name", SETTINGS_BY_NAME)
def test_each_image_is_independent_of_its_batch(photos, name):
    module = build_transform(name, size=(64, 80), precision="float32", **SETTINGS_BY_NAME[name])
    points = [(0.1, 0.9), (1.2, 0.5)]
    state = torch.get_rng_state()
    batched = module(photos[:2], fixation=points)
    assert batched.shape == (2, 3, 64, 80) and torch.equal(torch.get_rng_state(), state)
    assert torch.allclose(batched[1], module(photos[1], fixation=points[1]), atol=1e-4)


@pytest.mark.parametrize("name", ["uniform_blur", "foveated_blur", "geisler_perry", "log_polar"])
def test_gradient_equals_finite_differences(photos, name):
    module = build_transform(name, size=64, **SETTINGS_BY_NAME[name])
    image = (0.25 + 0.5 * photos[0]).requires_grad_()
    weights = torch.randn_like(image)
    (module(image) * weights).sum().backward()
    step = 0.01 * image.grad.sign()
    with torch.no_grad():
        expected = ((module(image + step) - module(image)) * weights).sum()
    assert float((image.grad * step).sum()) == pytest.approx(float(expected), rel=0.01)


def test_gradient_bypasses_the_rounding_of_reference(photos):
    options = {"size": 64, "precision": "float32"}
    modules = [build_transform("uniform_blur", sigma=0, input="reference", **options)]
    modules.append(Foveation(0, **options))
    image = photos[0].clone().requires_grad_()
    actual, expected = (torch.autograd.grad(module(image).sum(), image)[0] for module in modules)
    assert expected.any() and torch.allclose(actual, expected, atol=1e-5)


def test_random_plugin_is_seeded_and_preserves_global_generators(tmp_path, photos):
    def draw_numbers():
        return random.random(), np.random.rand(), torch.rand(()).item()

    def seed_globals():
        random.seed(1)
        np.random.seed(1)
        torch.manual_seed(1)

    (tmp_path / "my.py").write_text(NOISE_PLUGIN_SOURCE)
    seed_globals()
    expected_numbers = draw_numbers()
    seed_globals()
    module = build_transform(f"{tmp_path}/my.py:Noise", params={"sd": 0.05}, size=64)
    batched = module(photos[:2], seed=3)
    assert draw_numbers() == expected_numbers
    unpickled = pickle.loads(pickle.dumps(module))
    assert not torch.equal(unpickled(photos[1], seed=4), batched[1])
    assert torch.equal(unpickled(photos[1], seed=3), batched[1])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("geisler_pery", {}, "geisler_perry"),
        ("geisler_perry", {"strenght": 2}, "strength"),
        ("geisler_perry", {"strength": -1}, "strength"),
        ("uniform_blur", {}, "sigma"),
        ("uniform_blur", {"match": "texture"}, "only in a study"),
        ("foveated_blur", {"sigma": 2}, "each ring"),
        ("foveated_blur", {"sigma": [1, -2]}, "sigma"),
        ("texture", {"noise_seed": 1}, "`seed`"),
        ("prerendered", {"path": "."}, "study"),
    ],
)
def test_rejects_invalid_settings(name, settings, message):
    with pytest.raises(ParafoveaError, match=message):
        build_transform(name, **settings)
