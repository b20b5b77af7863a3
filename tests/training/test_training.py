import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from support.helpers import CPU, create_image_set, generate_scene_pixels
from torchvision import models
from torchvision.transforms.functional import normalize

from parafovea.analysis.results import read_arrays
from parafovea.compute.fast_layers import convolve_space_to_depth, substitute_fast_layers
from parafovea.compute.runtime import Runtime
from parafovea.errors import ParafoveaError
from parafovea.experiments.networks import Classifier
from parafovea.models import backbones
from parafovea.models.normalisation import InputNormaliser
from parafovea.models.small import build_small_network
from parafovea.study.settings import resolve_settings
from parafovea.training.augmentation import crop_and_mirror, draw_crops
from parafovea.training.loop import train_network
from parafovea.training.optimiser import FusedSGD, compute_learning_rate
from parafovea.training.trainer import Trainer, TrainingData
from parafovea.transforms.pixels import IMAGENET_MEAN, IMAGENET_STD, to_float_images

FLOAT32 = Runtime(CPU, torch.float32)


def resolve_backbone(name="small", **changes):
    return resolve_settings({"backbones": {name: changes}}).backbones[name]


@pytest.fixture
def data(tmp_path):
    images = create_image_set(tmp_path / "a.h5", generate_scene_pixels(21, 64))
    labels = np.arange(21) % 5
    return TrainingData(images, labels, images, labels, 5, crop=True)


def are_states_equal(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def test_runs_are_paired_across_systems_and_mutually_independent(evaluated_study):
    def load_checkpoint(system, run, epoch):
        return load_file(evaluated_study.paths.get_checkpoint_file("small", system, run, epoch))

    for system in list(evaluated_study.settings.systems)[1:]:
        assert all(
            are_states_equal(load_checkpoint(system, run, 0), load_checkpoint("reference", run, 0))
            for run in (0, 1)
        )
        assert not are_states_equal(
            load_checkpoint(system, 0, 6), load_checkpoint("reference", 0, 6)
        )
    assert not any(
        are_states_equal(load_checkpoint("reference", 1, 0), load_checkpoint("reference", 0, e))
        for e in (0, 1, 6)
    )


def test_augmentation_changes_neither_batch_order_nor_dropout(data):
    def record_training(data):
        trainer = Trainer(resolve_backbone(batch_size=8), data, 3, FLOAT32)
        steps = []
        train_step = trainer._train_step

        def record_step(pixels, labels, crops):
            steps.append((labels.tolist(), torch.get_rng_state().tolist()))
            return train_step(pixels, labels, crops)

        trainer._train_step = record_step
        trainer.train_epoch(1)
        trainer.train_epoch(2)
        return steps

    unaugmented_steps = record_training(
        TrainingData(data.train, data.train_labels, data.val, data.val_labels, 5)
    )
    assert record_training(data) == unaugmented_steps
    assert unaugmented_steps[0][0] != unaugmented_steps[3][0]


def test_views_are_drawn_uniformly():
    data = TrainingData(range(9 * 4), np.zeros(4), None, None, 1)
    views, counts = np.unique(
        data.draw_views(np.full(9000, 2), np.random.default_rng(0)), return_counts=True
    )
    assert views.tolist() == [2, *range(4 + 2 * 8, 4 + 3 * 8)]
    assert counts == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize("changes", [{}, {"nesterov": False}, {"momentum": 0}])
def test_sgd_matches_torch(changes):
    backbone_config = resolve_backbone(**changes)
    reference_model = build_small_network(5, 64, dropout=0)
    fast_model = FLOAT32.move_module(copy.deepcopy(reference_model))
    fused_optimiser = FusedSGD(fast_model, backbone_config)
    reference_optimiser = torch.optim.SGD(
        reference_model.parameters(),
        0.01,
        backbone_config.momentum,
        0,
        backbone_config.weight_decay,
        backbone_config.nesterov,
    )
    fused_optimiser.learning_rate.fill_(0.01)
    for images in torch.rand(3, 4, 3, 64, 64):
        for model, optimiser in (
            (fast_model, fused_optimiser),
            (reference_model, reference_optimiser),
        ):
            F.cross_entropy(model(images), torch.arange(4)).backward()
            optimiser.step()
        reference_optimiser.zero_grad()
    torch.testing.assert_close(
        fast_model.state_dict(),
        reference_model.state_dict(),
        atol=1e-4,
        rtol=1e-3,
        check_stride=False,
    )


def test_schedules_match_torch():
    def iter_rates(create_scheduler, step_count):
        optimiser = torch.optim.SGD([torch.zeros(1)], 0.01)
        schedule = create_scheduler(optimiser)
        for _ in range(step_count):
            yield optimiser.param_groups[0]["lr"]
            optimiser.step()
            schedule.step()

    schedulers = torch.optim.lr_scheduler
    cycle = iter_rates(lambda o: schedulers.OneCycleLR(o, 0.02, 60, cycle_momentum=False), 60)
    assert [
        compute_learning_rate(resolve_backbone(), step, 4) for step in range(60)
    ] == pytest.approx(list(cycle))
    expected = list(iter_rates(lambda o: schedulers.MultiStepLR(o, [30, 60], 0.5), 120))
    alexnet_config = resolve_backbone("alexnet")
    actual = [compute_learning_rate(alexnet_config, 7 * epoch + 6, 7) for epoch in range(120)]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("name", ["alexnet", "resnet18"])
def test_fast_layers_match_torchvision(name):
    reference_model = models.get_model(name, num_classes=4)
    images = torch.randn(2, 3, 256, 256)
    reference_model(images)  # updates BatchNorm's statistics
    fast_model = FLOAT32.move_module(substitute_fast_layers(copy.deepcopy(reference_model.eval())))
    assert list(fast_model.state_dict()) == list(reference_model.state_dict())
    for model in (reference_model, fast_model):
        model(images).square().sum().backward()
    actual, expected = (next(model.parameters()).grad for model in (fast_model, reference_model))
    assert (actual - expected).norm() < 0.01 * expected.norm()
    folded = Classifier(copy.deepcopy(reference_model), FLOAT32, 4, range(4)).model
    assert torch.allclose(folded(images), reference_model(images), atol=1e-4)


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(11, 4, 2), (7, 2, 3), (3, 2, 1), (4, 4, 0), (5, 2, 0)]
)
def test_space_to_depth_matches_strided_convolution(size, stride, padding):
    conv = torch.nn.Conv2d(3, 8, size, stride, padding)
    for side in range(64, 68):
        images = torch.randn(2, 3, side, 70)
        assert torch.allclose(convolve_space_to_depth(conv, images), conv(images), atol=1e-5)


def test_normalisation_matches_torchvision():
    pixels = torch.from_numpy(generate_scene_pixels(30, 64))
    expected = normalize(to_float_images(pixels), IMAGENET_MEAN, IMAGENET_STD)
    assert torch.allclose(InputNormaliser(64, FLOAT32)(pixels), expected, atol=1e-5)


def test_crops_match_pillow():
    pixels = generate_scene_pixels(6, 64)
    crops = draw_crops(2000, np.random.default_rng(0))
    assert [
        (crops[:, 2] ** 2).min(),
        (crops[:, 2] ** 2).max(),
        crops[:, 3].mean(),
    ] == pytest.approx([0.7, 1, 0], abs=0.04)
    results = crop_and_mirror(torch.from_numpy(pixels), torch.from_numpy(crops[:6]))
    for image, (left, top, side, direction), result in zip(pixels, crops, results, strict=False):
        box = tuple(64 * float(edge) for edge in (left, top, left + side, top + side))
        expected = np.array(Image.fromarray(image).resize((64, 64), Image.Resampling.BILINEAR, box))
        assert np.abs(result.numpy() - expected[:, :: int(direction)]).max() < 1.1


def run_training(data, output_directory, cache_key="same", interrupted_epoch=None, **changes):
    trainer = Trainer(
        resolve_backbone(epochs=4, batch_size=10, **changes), data, 0, Runtime.from_options("cpu")
    )
    epochs = []
    train_epoch = trainer.train_epoch

    def record_epoch(epoch):
        if epoch == interrupted_epoch:
            raise KeyboardInterrupt
        epochs.append(epoch)
        return train_epoch(epoch)

    trainer.train_epoch = record_epoch
    train_network(trainer, output_directory, [0, 2, 4], {"recipe": cache_key})
    return epochs


@pytest.mark.parametrize(
    ("cache_key", "expected_epochs"), [("same", [3, 4]), ("other", [1, 2, 3, 4])]
)
def test_training_resumes_exactly_only_with_same_cache_key(
    data, tmp_path, cache_key, expected_epochs
):
    run_training(data, tmp_path / "complete")
    with pytest.raises(KeyboardInterrupt):
        run_training(data, tmp_path / "resumed", cache_key, interrupted_epoch=3)
    assert [path.name for path in (tmp_path / "resumed").iterdir()] == ["unfinished"]
    assert run_training(data, tmp_path / "resumed") == expected_epochs
    for epoch in (0, 2, 4):
        assert are_states_equal(
            *(
                load_file(tmp_path / f"{run}/epoch-{epoch}.safetensors")
                for run in ("complete", "resumed")
            )
        )
    complete_history, resumed_history = (
        read_arrays(tmp_path / run / "history.h5", "val_loss", "filters")
        for run in ("complete", "resumed")
    )
    assert all(map(np.array_equal, complete_history, resumed_history, strict=True))
    assert complete_history[0][0] == pytest.approx(math.log(5), abs=0.1)


def test_nan_loss_error_names_run(data, tmp_path):
    with pytest.raises(ParafoveaError, match="small/reference/run-3 became NaN"):
        run_training(data, tmp_path / "small/reference/run-3", lr=1e30)
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize(
    "name", ["mobilenet_v3_small", "squeezenet1_1", "googlenet", "shufflenet_v2_x0_5", "vit_b_32"]
)
def test_other_torchvision_models_train_and_classify(data, name):
    backbone_config = resolve_backbone(name, batch_size=32, lr=1e-3)
    runtime = Runtime.from_options("cpu")
    trainer = Trainer(backbone_config, data, 0, runtime)
    assert math.isfinite(trainer.train_epoch(1))
    reference_model = backbones.build_model(backbone_config, 5, 64).eval()
    reference_model.load_state_dict(trainer.model.state_dict())
    images = trainer.normalise(data.val[np.arange(4)])
    expected = reference_model(images.float())
    predictions = Classifier(reference_model, runtime, 5, range(5))(images)
    assert torch.allclose(expected[range(4), predictions], expected.amax(1), atol=0.05)
