"""Defaults and workarounds that depend on the architecture, and studies stored before them."""

import json
from unittest.mock import patch

import numpy as np
import pytest
import timm
import torch
from support.helpers import (
    CPU,
    PLUGIN_CONFIG,
    create_image_set,
    generate_scene_pixels,
    list_pending_jobs,
    run_study,
)

import parafovea
from parafovea.compute.runtime import Runtime
from parafovea.errors import ParafoveaError
from parafovea.jobs.training import TrainingJob
from parafovea.models.architectures import TABLE_PATH
from parafovea.training.feature_extractor import check_model_runs
from parafovea.training.settings import read_backbone
from parafovea.training.trainer import Trainer, TrainingData

TINY_MOBILEONE = {"model": "timm/mobileone_s0", "epochs": 1, "batch_size": 8}
TINY_PVT = {"model": "timm/pvt_v2_b0", "params": {"depths": [1, 1, 1, 1]}, "epochs": 1}
ONE_SYSTEM = PLUGIN_CONFIG | {"systems": {"photo": {"transform": "source"}}}


@pytest.mark.parametrize(
    ("expected_lr", "models"),
    [
        (0.001, "resnet50 alexnet mnasnet0_5 regnet_x_400mf timm/resnet18.a1_in1k"),
        (0.001, "timm/resnest14d.gluon_in1k timm/mobileone_s0.apple_in1k timm/vgg16.tv_in1k"),
        (3e-5, "vit_b_16 swin_t convnext_tiny timm/pit_ti_224.in1k timm/pvt_v2_b0.in1k"),
        (3e-5, "timm/twins_svt_small.in1k timm/volo_d1_224.sail_in1k timm/levit_128.fb_dist_in1k"),
        (3e-5, "timm/convnext_zepto_rms.ra4_e3600_r224_in1k timm/fastvit_t8.apple_in1k"),
        (3e-5, "timm/tnt_s_patch16_224.in1k timm/nest_tiny_jx.goog_in1k timm/resnet_of_2030.in1k"),
    ],
)
def test_fine_tuning_rate_follows_the_architecture(expected_lr, models):
    for model in models.split():
        assert read_backbone(model, {"pretrained": True}, 2021).lr == expected_lr, model


def test_table_names_only_existing_timm_architectures():
    for names in json.loads(TABLE_PATH.read_bytes()).values():
        timm_names = {name.removeprefix("timm/") for name in names if name.startswith("timm/")}
        assert timm_names and timm_names <= set(timm.list_models())


@pytest.mark.parametrize(
    ("keys", "image_size", "expected_side"),
    [
        (TINY_PVT, 64, 64),
        (TINY_PVT | {"size_multiple": 32}, 70, 64),
        ({"model": "timm/pit_ti_224"}, 72, 72),  # patches of 16 px at a stride of 8
        ({"model": "timm/pit_ti_224"}, 70, 72),
    ],
)
def test_inputs_are_resized_only_if_patches_miss_an_edge(keys, image_size, expected_side):
    assert check_model_runs(read_backbone("b", keys, 2021), 2, image_size)["side"] == expected_side


def test_size_multiple_is_refused_where_it_has_no_effect():
    with pytest.raises(ParafoveaError, match="size_multiple: is supported only for timm"):
        read_backbone("resnet18", {"size_multiple": 32}, 2021)


def test_stored_networks_keep_their_input_size(study_directory):
    config = ONE_SYSTEM | {"name": "resized", "backbones": {"pvt": TINY_PVT}}
    with patch("parafovea.training.settings.get_size_multiple", return_value=None):
        study = run_study(config, study_directory, "evaluate")
    state = json.loads(study.paths.state_file.read_bytes())
    del state["settings"]["backbones"]["pvt"]["size_multiple"]  # as format 2 first stored it
    study.paths.state_file.write_text(json.dumps(state | {"format": 2}))
    assert parafovea.load(study.paths.root).network("pvt", "photo").resized_side == 63
    assert {key[0] for key in list_pending_jobs(config, study_directory)}.isdisjoint(
        {"check", "train", "evaluate"}
    )
    for run_count in (2, 3):  # from format 2, and then from the recorded defaults
        run_study(config | {"runs": run_count}, study_directory, "train")
        network = parafovea.load(study.paths.root).network("pvt", "photo", run_count - 1, 1)
        assert network.resized_side == 63
    assert ("train", "pvt", "photo", "0") in list_pending_jobs(
        config | {"name": "unresized"}, study_directory
    )


def test_mobileone_gets_the_float64_gradient(tmp_path, monkeypatch):
    images = create_image_set(tmp_path / "a.h5", generate_scene_pixels(8, 64))
    labels = np.arange(8) % 2
    spec = read_backbone("b", TINY_MOBILEONE, 2021)
    data = TrainingData(images, labels, images, labels, 2)
    trainer = Trainer(spec, data, 0, Runtime(CPU, torch.float32))
    monkeypatch.setattr(trainer.optimiser, "step", lambda: None)
    layer = trainer.model.stem.conv_scale.conv
    recorded = {}

    def record_pass(_, inputs, output):
        recorded["input"] = inputs[0].double()[..., ::2, ::2]
        output.register_hook(lambda gradient: recorded.update(gradient=gradient.double()))

    layer.register_forward_hook(record_pass)
    trainer.train_epoch(1)
    expected = torch.einsum("noyx,niyx->oi", recorded["gradient"], recorded["input"])
    assert (layer.weight.grad.flatten(1) - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_only_networks_with_suspect_gradients_refuse_new_runs(
    study_directory, monkeypatch, precision
):
    name = "parafovea.jobs.training.has_narrow_strided_convolution"
    config = ONE_SYSTEM | {"name": f"old-{precision}", "precision": precision}
    run_study(config, study_directory, "train")
    monkeypatch.setattr(name, lambda model: True)
    assert TrainingJob.stage not in {key[0] for key in list_pending_jobs(config, study_directory)}
    if precision == "bfloat16":
        assert ("train", "small", "photo", "1") in list_pending_jobs(
            config | {"runs": 2}, study_directory
        )
        return
    with pytest.raises(ParafoveaError, match="weight gradient of small now gives other results"):
        list_pending_jobs(config | {"runs": 2}, study_directory)
    for change in ({"name": "new-float32"}, {"runs": 2, "replace": True}):
        assert ("train", "small", "photo", "0") in list_pending_jobs(
            config | change, study_directory
        )
