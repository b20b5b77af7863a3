"""The accepted forms of a plug-in transform, and the range of its output."""

from pathlib import Path

import pytest
import torch
from support.helpers import CPU, PLUGIN_CONFIG, generate_scenes, list_pending_jobs, run_study
from torchvision.transforms.functional import normalize

from parafovea.compute.runtime import Runtime
from parafovea.errors import ParafoveaError
from parafovea.stages.images import open_store
from parafovea.transforms.blur import apply_uniform_blur
from parafovea.transforms.kinds import read_transform
from parafovea.transforms.pixels import IMAGENET_MEAN, IMAGENET_STD, validate_images
from parafovea.transforms.rendering import RenderContext, Renderer

MODULE = """
import torch
from torch import nn

class Gain(nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.gain, self.dropout = nn.Parameter(torch.load(weights)), nn.Dropout(0.5)
        with open("set-ups", "a") as file:
            file.write("x")

    def forward(self, images):
        return self.dropout(self.gain * images)

def geometry(images, field_of_view, fixation=(0.25, 0.25)):
    return torch.full_like(images, field_of_view / 100 * fixation[0])
"""


def test_a_module_is_constructed_once_per_job_and_its_weights_are_watched(
    study_directory, monkeypatch
):
    monkeypatch.setattr(RenderContext, "batch_size", 2)
    Path("module.py").write_text(MODULE)
    torch.save(torch.tensor(0.9), "gain.pt")
    gain = {"transform": "module.py:Gain", "input": "source", "params": {"weights": "gain.pt"}}
    config = PLUGIN_CONFIG | {
        "systems": PLUGIN_CONFIG["systems"] | {"gain": gain | {"watch": "gain.pt"}}
    }
    study = run_study(config, study_directory, "train")
    actual, expected = (open_store(study, name).read(range(14)) for name in ("gain", "dim"))
    assert (actual == expected).all() and Path("set-ups").read_text() == "x"
    torch.save(torch.tensor(0.8), "gain.pt")
    with pytest.raises(ParafoveaError, match="systems.gain.watch"):
        list_pending_jobs(config, study_directory)


def test_a_function_receives_the_geometry_parameters_without_defaults(tmp_path):
    (tmp_path / "module.py").write_text(MODULE)
    transform = read_transform({"transform": f"{tmp_path}/module.py:geometry"})
    render = Renderer(
        transform, RenderContext((64, 64), Runtime(CPU, torch.float32), field_of_view=40)
    )
    levels = [
        float(render(generate_scenes(1, 64), fixation).mean())
        for fixation in ((0.5, 0.5), (0.75, 0.5))
    ]
    assert levels == pytest.approx([0.1, 0.3])


@pytest.mark.parametrize("brightness", [0.4, 1, 1.3])
@pytest.mark.parametrize(
    "rescale",
    [
        lambda x: 2 * x - 1,
        lambda x: normalize(x, IMAGENET_MEAN, IMAGENET_STD),
        lambda x: (x - x.mean()) / x.std(),
        lambda x: x - x.mean(),
        lambda x: 255 * x,
        lambda x: x.index_fill(3, torch.tensor(5), torch.nan),
    ],
)
def test_rejects_values_on_another_scale(photos, rescale, brightness):
    images = (brightness * photos).clamp(0, 1)
    with pytest.raises(ParafoveaError, match=r"mine must return values in \[0, 1\]"):
        validate_images(rescale(images), images, "mine")


@pytest.mark.parametrize("brightness", [0, 1, 3])
@pytest.mark.parametrize("noise", [0, 0.1, 0.5, 2])
def test_accepts_overshoot_from_ringing_and_noise(photos, brightness, noise):
    images = (brightness * photos).clamp(0, 1)
    result = 2 * images - apply_uniform_blur(images, 1.0) + noise * torch.randn_like(images)
    assert torch.equal(validate_images(result, images, "mine"), result)
