"""Tests that require a CUDA device."""

import numpy as np
import pytest
import torch
from support.helpers import (
    TINY_CONFIG,
    compute_psnr,
    create_image_set,
    generate_scene_pixels,
    generate_scenes,
    run_study,
)

from parafovea import Foveation
from parafovea.analysis.results import Predictions
from parafovea.compute import cuda_graph
from parafovea.compute.runtime import Runtime
from parafovea.data import batches
from parafovea.study.settings import resolve_settings
from parafovea.training.trainer import Trainer, TrainingData

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = torch.device("cuda")


@pytest.fixture(autouse=True)
def _enable_determinism(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("uses_authors_codec", [False, True])
def test_rendering_does_not_depend_on_the_device(uses_authors_codec, authors_codec_directory):
    images = generate_scenes(3, 128)
    codec = authors_codec_directory if uses_authors_codec else "builtin"
    foveate = Foveation(size=128, codec=codec, precision="float32")
    assert (foveate(images.cuda()).cpu() - foveate(images)).abs().max() < 1e-3
    assert compute_psnr(Foveation(size=128, codec=codec)(images.cuda()).cpu(), foveate(images)) > 40


@pytest.mark.parametrize("name", ["small", "alexnet", "resnet18"])
def test_cuda_graphs_and_streaming_give_identical_weights(tmp_path, monkeypatch, name):
    settings = resolve_settings(
        {"backbones": {name: {"batch_size": 8, "lr": 0.01, "schedule": "one_cycle", "epochs": 4}}}
    )

    def train_network():
        images = create_image_set(tmp_path / "a.h5", generate_scene_pixels(30, 128), CUDA)
        labels = np.arange(30) % 5
        data = TrainingData(images, labels, images, labels, 5, crop=True)
        trainer = Trainer(settings.backbones[name], data, 0, Runtime.from_options())
        curves = [
            (trainer.train_epoch(epoch), trainer.compute_validation_metrics())
            for epoch in range(1, 5)
        ]
        return curves, [value.sum().item() for value in trainer.model.state_dict().values()]

    expected = train_network()
    monkeypatch.setattr(cuda_graph, "EAGER_CALLS", 10**9)
    monkeypatch.setattr(batches, "MAX_FREE_GPU_MEMORY_FRACTION", 0)
    assert train_network() == expected


def test_gpu_study_learns_and_is_deterministic(tmp_path):
    systems = resolve_settings({}).to_stored_config()["systems"] | {
        "aug": {"transform": "texture", "augment": ["crop", "fixations"]}
    }
    experiments = [*resolve_settings({}).to_stored_config()["experiments"], "scotoma_before"]
    config = TINY_CONFIG | {
        "device": "cuda",
        "systems": systems,
        "experiments": experiments,
        "shards": 1,
    }
    first, second = (run_study(config, tmp_path / name, "table") for name in "ab")
    assert (
        first.paths.get_table_file("accuracy").read_text()
        == second.paths.get_table_file("accuracy").read_text()
    )
    predictions = Predictions.read(
        first.paths.get_predictions_file("scotoma", "small", "reference")
    )
    assert predictions.compute_accuracy("label", 6)[:, 0].mean() > 50
