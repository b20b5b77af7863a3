"""Code paths of large outputs, tested at small sizes by lowering their thresholds."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from support.helpers import CPU, compute_psnr, generate_scenes

from parafovea import Foveation
from parafovea.transforms import pooling
from parafovea.transforms.blur import apply_foveated_blur, apply_uniform_blur
from parafovea.transforms.codec import codecs
from parafovea.transforms.codec.codecs import BuiltinCodec, load_codec
from parafovea.transforms.codec.tiles import run_tiled
from parafovea.transforms.octaves import get_coarser_shape
from parafovea.transforms.pixels import resize_images
from parafovea.transforms.texture import Encoding
from parafovea.transforms.windows import Windows


@pytest.mark.parametrize(
    ("uses_authors_codec", "network_name", "shape"),
    [
        (False, "encoder", (1, 3, 104, 152)),
        (True, "encoder", (1, 3, 104, 152)),
        (True, "decoder", (1, 512, 13, 19)),
        (False, "decoder", (1, 512, 13, 71)),
        (False, "decoder", (1, 512, 70, 9)),
    ],
)
def test_tiled_output_equals_untiled_output(
    authors_codec_directory, uses_authors_codec, network_name, shape
):
    network = getattr(
        load_codec(authors_codec_directory if uses_authors_codec else "builtin"), network_name
    )
    network.tiling = replace(network.tiling, side=8 if network.tiling.margin < 8 else 20)
    inputs = torch.rand(shape)
    expected = network(inputs)
    assert (run_tiled(network, inputs) - expected).abs().max() < 1e-5 * expected.abs().max()


def test_chunked_in_place_pooling_equals_unchunked_pooling(monkeypatch):
    layout, _ = pooling.build_pooling_and_fovea(Windows((64, 64)), CPU)
    features, noise = torch.rand(2, 2, 10, 16, 16)
    expected = layout.perturb_features(features, noise)
    monkeypatch.setattr(pooling, "MAX_CHUNK_ELEMENTS", 3 * 2 * 16 * 16)
    assert torch.equal(layout.perturb_features(features, noise, out=noise), expected)


def test_float16_features_change_output_by_under_half_a_level(monkeypatch, photos):
    codec = load_codec("builtin")
    expected = Encoding(codec, photos[:1], (64, 64)).render_texture(0.4, 0)
    monkeypatch.setattr(codecs, "FLOAT16_THRESHOLD_PIXELS", 64)
    encoding = Encoding(codec, photos[:1], (64, 64))
    assert encoding.features.element_size() == 2
    assert (encoding.render_texture(0.4, 0) - expected).abs().max() < 0.5 / 255


@pytest.mark.parametrize("sigma", [0.6, 5, 90])
def test_blur_of_wide_images_matches_scipy(sigma):
    images = torch.rand(2, 3, 70, 601)
    radius = math.ceil(2 * sigma)
    expected = gaussian_filter(images.double(), sigma, mode="nearest", radius=radius, axes=(2, 3))
    assert np.allclose(apply_uniform_blur(images, sigma), expected, atol=1e-5)


def test_foveated_blur_off_the_image_is_the_sum_over_rings(photos):
    sigmas = np.linspace(0.5, 4, 12).tolist()
    fixation = (1.4, 0.2)
    weights = torch.from_numpy(Windows((64, 64), 0.4, fixation).compute_ring_weights())
    expected = sum(
        weight * apply_uniform_blur(photos, sigma)
        for weight, sigma in zip(weights, [0, *sigmas], strict=False)
    )
    assert np.allclose(apply_foveated_blur(photos, sigmas, 0.4, fixation), expected, atol=1e-6)


def test_octaves_end_at_the_native_size():
    assert get_coarser_shape((288, 288), 256) is None
    assert get_coarser_shape((512, 768), 256) == (256, 384)
    assert get_coarser_shape(get_coarser_shape((1080, 1920), 256), 256) == (256, 455)


@pytest.mark.parametrize("same_noise", [False, True])
def test_large_texture_downsamples_to_the_small_one_and_has_more_detail(monkeypatch, same_noise):
    monkeypatch.setattr(BuiltinCodec, "native_side", 64)
    image = generate_scenes(1, 128)
    small, large = (Foveation(1, size, same_noise=same_noise)(image) for size in (64, 128))
    other_seed = Foveation(1, 64, same_noise=same_noise)(image, seed=1)
    assert compute_psnr(resize_images(large, (64, 64)), small) > 10 + compute_psnr(
        other_seed, small
    )

    def measure_top_octave_sd(images):
        return (images - resize_images(resize_images(images, (64, 64)), (128, 128))).std()

    assert measure_top_octave_sd(large) > 1.5 * measure_top_octave_sd(
        resize_images(small, (128, 128))
    )


def test_large_texture_at_a_small_scale_is_close_to_reference(monkeypatch):
    """The codec's error at the coarser octave must not appear as texture distortion."""
    image = generate_scenes(1, 128)
    reference, single_octave = (Foveation(scale, 128)(image) for scale in (0, 0.05))
    monkeypatch.setattr(BuiltinCodec, "native_side", 64)
    assert compute_psnr(Foveation(0.05, 128)(image), reference) > min(
        35, compute_psnr(single_octave, reference) - 3
    )
