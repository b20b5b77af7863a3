"""The distilled codec: no download, and an identical texture at every entry point."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.helpers import TINY_CONFIG, generate_scene_pixels, generate_scenes, run_study
from typer.testing import CliRunner

from parafovea import Foveation
from parafovea.cli.main import app
from parafovea.data.manifest import Manifest
from parafovea.io.weights import write_weights
from parafovea.stages.images import open_store
from parafovea.transforms.codec.noise import BANK_CELLS
from parafovea.transforms.codec.training.distillation import DensePooling, Student
from parafovea.transforms.codec.training.samples import PATCH_CELLS, sample_poolings
from parafovea.transforms.ssim import compute_ssim


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    """The path of a distilled codec with random weights."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("codec") / "random.safetensors"
    write_weights(path, Student(torch.randn(BANK_CELLS**2, 8)).export_state())
    return str(path)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PARAFOVEA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("opened a connection"))
    yield
    assert not list((tmp_path / "cache").rglob("*.safetensors"))


def test_texture_renders_offline_with_an_empty_cache(codec, empty_cache):
    image = generate_scenes(1, 128)
    reference, texture = (Foveation(scale, 128, codec)(image) for scale in (0, 0.4))
    assert compute_ssim(reference, texture) < 0.95
    assert torch.equal(texture[..., 62:66, 62:66], reference[..., 62:66, 62:66])


def test_study_render_command_and_foveation_give_identical_textures(codec, tmp_path):
    # Odd differences between the sides put a study's centre crop between two pixels.
    sizes = [(101, 80), (75, 96), (64, 64), (90, 90), (70, 128)] * 2
    for index, (pixels, size) in enumerate(zip(generate_scene_pixels(10, 128), sizes, strict=True)):
        path = tmp_path / "photos" / "ab"[index // 5] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize(size).save(path)
    splits = {"train": 2, "val": 1, "test": 2}
    config = TINY_CONFIG | {
        "dataset": {"path": str(tmp_path / "photos"), "per_class": splits},
        "systems": {"texture": {"transform": "texture"}},
        "preset": "laptop",
        "codec": codec,
        "precision": "float32",
        "seed": 3,
    }
    study = run_study(config, tmp_path, until="render")
    options = f"--size 64x64 --codec {codec} --seed 3 --precision float32 --device cpu"
    arguments = ["render", str(tmp_path / "photos"), "--out", str(tmp_path / "output")]
    assert CliRunner().invoke(app, arguments + options.split()).exit_code == 0

    foveate = Foveation(0.4, (64, 64), codec, precision="float32")
    rows = Manifest.read(study.paths.manifest_file).rows
    stored = open_store(study, "texture").read(range(len(rows)))
    assert len(rows) == 10
    for row, expected in zip(rows, stored, strict=True):
        source = tmp_path / "photos" / row.path
        [rendered] = (tmp_path / "output").rglob(f"{source.stem}*.png")
        for actual in (Image.open(rendered), foveate(Image.open(source), seed=3)):
            assert np.abs(np.asarray(actual, int) - expected).max() <= 1


def test_gradient_propagates_through_the_8_bit_resize(codec):
    foveate = Foveation(0.4, 64, codec, same_noise=True, precision="float32")
    images = [(generate_scenes(1, 96) * scale).requires_grad_() for scale in (1, 0.9999)]
    for image in images:
        foveate(image).square().sum().backward()
    assert torch.cosine_similarity(*(image.grad.flatten() for image in images), dim=0) > 0.95


def test_dense_training_pooling_equals_rendering_pooling():
    features, noise = torch.randn(2, 2, 5, PATCH_CELLS, PATCH_CELLS)
    for pooling, cells in sample_poolings(0, torch.device("cpu"))[::40]:
        dense = DensePooling(cells, pooling.strengths, pooling.owner)
        expected = pooling.perturb_features(features, noise)
        assert torch.allclose(dense.perturb_features(features, noise), expected, atol=1e-4)
