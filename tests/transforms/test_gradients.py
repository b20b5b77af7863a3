"""Gradients through Foveation, against finite differences."""

from dataclasses import replace

import pytest
import torch
from support.helpers import generate_scenes

from parafovea import Foveation
from parafovea.transforms.codec.codecs import BuiltinCodec
from parafovea.transforms.codec.encoder import Encoder
from parafovea.transforms.codec.noise import _compute_matrix_sqrt


def assert_gradient_matches_finite_differences(foveate, size):
    image = 0.1 + 0.8 * generate_scenes(1, size)
    weights = torch.randn(3, size, size).double()
    delta = torch.zeros_like(image, requires_grad=True)
    rendered = foveate(image + delta, fixation=(0.3, 0.6))
    assert torch.allclose(rendered, foveate(image, fixation=(0.3, 0.6)), atol=1e-5)
    (rendered * weights).sum().backward()
    # Half along the gradient, for a strong signal; half random, to detect missing terms.
    direction = torch.randn_like(image)
    step = 0.002 * (delta.grad / delta.grad.norm() + direction / direction.norm())
    upper, lower = (foveate(image + sign * step, fixation=(0.3, 0.6)) for sign in (1, -1))
    expected = ((upper - lower) * weights).sum() / 2
    assert float((delta.grad * step).sum()) == pytest.approx(float(expected), rel=0.02)


@pytest.mark.parametrize("uses_authors_codec", [False, True])
def test_gradient_equals_finite_differences(authors_codec_directory, uses_authors_codec):
    codec = authors_codec_directory if uses_authors_codec else "builtin"
    assert_gradient_matches_finite_differences(
        Foveation(0.4, 64, codec, same_noise=True, precision="float32"), 64
    )


def test_gradient_propagates_through_octaves_and_tiles(monkeypatch):
    monkeypatch.setattr(BuiltinCodec, "native_side", 32)
    foveate = Foveation(0.4, 64, same_noise=True, precision="float32")
    foveate(generate_scenes(1, 64))  # caches the noise bank
    monkeypatch.setattr(Encoder, "tiling", replace(Encoder.tiling, side=8))
    assert_gradient_matches_finite_differences(foveate, 64)


def test_matrix_sqrt_passes_gradcheck():
    mixing = torch.randn(3, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda m: _compute_matrix_sqrt(m @ m.T + torch.eye(3)), mixing)


@pytest.mark.parametrize("uses_authors_codec", [False, True])
def test_gray_and_flat_images_have_finite_gradients_even_after_inference(
    authors_codec_directory, uses_authors_codec
):
    foveate = Foveation(0.33, None, authors_codec_directory if uses_authors_codec else "builtin")
    images = torch.stack(
        [generate_scenes(1, 66)[0, :1], torch.full((1, 66, 66), 0.5)]
    ).requires_grad_()
    with torch.inference_mode():
        foveate(images[0])
    foveate(images).square().sum().backward()
    assert images.grad.isfinite().all()
    assert images.grad.flatten(1).any(1).all()


def test_no_graph_is_built_unless_the_input_requires_grad(photos):
    foveate = Foveation(size=64)
    assert foveate(photos[0]).grad_fn is None
    with torch.no_grad():
        assert foveate(photos[0].clone().requires_grad_()).grad_fn is None
