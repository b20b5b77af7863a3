import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from support.helpers import (
    compute_psnr,
    generate_scene_pixels,
    generate_scenes,
    write_image_directory,
)
from torchvision import datasets, transforms

from parafovea import Foveation
from parafovea.errors import ParafoveaError
from parafovea.transforms.codec.files import BUILTIN_DECODER
from parafovea.transforms.pixels import quantise_images, to_uint8_pixels
from parafovea.transforms.ssim import compute_ssim_map
from parafovea.transforms.windows import Windows


@pytest.fixture(scope="module")
def foveate():
    return Foveation(size=64, precision="float32")


def test_reference_approximates_source_and_texture_distortion_grows_with_eccentricity():
    images = generate_scenes(4, 128)
    reference, texture = (Foveation(scale, 128)(images) for scale in (0, 0.4))
    assert compute_psnr(reference, images) > 24.5
    weights = torch.from_numpy(Windows((128, 128)).compute_ring_weights())
    assert torch.equal(texture[..., weights[0] == 1], reference[..., weights[0] == 1])
    inner = weights[:, 5:-5, 5:-5]
    by_ring = (compute_ssim_map(reference, texture).mean(0) * inner).sum((1, 2)) / inner.sum((1, 2))
    assert by_ring[0] > by_ring[1] > by_ring[3] > by_ring[4]
    assert BUILTIN_DECODER.stat().st_size < 10e6


def test_an_image_does_not_depend_on_its_batch(foveate, photos):
    batched = foveate(photos)
    assert torch.allclose(foveate(photos[3]), batched[3], atol=1e-4)
    assert torch.allclose(foveate(photos.flip(0)).flip(0), batched, atol=1e-4)


def test_noise_depends_on_seed_and_preserves_global_rng(foveate, photos):
    state = torch.get_rng_state()
    first = foveate(photos[0], seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(foveate(photos[0], fixation=[0.5, 0.5], seed=1), first)
    assert compute_psnr(foveate(photos[0], seed=2), first) < 30


@pytest.mark.parametrize("fixation", [(0, 0), (1, 1), (1, 0.5), (0.2, 0.9)])
def test_the_fixation_is_x_then_y_at_any_shape(fixation):
    image = generate_scenes(1, 128)[0, :, :67, :101]
    reference, texture = (Foveation(scale, None)(image, fixation=fixation) for scale in (0, 0.4))
    assert texture.shape == image.shape
    y, x = min(66, int(67 * fixation[1])), min(100, int(101 * fixation[0]))
    assert torch.equal(texture[:, y, x], reference[:, y, x])
    assert not torch.equal(texture[:, 33, 50], reference[:, 33, 50])


def test_size_is_the_short_side(foveate):
    assert foveate(torch.rand(2, 3, 300, 200)).shape == (2, 3, 96, 64)
    assert foveate(torch.rand(0, 3, 64, 64)).shape == (0, 3, 64, 64)


def test_exact_size_is_centre_cropped(photos):
    foveate = Foveation(size=(64, 64))
    assert torch.equal(foveate(F.pad(photos[0], (20, 20))), foveate(photos[0]))
    assert Foveation(size=[64, 100])(photos[0]).shape == (3, 64, 100)


def test_pixels_per_degree_give_the_field_of_view(photos):
    by_ppd, by_degrees = Foveation(size=64, ppd=4), Foveation(size=64, field_of_view=16)
    assert torch.equal(by_ppd(photos[0]), by_degrees(photos[0]))


def test_each_image_may_have_its_own_fixation(foveate, photos):
    points = [(0.2, 0.9), (0.5, 0.5), (-0.25, 1.5)]
    expected = torch.stack(
        [foveate(image, fixation=point) for image, point in zip(photos[:3], points, strict=True)]
    )
    for fixations in (torch.tensor(points), np.array(points), points):
        assert torch.allclose(foveate(photos[:3], fixation=fixations), expected, atol=1e-4)


def test_a_fixation_off_the_image_leaves_no_fovea(foveate, photos):
    reference = Foveation(0, 64, precision="float32")(photos[0])
    near, far = (foveate(photos[0], fixation=(x, 0.5)) - reference for x in (-0.1, -1))
    assert 0 < near[..., :8].abs().mean() < far[..., :8].abs().mean()


def test_flat_colours_are_preserved_within_one_level(authors_codec_directory):
    colours = torch.tensor(
        [[0, 0, 0], [128, 128, 128], [255, 255, 255], [255, 255, 0], [9, 0, 200]]
    )
    flat = colours.view(-1, 3, 1, 1).expand(-1, -1, 64, 64) / 255
    assert torch.equal(to_uint8_pixels(Foveation(0, 64)(flat)), to_uint8_pixels(flat))
    assert (quantise_images(Foveation(0.4, 64)(flat)) - flat).abs().max() < 1.01 / 255
    assert Foveation(size=64, codec=authors_codec_directory)(flat[:2]).isfinite().all()


def test_an_occluder_keeps_its_gray(photos):
    occluded = photos.clone()
    occluded[..., 12:52, 12:52] = 128 / 255
    inside = to_uint8_pixels(Foveation(0, 64)(occluded))[:, 20:44, 20:44]
    assert inside.unique().tolist() == [128]


@pytest.mark.parametrize("same_noise", [True, False])
def test_output_is_continuous_only_with_same_noise(same_noise):
    foveate = Foveation(size=128, same_noise=same_noise)
    image = generate_scenes(1, 128) * 0.99
    first = foveate(image)
    for changed in (foveate(image + 1 / 255), foveate(image, fixation=(0.5001, 0.5))):
        assert (255 * (changed - first).square().mean().sqrt() < 2) == same_noise
    assert compute_psnr(foveate(image, seed=1), first) < 35


def test_pil_input_returns_pil_image(foveate):
    image = Image.fromarray(generate_scene_pixels(1, 64)[0])
    for mode in ("RGB", "RGBA", "L", "P"):
        expected = foveate(transforms.ToTensor()(image.convert(mode).convert("RGB"))[None])
        result = foveate(image.convert(mode))
        assert np.abs(np.array(result, int) - to_uint8_pixels(expected)[0].numpy()).max() <= 1


def test_gray_stays_gray(foveate, photos):
    gray = photos[:2].mean(1, keepdim=True)
    result = foveate(gray)
    assert torch.equal(result, foveate(gray.expand(-1, 3, -1, -1)))
    assert result.std(1).max() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.rand(64, 64, 3),), "shape"),
        ((torch.rand(64, 64),), "shape"),
        ((255 * torch.rand(3, 64, 64),), r"\[0, 1\]"),
        ((torch.randn(3, 64, 64),), r"\[0, 1\]"),
        ((torch.full((3, 64, 64), torch.nan),), r"\[0, 1\]"),
        ((torch.zeros(3, 64, 64, dtype=torch.uint8),), "divide by 255"),
        ((torch.rand(3, 64, 64).numpy(),), "ToTensor"),
        ((torch.rand(3, 64, 64), (32, 32)), "fixation"),
        ((torch.rand(3, 64, 64), 0.5), "fixation"),
        ((torch.rand(3, 64, 64), (0.5, torch.nan)), "fixation"),
        ((torch.rand(3, 3, 64, 64), torch.rand(2, 3)), r"\(3, 2\)"),
        ((torch.rand(3, 64, 64), torch.rand(2, requires_grad=True)), "detach"),
        ((Image.new("I;16", (64, 64)),), "8 bits"),
        ((Image.new("RGBA", (64, 64)),), "opaque"),
        ((torch.rand(3, 4, 40000),), "at most"),
    ],
)
def test_rejects_invalid_input(foveate, arguments, message):
    fixation = arguments[1] if len(arguments) > 1 else (0.5, 0.5)
    with pytest.raises(ParafoveaError, match=message):
        foveate(arguments[0], fixation=fixation)


@pytest.mark.parametrize(
    "option",
    [
        {"scale": -1},
        {"size": 32},
        {"size": (64, 64, 3)},
        {"precision": "half"},
        {"codec": "dezza"},
        {"ppd": 0},
        {"ppd": 40, "field_of_view": 26},
    ],
)
def test_rejects_invalid_options(option):
    with pytest.raises(ParafoveaError, match=next(iter(option))):
        Foveation(**option)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_runs_as_torchvision_transform_in_workers(foveate, tmp_path, start_method):
    pipeline = transforms.Compose([transforms.ToTensor(), pickle.loads(pickle.dumps(foveate))])
    dataset = datasets.ImageFolder(write_image_directory(tmp_path, {"a": 1, "b": 1}), pipeline)
    expected = torch.stack([image for image, _ in dataset])
    loader = torch.utils.data.DataLoader(
        dataset, 2, num_workers=1, multiprocessing_context=start_method
    )
    assert torch.allclose(next(iter(loader))[0], expected, atol=1e-4)
