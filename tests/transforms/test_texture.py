"""Compare the texture transform with the baseline implementation."""

import baseline
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from support.helpers import CPU, compute_psnr, generate_scenes

from parafovea.compute import winograd
from parafovea.compute.runtime import Runtime
from parafovea.transforms.codec import noise
from parafovea.transforms.codec.codecs import load_codec
from parafovea.transforms.codec.downloads import fetch_vgg16
from parafovea.transforms.codec.layers import upsample_convolve
from parafovea.transforms.pixels import IMAGENET_MEAN, IMAGENET_STD
from parafovea.transforms.pooling import HardPooling, SoftPooling, build_pooling_and_fovea
from parafovea.transforms.texture import Encoding
from parafovea.transforms.windows import Windows


def render_without_fovea(codec, image, noise_image, windows):
    features = codec.encoder(codec.prepare_input(image[None], windows.shape))
    pooling, _ = build_pooling_and_fovea(windows, CPU)
    return codec.decode(
        pooling.perturb_features(features, codec.encoder(noise_image[None])), windows.shape
    )[0]


def load_cpu_codec(name, dtype):
    return load_codec(name).move_to_runtime(Runtime(CPU, dtype))


@pytest.mark.parametrize(
    ("shape", "scale", "fixation"),
    [((128, 128), 0.4, (0.5, 0.5)), ((64, 96), 0.25, (0.0, 1.0)), ((64, 64), 0.7, (0.3, 0.6))],
)
def test_authors_codec_equals_baseline(tmp_path, shape, scale, fixation):
    encoder, decoder = baseline.write_random_codec(tmp_path)
    height, width = (2 * side for side in shape)
    image = generate_scenes(1, 256)[0, :, :height, :width]
    noise_image = baseline.sample_coloured_noise(image)
    masks = baseline.build_masks(height, width, scale, fixation)
    expected = baseline.render_image(encoder, decoder, image, noise_image, masks)
    assert (
        expected - baseline.render_image(encoder, decoder, image, noise_image, [])
    ).abs().max() > 0.02
    arguments = image, noise_image, Windows(shape, scale, fixation)
    assert (
        render_without_fovea(load_cpu_codec(tmp_path, torch.float32), *arguments) - expected
    ).abs().max() < 1e-4
    assert (
        compute_psnr(
            render_without_fovea(load_cpu_codec(tmp_path, torch.bfloat16), *arguments), expected
        )
        > 40
    )


def test_builtin_codec_equals_baseline(monkeypatch):
    encoder = baseline.build_vgg((2, 2, 3, 1))
    stored = load_file(fetch_vgg16())
    first, *convs = (layer for layer in encoder if isinstance(layer, torch.nn.Conv2d))
    mean, std = torch.tensor(IMAGENET_MEAN), torch.tensor(IMAGENET_STD)
    first.load_state_dict({"weight": torch.diag(1 / std)[..., None, None], "bias": -mean / std})
    for conv, layer in zip(convs, (0, 2, 5, 7, 10, 12, 14, 17), strict=True):
        conv.load_state_dict({k: stored[f"features.{layer}.{k}"] for k in ("weight", "bias")})
    codec = load_cpu_codec("builtin", torch.float32)
    image = generate_scenes(1, 128)[0]
    image[:, :40] = 0.7  # a flat sky, where float32 variances cancel
    large = F.interpolate(image[None], scale_factor=2, mode="bicubic")[0]
    noise_image = baseline.sample_coloured_noise(large)
    expected = baseline.render_image(
        encoder, codec.decoder, large, noise_image, baseline.build_masks(256, 256)
    )
    arguments = image, noise_image, Windows((128, 128))
    assert (render_without_fovea(codec, *arguments) - expected).abs().max() < 0.1 / 255
    monkeypatch.setattr(winograd, "_get_vector_width", lambda: None)
    assert (render_without_fovea(codec, *arguments) - expected).abs().max() < 1e-4
    assert (
        compute_psnr(
            render_without_fovea(load_cpu_codec("builtin", torch.bfloat16), *arguments), expected
        )
        > 40
    )


def test_soft_pooling_alpha_composites_and_equals_hard_pooling_for_binary_membership():
    windows = Windows((64, 80), 0.5, (0.3, -0.1))
    features, noise_values = torch.rand(2, 2, 4, 16, 20)
    strengths = torch.from_numpy(windows.strengths)
    members = windows.compute_hard_membership()
    hard = HardPooling(members, strengths, CPU)
    full = SoftPooling(members * 1.0, strengths, CPU)
    assert torch.allclose(
        full.perturb_features(features, noise_values),
        hard.perturb_features(features, noise_values),
        atol=1e-5,
    )

    values = torch.rand(len(strengths), 1)
    expected = np.zeros(16 * 20)
    for opacity, value in zip(
        windows.compute_soft_membership().toarray(), values.numpy(), strict=True
    ):
        expected += opacity * (value - expected)
    soft = SoftPooling(windows.compute_soft_membership(), strengths, CPU)
    assert soft.broadcast_to_cells(values)[:, 0].numpy() == pytest.approx(expected, abs=1e-6)


def test_soft_pooling_is_continuous_in_fixation():
    features, noise_values = torch.rand(2, 1, 8, 16, 16)

    def measure_max_step(soft):
        path = (Windows((64, 64), 0.4, (x, 0.4)) for x in np.arange(0.3, 0.305, 0.0001))
        frames = [
            build_pooling_and_fovea(windows, CPU, soft)[0].perturb_features(features, noise_values)
            for windows in path
        ]
        return torch.stack(frames).diff(dim=0).abs().max()

    assert measure_max_step(soft=True) < measure_max_step(soft=False) / 5


def test_the_sub_pixel_convolution_equals_upsampling_first():
    conv, maps = torch.nn.Conv2d(5, 4, 3, padding=1), torch.randn(2, 5, 7, 9)
    assert torch.allclose(
        upsample_convolve(conv, maps), conv(F.interpolate(maps, scale_factor=2)), atol=1e-5
    )


@pytest.mark.parametrize("image_type", ["colour", "gray", "flat"])
def test_noise_has_the_images_colour_statistics(photos, image_type):
    image = {
        "colour": photos[0],
        "gray": photos[0, :1].expand(3, -1, -1),
        "flat": torch.ones(3, 64, 64),
    }[image_type]
    noise_values = noise.sample_noise_like(image, np.random.default_rng(0)).flatten(1)
    assert noise_values.mean(1) == pytest.approx(image.flatten(1).mean(1), abs=1e-5)
    assert np.cov(noise_values) == pytest.approx(np.cov(image.flatten(1)), abs=1e-6)


def test_the_noise_bank_gives_images_no_common_pattern():
    """Nearly equal images would show one most clearly, even if it were shifted."""
    images = generate_scenes(1, 128).repeat(9, 1, 1, 1)
    images[:, 0, 0, 0] = torch.arange(9) / 255
    textures = (
        Encoding(load_cpu_codec("builtin", torch.float32), images, (128, 128))
        .render_texture(0.4, 0)
        .mean(1)
    )
    residuals = textures[:2] - torch.stack([textures[2:5].mean(0), textures[5:].mean(0)])
    first, second = torch.fft.rfft2((residuals - residuals.mean()) / residuals.std())
    assert torch.fft.irfft2(first * second.conj()).max() / 128**2 < 0.2
