import math
from collections import defaultdict
from itertools import product

import numpy as np
import pytest
import torch
from scipy.fft import dctn, idctn

from parafovea.transforms.geisler_perry import apply_geisler_perry
from parafovea.transforms.geometry import compute_cutoff_frequency
from parafovea.transforms.log_polar import Lattice, apply_log_polar


def test_cut_offs_match_published_values():
    assert [
        compute_cutoff_frequency(eccentricity) for eccentricity in (0.0, 2.3, 10.0)
    ] == pytest.approx([39.2, 19.6, 7.3], abs=0.05)


@pytest.mark.parametrize(("eccentricity", "strength"), [(2.3, 2), (5, 1), (10, 1), (10, 3)])
@pytest.mark.parametrize(("frequency_ratio", "gain"), [(0.5, 0.96), (1, 0.5), (2, 0)])
def test_grating_gain_is_half_at_cut_off(eccentricity, strength, frequency_ratio, gain):
    per_degree = 64
    height = 128
    cut_off_frequency = 2.3 * math.log(64) / (0.106 * (eccentricity + 2.3)) / strength
    phase = (
        2 * math.pi * frequency_ratio * cut_off_frequency / per_degree * (torch.arange(height) - 63)
    )
    grating = (0.5 + 0.4 * torch.cos(phase))[:, None].expand(1, 3, height, 1024)
    result = apply_geisler_perry(grating, strength, (0, 0.5), height / per_degree)
    peak = float(result[0, 0, 63, round(eccentricity * per_degree)])
    assert (peak - 0.5) / 0.4 == pytest.approx(gain, abs=0.02)


@pytest.mark.parametrize(("strength", "fixation"), [(8, (0.3, 0.6)), (60, (-0.2, 1.1))])
def test_geisler_perry_equals_per_pixel_filter(photos, strength, fixation):
    image = photos[:1, :, :40, :56]
    result = apply_geisler_perry(image, strength, fixation, 20)[0].numpy()
    spectrum = dctn(image[0].double().numpy(), axes=(1, 2))
    frequency = np.hypot(np.arange(40)[:, None] / 80, np.arange(56) / 112) * 2  # per degree
    for y, x in product(range(0, 40, 3), range(0, 56, 5)):
        degrees = math.hypot(y + 0.5 - 40 * fixation[1], x + 0.5 - 56 * fixation[0]) / 2
        gain = 0.5 ** ((frequency * strength / compute_cutoff_frequency(degrees)) ** 4)
        expected = idctn(spectrum * gain, axes=(1, 2))[:, y, x].clip(0, 1)
        assert result[:, y, x] == pytest.approx(expected, abs=1.5 / 255)


def compute_log_polar_naively(image, fixation, degrees, samples, a):
    height, width = image.shape[1:]
    span = math.log((degrees / 2 + a) / a)
    wedges = round(math.sqrt(2 * math.pi * samples / span))

    def to_lattice_coordinates(y, x):
        y = y + 0.5 - fixation[1] * height
        x = x + 0.5 - fixation[0] * width
        eccentricity = math.hypot(y, x) * degrees / min(height, width)
        return math.log((eccentricity + a) / a) / span * samples / wedges, math.atan2(
            y, x
        ) / math.tau * wedges

    cells = defaultdict(list)
    result = np.zeros(image.shape)
    for y, x, down, right in product(range(height), range(width), (-1, 0, 1), (-1, 0, 1)):
        ring, wedge = to_lattice_coordinates(y + down / 3, x + right / 3)
        cells[int(ring), math.floor(wedge) % wedges].append(image[:, y, x])
    means = {cell: np.mean(values, 0) for cell, values in cells.items()}
    for y, x in product(range(height), range(width)):
        ring, wedge = to_lattice_coordinates(y, x)
        weights = []
        values = []
        for i, j in product((0, 1), (0, 1)):
            i = math.floor(ring - 0.5) + i
            j = math.floor(wedge - 0.5) + j
            if (cell := (max(i, 0), j % wedges)) in means:
                weights.append((1 - abs(ring - 0.5 - i)) * (1 - abs(wedge - 0.5 - j)))
                values.append(means[cell])
        result[:, y, x] = np.average(values, 0, weights)
    return result


@pytest.mark.parametrize("parameters", [((0.47, 0.52), 26, 300, 0.5), ((1.21, 0.33), 10, 2000, 2)])
def test_log_polar_equals_naive_implementation(photos, parameters):
    images = photos[:2, :, :24, :32]
    result = apply_log_polar(images, Lattice((24, 32), *parameters))
    assert np.allclose(
        result[1], compute_log_polar_naively(images[1].numpy(), *parameters), atol=1e-5
    )


def test_log_polar_preserves_fovea_and_has_requested_sample_count():
    noise = torch.rand(1, 3, 256, 256)
    lattice = Lattice((256, 256), (0.5, 0.5), 26, 4000, 0.5)
    result = apply_log_polar(noise, lattice)
    assert torch.allclose(result[..., 127:129, 127:129], noise[..., 127:129, 127:129], atol=1e-5)
    assert result[..., :20, :20].std() < 0.03
    rings = lattice.compute_coordinates(0.5, 0.5)[0].reshape(256, 256)[127, -1]
    assert rings * lattice.wedge_count == pytest.approx(4000)
