"""parafovea.RandomFoveation, against torchvision's own transforms and Foveation."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from support.helpers import generate_scene_pixels, write_image_directory
from torch.utils._pytree import tree_flatten
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

from parafovea import Foveation, RandomFoveation, build_transform
from parafovea.errors import ParafoveaError


@pytest.fixture(scope="module")
def augment():
    return RandomFoveation(size=64, precision="float32")


@pytest.mark.parametrize("label", [torch.tensor([0.0, 1.0]), (3, 1), 0])
def test_foveation_rejects_a_label_as_fixation(photos, label):
    with pytest.raises(ParafoveaError, match="RandomFoveation"):
        v2.Compose([Foveation(size=64)])(photos[0], label)


def test_output_equals_foveation_with_the_sampled_parameters(augment, photos):
    torch.manual_seed(5)
    params = augment.make_params([])
    foveate = Foveation(params.pop("scale"), 64, precision="float32")
    torch.manual_seed(5)
    first = augment(photos[:2])
    assert torch.equal(first, foveate(photos[:2], **params))
    assert not torch.equal(augment(photos[:2]), first)


def test_parameters_are_uniform_and_independent(augment):
    draws = [augment.make_params([]) for _ in range(1000)]
    fractions = np.array([[*draw["fixation"], (draw["scale"] - 0.25) / 0.45] for draw in draws])
    assert stats.kstest(fractions, "uniform").pvalue.min() > 0.01
    assert np.abs(np.corrcoef(fractions.T) - np.eye(3)).max() < 0.1
    assert len({draw["seed"] for draw in draws}) == 1000


def test_constant_parameters_leave_only_the_noise_random(photos):
    augment = RandomFoveation(0.5, (0, 1), 64)
    first, second = (augment(photos[0]) for _ in range(2))
    assert torch.equal(first[:, -1, 0], second[:, -1, 0])
    assert not torch.equal(first[:, 0, -1], second[:, 0, -1])


def test_other_transforms_take_their_settings(photos):
    augment = RandomFoveation(fixation=(0.2, 0.3), size=64, transform="log_polar", samples=200)
    expected = build_transform("log_polar", size=64, samples=200)(photos, fixation=(0.2, 0.3))
    assert torch.equal(augment(photos), expected)


def describe_leaf(leaf):
    if isinstance(leaf, Image.Image):
        return leaf.mode, leaf.size
    return (type(leaf), leaf.dtype, leaf.shape) if isinstance(leaf, torch.Tensor) else leaf


@pytest.mark.parametrize(
    "image",
    [
        torch.zeros(3, 80, 80, dtype=torch.uint8),
        torch.zeros(2, 1, 80, 80, dtype=torch.float64),
        tv_tensors.Image(torch.zeros(3, 80, 80, dtype=torch.uint8)),
        tv_tensors.Video(torch.zeros(1, 2, 3, 80, 80)),
        Image.new("RGB", (80, 80)),
        Image.new("L", (80, 80)),
    ],
)
def test_types_and_structure_match_torchvision_resize(augment, image):
    label = torch.tensor([0.0, 1.0])
    for inputs in ((image, label), ({"image": image, "target": [label, 3, "cat"]},)):
        leaves, structure = tree_flatten(v2.Compose([augment])(*inputs))
        expected_leaves, expected_structure = tree_flatten(v2.Resize(64)(*inputs))
        assert structure == expected_structure and leaves[1] is label
        assert list(map(describe_leaf, leaves)) == list(map(describe_leaf, expected_leaves))


def test_uint8_pil_and_float_inputs_give_the_same_pixels(augment):
    image = Image.fromarray(generate_scene_pixels(1, 64)[0])
    pixels = v2.functional.pil_to_tensor(image)
    outputs = []
    for inputs in (image, pixels, pixels / 255):
        torch.manual_seed(1)
        outputs.append(augment(inputs))
    assert (outputs[1] - 255 * outputs[2]).abs().max() <= 0.501
    assert (v2.functional.pil_to_tensor(outputs[0]).int() - outputs[1]).abs().max() <= 1


@pytest.mark.parametrize(
    ("size", "canvas_size", "box"),
    [
        (64, (64, 96), [40, 10, 60, 30]),
        ((64, 64), (64, 64), [24, 10, 44, 30]),
        (None, (128, 192), [80, 20, 120, 60]),
    ],
)
def test_annotations_stay_aligned_with_the_image(size, canvas_size, box):
    mask = torch.zeros(128, 192, dtype=torch.uint8)
    mask[20:60, 80:120] = 7
    sample = RandomFoveation(size=size, transform="source")(
        tv_tensors.Image((mask > 0).float()),
        tv_tensors.Mask(mask),
        tv_tensors.BoundingBoxes([[80, 20, 120, 60]], format="XYXY", canvas_size=(128, 192)),
        tv_tensors.KeyPoints([[80, 20]], canvas_size=(128, 192)),
    )
    image, mask, boxes, keypoints = sample
    assert torch.equal(mask, 7 * (image[0] > 0.5))
    assert boxes.tolist() == [box] and keypoints.tolist() == [box[:2]]
    assert tuple(boxes.canvas_size) == tuple(keypoints.canvas_size) == canvas_size


def test_workers_are_seeded_by_the_data_loader(augment, tmp_path):
    pipeline = v2.Compose([v2.ToImage(), pickle.loads(pickle.dumps(augment))])
    dataset = datasets.ImageFolder(write_image_directory(tmp_path, {"a": 1}), pipeline)
    loader = torch.utils.data.DataLoader(
        dataset, 2, sampler=[0, 0], num_workers=1, multiprocessing_context="fork"
    )
    torch.manual_seed(2)
    images, _ = next(iter(loader))
    torch.manual_seed(2)
    worker_seed = torch.empty((), dtype=torch.int64).random_().item()
    torch.manual_seed(worker_seed)
    assert (images[0].int() - dataset[0][0]).abs().max() <= 1
    assert not torch.equal(images[0], images[1])


@pytest.mark.parametrize(
    "option",
    [
        {"scale": (0.7, 0.25)},
        {"scale": (0, 0.5)},
        {"scale": (0.2, 0.3, 0.4)},
        {"scale": 3},
        {"scale": 0.4, "transform": "log_polar"},
        {"fixation": "centre"},
        {"fixation": (112, 112)},
        {"size": 32},
    ],
)
def test_rejects_invalid_options(option):
    with pytest.raises(ParafoveaError, match=next(iter(option))):
        RandomFoveation(**option)
