"""study.extract_features, and torchvision's create_feature_extractor on a study's networks."""

import copy
import pickle

import h5py
import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from support.helpers import PLUGIN_CONFIG, run_study
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.transforms.functional import normalize

import parafovea
from parafovea.errors import ParafoveaError
from parafovea.experiments import evaluator
from parafovea.models import activations
from parafovea.models.activations import collect_activations
from parafovea.models.backbones import build_model
from parafovea.models.settings import BackboneConfig


def read_test_images(study, system, network):
    """Read the last rows of the shards, which are the test split, with h5py."""
    shards = []
    for path in study.list_shard_files(system):
        with h5py.File(path) as file:
            shards.append(file["images"][:])
    count = len(parafovea.load(study.paths.root).test_images)
    pixels = torch.from_numpy(np.concatenate(shards)[-count:])
    return normalize(pixels.permute(0, 3, 1, 2) / 255, *network.normalisation)


@pytest.mark.parametrize("tested_on", [None, "uniform-blur"])
def test_features_equal_the_truncated_network(evaluated_study, monkeypatch, tested_on):
    monkeypatch.setattr(evaluator, "choose_batch_size", lambda *_: 7)
    study = parafovea.load(evaluated_study.paths.root)
    network = study.network("small", "reference", 1, 1)
    images = read_test_images(evaluated_study, tested_on or "reference", network)
    # Layer 4 is followed by an in-place ReLU.
    features = study.extract_features("small", "reference", ["4", "17"], 1, 1, tested_on=tested_on)
    assert list(features) == ["4", "17"] and features["4"].min() < 0
    for name, actual in features.items():
        expected = network[: int(name) + 1](images).flatten(1).detach()
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_rows_follow_test_images_and_give_the_stored_predictions(evaluated_study):
    study = parafovea.load(evaluated_study.paths.root)
    logits = study.extract_features("small", "reference", "17")["17"]
    actual = study.test_images.assign(actual=np.array(study.classes)[logits.argmax(1)])
    trials = study.trials("scotoma", system="reference").query("run == 0 and level == 0")
    joined = actual.merge(trials, on=["path", "class"], validate="1:1")
    assert len(joined) == 24
    assert (joined.actual == joined.predicted).mean() > 0.95  # bfloat16 may change a near tie


def test_probe_features_equal_torchvision_feature_extractor(study_directory):
    backbones = {"probe": {"model": "timm/test_resnet", "train": "head", "epochs": 1}}
    stored_study = run_study(PLUGIN_CONFIG | {"backbones": backbones}, study_directory, "evaluate")
    study = parafovea.load(stored_study.paths.root)
    network = study.network("probe", "dim")
    images = read_test_images(stored_study, "dim", network)
    expected = create_feature_extractor(network, ["layer3", "fc"])(images)
    torch.testing.assert_close(expected["fc"], network(images))
    for name, actual in study.extract_features("probe", "dim", ["layer3", "fc"]).items():
        np.testing.assert_allclose(actual, expected[name].flatten(1).detach(), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "size_multiple", "head", "options"),
    [("test_resnet", 32, "fc", {}), ("vit_tiny_patch16_224", None, "head", {"img_size": 64})],
)
def test_input_resizing_survives_tracing_and_pickling(name, size_multiple, head, options):
    model = build_model(BackboneConfig(model=f"timm/{name}", size_multiple=size_multiple), 3, 70)
    plain_model = timm.create_model(name, num_classes=3, **options).eval()
    plain_model.load_state_dict(model.eval().state_dict())
    images = torch.randn(2, 3, 70, 70)
    expected = plain_model(F.interpolate(images, 64, mode="bicubic", antialias=True))
    assert torch.equal(create_feature_extractor(model, [head])(images)[head], expected)
    for duplicate in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(duplicate(images), expected)


@pytest.mark.parametrize(
    ("layer", "message"), [("layer_3", "Did you mean 'layer3'"), ("layer1.0.relu", "2 times")]
)
def test_rejects_unknown_and_reused_layers(layer, message):
    network = torchvision.models.resnet18().eval()
    with pytest.raises(ParafoveaError, match=message):
        collect_activations(network, [layer], [torch.zeros(1, 3, 32, 32)], 1)


def test_rejects_output_without_a_batch_axis():
    network = nn.Sequential(nn.Flatten(0, 1))
    with pytest.raises(ParafoveaError, match="one row per image"):
        collect_activations(network, ["0"], [torch.zeros(2, 3, 4)], 2)


def test_rejects_features_that_exceed_memory(monkeypatch):
    monkeypatch.setattr(activations, "get_memory_limit_mb", lambda: 5)
    with pytest.raises(ParafoveaError, match="need 8 MiB"):
        collect_activations(nn.Sequential(nn.Identity()), ["0"], [torch.zeros(1, 1024)], 2048)
