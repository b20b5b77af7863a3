"""The shipped decoder must add no grid artifact to texture, and the loss must detect one."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from parafovea import Foveation
from parafovea.transforms.codec.training.spectra import LocalSpectra

SIZE = 128


def generate_foliage(image_count):
    """Return stationary green noise with the power spectrum of a natural scene."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIZE)] * 2))
    white = np.random.default_rng(0).standard_normal((image_count, 1, SIZE, SIZE))
    noise = np.fft.ifft2(np.fft.fft2(white) / (frequency + 0.05)).real
    images = (1 + 0.4 * noise / noise.std()) * np.array([0.35, 0.45, 0.25])[:, None, None]
    return torch.from_numpy(images.clip(0, 1)).float()


@pytest.fixture(scope="module")
def high_pass_images():
    """The high-pass components of Reference and of texture, each (N, H, W)."""
    rendered = (Foveation(scale, SIZE)(generate_foliage(12)).mean(1).numpy() for scale in (0, 0.4))
    return [images - ndimage.gaussian_filter(images, (0, 1.5, 1.5)) for images in rendered]


def test_contrast_is_uniform_within_a_feature_cell(high_pass_images):
    """Otherwise a strided network learns the grid, and fails on a shift of one pixel."""
    for high_pass in high_pass_images:
        by_offset = high_pass.reshape(-1, SIZE // 4, 4, SIZE // 4, 4)
        contrast = by_offset.std((0, 1, 3))
        assert contrast.max() / contrast.min() < 1.2
        assert np.abs(by_offset.mean((0, 1, 3))).max() < 0.1 * contrast.mean()


def test_texture_has_no_spectral_peak_that_reference_lacks(high_pass_images):
    taper = np.outer(*[np.hanning(SIZE)] * 2)
    powers = (
        (np.abs(np.fft.fft2(high_pass * taper)) ** 2).mean(0) for high_pass in high_pass_images
    )
    reference, texture = (ndimage.uniform_filter(power, 7, mode="wrap") for power in powers)
    assert (texture / reference).max() < 2.5


def test_grid_locking_distinguishes_a_grid_pattern_from_noise():
    noise = 0.1 * torch.randn(4, 1, SIZE, SIZE).expand(-1, 3, -1, -1)
    on_grid = noise * (torch.arange(SIZE) % 4 == 0)
    noise_locking, grid_locking = (
        LocalSpectra(0.5 + x, 0.5 + x).measure_grid_locking() for x in (noise, on_grid)
    )
    assert noise_locking.abs().max() < 0.01
    # Columns four pixels apart make two of the nine harmonics fully coherent.
    assert grid_locking.numpy() == pytest.approx(2 / 9, abs=0.02)
