import baseline
import numpy as np
import pytest

from parafovea.transforms.windows import Windows, evaluate_profile

PAPER_WINDOWS = Windows((256, 256))


def test_the_papers_scale_gives_the_authors_187_windows():
    assert np.bincount(PAPER_WINDOWS.ring_indices).tolist() == [1, 31, 31, 31, 31, 31, 31]


def test_ring_area_fractions_match_protocol():
    covered = 100 * (Windows((512, 512)).compute_ring_weights().cumsum(0) > 0.5).mean((1, 2))
    assert covered[:6] == pytest.approx([1.54, 3.41, 7.55, 16.74, 37.06, 81.4], abs=0.03)


def test_strengths_reach_the_protocols_values():
    peaks = [PAPER_WINDOWS.strengths[PAPER_WINDOWS.ring_indices == ring].max() for ring in range(6)]
    assert peaks == pytest.approx([0, 0.22, 0.32, 0.46, 0.63, 0.80], abs=0.005)


def test_profiles_one_unit_apart_sum_to_one():
    x = np.random.default_rng(0).uniform(-1, 1, 1000)
    assert sum(evaluate_profile(x - k) for k in range(-2, 3)) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(8))
def test_random_layout_equals_baseline(seed):
    generator = np.random.default_rng(seed)
    height, width = (4 * int(cells) for cells in generator.integers(16, 30, 2))
    scale = generator.uniform(0.2, 1.5)
    edge_cases = [(0.0, 0.0), (1.0, 0.5), (0.5, 0.5), (-0.3, 0.4), (1.05, 2.0)]
    fixation = edge_cases[seed] if seed < len(edge_cases) else tuple(generator.random(2))
    windows = Windows((height, width), scale, fixation)
    cells, strengths = zip(
        *baseline.build_masks(2 * height, 2 * width, scale, fixation), strict=True
    )
    assert np.array_equal(windows.compute_cell_masks(), np.stack(cells))
    assert windows.strengths == pytest.approx(strengths)
    assert windows.compute_ring_weights().sum(0) == pytest.approx(1)


def test_a_wider_field_of_view_shrinks_the_fovea():
    wide = Windows((256, 256), field_of_view=52)
    assert wide.compute_fovea_weights().sum() == pytest.approx(
        PAPER_WINDOWS.compute_fovea_weights().sum() / 4, rel=0.01
    )
