"""Pretrained models, frozen feature extractors and AdamW, with random published weights."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file, save_file
from support.helpers import (
    CPU,
    PLUGIN_CONFIG,
    create_image_set,
    generate_scene_pixels,
    list_pending_jobs,
    run_study,
)
from torch import nn

import parafovea
from parafovea.analysis.results import Predictions
from parafovea.compute.runtime import Runtime
from parafovea.data.manifest import Manifest
from parafovea.errors import ParafoveaError
from parafovea.models.normalisation import InputNormaliser
from parafovea.report.methods import generate_methods
from parafovea.stages.images import open_store
from parafovea.study.settings import resolve_settings
from parafovea.training.feature_extractor import (
    FrozenFeatureExtractor,
    build_model_with_extractor,
    check_model_runs,
    write_extractor_weights,
)
from parafovea.training.optimiser import FusedAdamW
from parafovea.training.outputs import FeatureExtractorWeights
from parafovea.training.trainer import Trainer, TrainingData

FLOAT32 = Runtime(CPU, torch.float32)
TINY_RESNET = "test_resnet.r160_in1k"
TINY_VIT = "test_vit.r160_in1k"
PROBE = {"model": f"timm/{TINY_RESNET}", "pretrained": True, "train": "head", "epochs": 3}
FROZEN_PLUGIN_SOURCE = """from torch import nn

def net(classes):
    body = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.Dropout(0.5))
    head = nn.Sequential(nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(256, classes))
    return nn.Sequential(body.requires_grad_(False), head)

def soft(classes):
    return nn.Sequential(net(classes), nn.LogSoftmax(1))
"""


def resolve_backbone(**keys):
    return resolve_settings({"backbones": {"b": keys}}).backbones["b"]


@pytest.fixture
def write_published_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("PARAFOVEA_CACHE", str(tmp_path / "cache"))

    def write_published_weights(name):
        model = timm.create_model(name)
        for parameter in model.parameters():  # some start at zero, which would hide their blocks
            parameter.data += 0.05 * torch.randn_like(parameter)
        path = tmp_path / f"cache/hub/timm/{name}/model.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(model.state_dict(), path)
        return model.eval()

    return write_published_weights


def test_adamw_matches_torch():
    backbone_config = resolve_backbone(
        model="small", optimizer="adamw", weight_decay=0.3, momentum=0.8
    )
    model = nn.Sequential(nn.Linear(5, 4), nn.LayerNorm(4))
    reference_model = copy.deepcopy(model)
    weight, *others = reference_model.parameters()
    groups = [{"params": [weight]}, {"params": others, "weight_decay": 0}]
    reference_optimiser = torch.optim.AdamW(groups, 0.01, (0.8, 0.999), weight_decay=0.3)
    fused = FusedAdamW(model, backbone_config)
    fused.learning_rate.fill_(0.01)
    for batch in torch.randn(5, 8, 5):
        for network in (model, reference_model):
            network(batch)[:, 0].sum().backward()
        fused.step()
        reference_optimiser.step()
        reference_optimiser.zero_grad()
    torch.testing.assert_close(model.state_dict(), reference_model.state_dict())


def test_frozen_plugin_layers_are_not_updated(tmp_path):
    (tmp_path / "my.py").write_text(FROZEN_PLUGIN_SOURCE)
    pixels = create_image_set(tmp_path / "a.h5", generate_scene_pixels(8, 64))
    labels = np.arange(8) % 2
    backbone_config = resolve_backbone(model=f"{tmp_path}/my.py:net", epochs=1, batch_size=4)
    trainer = Trainer(backbone_config, TrainingData(pixels, labels, pixels, labels, 2), 0, FLOAT32)
    extractor, head = trainer.model
    initial_state = copy.deepcopy(extractor.state_dict())
    trainer.train_epoch(1)
    torch.testing.assert_close(extractor.state_dict(), initial_state, rtol=0, atol=0)
    assert not extractor[2].training and head[0].running_mean.any()


@pytest.mark.parametrize(("name", "size"), [(TINY_RESNET, 64), (TINY_VIT, 160)])
def test_extractor_matches_timm_features(write_published_weights, tmp_path, name, size):
    reference_model = write_published_weights(name)
    backbone_config = resolve_backbone(model=f"timm/{name}", pretrained=True)
    write_extractor_weights(backbone_config, 3, size, 0, tmp_path / "body.safetensors")
    pixels = torch.from_numpy(generate_scene_pixels(2, size))
    mean, std = (torch.tensor(reference_model.pretrained_cfg[key]) for key in ("mean", "std"))
    images = ((pixels / 255 - mean) / std).permute(0, 3, 1, 2)
    actual = FrozenFeatureExtractor(
        backbone_config,
        FeatureExtractorWeights.read(tmp_path / "body.safetensors"),
        3,
        size,
        FLOAT32,
    )(pixels)
    expected = reference_model.forward_head(
        reference_model.forward_features(images), pre_logits=True
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


def test_transformer_input_includes_edges_at_any_size(write_published_weights, tmp_path):
    write_published_weights(TINY_VIT)
    backbone_config = resolve_backbone(model=f"timm/{TINY_VIT}", pretrained=True)
    assert check_model_runs(backbone_config, 3, 70)["side"] == 64
    path = tmp_path / "body.safetensors"
    write_extractor_weights(backbone_config, 3, 70, 0, path)
    images = torch.rand(1, 3, 70, 70, requires_grad=True)
    build_model_with_extractor(backbone_config, FeatureExtractorWeights.read(path), 3, 70)(images)[
        0, 0
    ].backward()
    assert images.grad[..., -1, -1].any()


def test_torchvision_weights_load_except_head(write_published_weights, tmp_path):
    backbone_config = resolve_backbone(model="squeezenet1_1", pretrained=True)
    expected = torchvision.models.squeezenet1_1().state_dict()
    source = backbone_config.kind.get_weights_path(backbone_config.model)
    source.parent.mkdir(parents=True)
    torch.save(expected, source)
    path = tmp_path / "body.safetensors"
    write_extractor_weights(backbone_config, 3, 64, 0, path)
    actual = build_model_with_extractor(
        backbone_config, FeatureExtractorWeights.read(path), 3, 64
    ).state_dict()
    assert [
        k for k in actual if not torch.equal(actual[k], expected[k])
    ] == FeatureExtractorWeights.read(path).head_keys
    with pytest.raises(ParafoveaError, match="does not end in one linear layer"):
        check_model_runs(replace(backbone_config, train="head"), 3, 64)


def test_probes_share_one_extractor_and_match_full_network(
    study_directory, write_published_weights, monkeypatch
):
    write_published_weights(TINY_RESNET)
    batch_sizes = []
    compute_features = FrozenFeatureExtractor.compute_features

    def record_batch_size(extractor, pixels):
        batch_sizes.append(len(pixels))
        return compute_features(extractor, pixels)

    monkeypatch.setattr(FrozenFeatureExtractor, "compute_features", record_batch_size)
    config = PLUGIN_CONFIG | {
        "backbones": {
            "probe": PROBE | {"checkpoints": [1]},
            "tuned": PROBE | {"train": "all", "resample_count": 0},
        },
        "experiments": {
            "generalization": {},
            "scotoma": {"levels": [0, 0.3], "checkpoints": "all"},
        },
        "runs": 3,
    }
    study = run_study(config, study_directory)
    assert sum(batch_sizes) == 2 * (
        14 + 4
    )  # for each system, its images and those under the scotoma
    assert len(list(study.paths.root.glob("bodies/*.safetensors"))) == 1
    assert set(load_file(study.get_weights_file("probe", "dim", 2, 3))) == {
        "weight",
        "bias",
        "centre",
        "gain",
    }

    extractor_weights = FeatureExtractorWeights.read(study.paths.get_extractor_file("probe"))
    manifest = Manifest.read(study.paths.manifest_file)
    initial_state = load_file(study.get_weights_file("tuned", "dim", 1, 0))
    assert all(
        torch.equal(initial_state[key], value)
        for key, value in load_file(extractor_weights.path).items()
    )
    pixels = torch.from_numpy(open_store(study, "same").read(manifest.get_split_indices("test")))
    images = InputNormaliser(64, FLOAT32, extractor_weights.mean, extractor_weights.std)(pixels)
    for backbone in config["backbones"]:
        predictions = Predictions.read(
            study.paths.get_predictions_file("generalization", backbone, "dim")
        )
        network = parafovea.load(study.paths.root).network(backbone, "dim", run=2)
        assert network.normalisation == (extractor_weights.mean, extractor_weights.std)
        assert (
            network(images).argmax(1).tolist()
            == predictions.get_predicted_classes(3)[2, 0].tolist()
        )

    text = generate_methods(study, manifest)
    assert text.count(f"from its published weights (SHA-256 {extractor_weights.sha256[:12]})") == 2
    assert text.count("only its last layer") == 1 and "AdamW" in text and "SGD" not in text

    # The study has its own copy, and other weights under the same name are never mixed in.
    write_published_weights(TINY_RESNET)
    assert {key[0] for key in list_pending_jobs(config | {"runs": 4}, study_directory)}.isdisjoint(
        {"body", "features"}
    )
    extractor_weights.path.unlink()
    with pytest.raises(ParafoveaError, match="differ in their weights of"):
        run_study(config | {"runs": 4}, study_directory)


def test_head_trains_with_crops_and_fixations(study_directory):
    (study_directory / "nets.py").write_text(FROZEN_PLUGIN_SOURCE)
    warped = {"transform": "log_polar", "input": "source"}
    systems = {name: warped | {"augment": [name]} for name in ("crop", "fixations")}
    backbones = {"head": {"model": "nets.py:net", "train": "head", "epochs": 20, "lr": 0.01}}
    config = PLUGIN_CONFIG | {"name": "augmented", "systems": systems, "backbones": backbones}
    learning = parafovea.load(run_study(config, study_directory, "table").paths.root).learning
    loss = learning.pivot(index="epoch", columns="system", values="train_loss")
    assert (loss.loc[20] < loss.loc[1] / 2).all() and loss.crop[1] != loss.fixations[1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "maxvit_t"}, "backbones.b: maxvit_t fails on images of 64 px"),
        ({"model": "timm/resnet18.a1_in1", "pretrained": True}, "Did you mean 'resnet18.a1_in1k'"),
        ({"model": "nets.py:soft", "train": "head"}, "does not end in one linear layer"),
        ({"model": "small", "pretrained": True}, "is for timm's and torchvision's"),
        ({"model": "timm/resnet18", "pretrained": True}, "must name its weights"),
        ({"model": "small", "optimizer": "adamw", "nesterov": True}, "needs optimizer: sgd"),
    ],
)
def test_rejects_invalid_model_before_rendering(study_directory, keys, message):
    (study_directory / "nets.py").write_text(FROZEN_PLUGIN_SOURCE)
    with pytest.raises(ParafoveaError, match=message):
        run_study(
            PLUGIN_CONFIG | {"name": "new", "seed": 1, "backbones": {"b": keys}}, study_directory
        )
    assert not (study_directory / "results/new/images").exists()
