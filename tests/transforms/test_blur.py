import math

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from skimage.metrics import structural_similarity

from parafovea.transforms.blur import apply_foveated_blur, apply_uniform_blur
from parafovea.transforms.ssim import compute_ssim
from parafovea.transforms.windows import Windows


def blur_with_scipy(images, sigma):
    return gaussian_filter(
        np.asarray(images, float), sigma, mode="nearest", radius=math.ceil(2 * sigma), axes=(-2, -1)
    )


@pytest.mark.parametrize("sigma", [0.4, 1, 3.4737, 40])
def test_blur_equals_scipy(photos, sigma):
    assert np.allclose(
        apply_uniform_blur(photos[..., :50], sigma),
        blur_with_scipy(photos[..., :50], sigma),
        atol=1e-6,
    )


def test_foveated_blur_is_the_sum_over_rings(photos):
    sigmas = [0.5, 1, 2, 3, 4, 5]
    weights = Windows((64, 64)).compute_ring_weights()
    expected = sum(
        w * blur_with_scipy(photos, s) for w, s in zip(weights, [0, *sigmas], strict=True)
    )
    assert np.allclose(apply_foveated_blur(photos, sigmas), expected, atol=1e-6)


def test_ssim_equals_scikit_image(photos):
    a, b = (np.tensordot([0.299, 0.587, 0.114], image, 1) for image in photos[:2].numpy())
    expected = structural_similarity(
        a, b, gaussian_weights=True, use_sample_covariance=False, data_range=1
    )
    assert float(compute_ssim(photos[:1], photos[1:2])) == pytest.approx(expected, abs=1e-5)


def test_faded_kernel_is_continuous_and_equals_truncated_kernel_at_half_pixels(photos):
    def measure_change(faded):
        return (
            (apply_uniform_blur(photos, 1.5001, faded) - apply_uniform_blur(photos, 1.5, faded))
            .abs()
            .max()
        )

    assert measure_change(True) < 1e-4 < 3e-3 < measure_change(False)
    assert torch.equal(apply_uniform_blur(photos, 1.5, True), apply_uniform_blur(photos, 1.5))
