"""Summaries of accuracy curves."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def compute_auc_weights(x: Floats) -> Floats:
    """Return the trapezoid rule's weight for each level, with `x` (level,) scaled to 0–1."""
    widths = np.abs(np.diff(x) / (x[-1] - x[0]))
    return (np.append(widths, 0) + np.append(0, widths)) / 2


def compute_crossover_and_gradient(x: Floats, gap: Floats) -> tuple[Floats, Floats]:
    """Return the smallest `x` at which `gap` reaches 0, and its gradient with respect to `gap`.

    `x` is (level,) in any order, and `gap` and the gradient are (..., level). The cross-over is
    interpolated linearly, and is NaN unless `gap` starts below 0.
    """
    order = np.argsort(x)
    x = x[order]
    gap = np.round(gap[..., order], 9)
    right_index = (gap >= 0).argmax(-1)[..., None]  # also 0 if `gap` stays negative
    left_index = np.maximum(right_index - 1, 0)
    left_gap = np.take_along_axis(gap, left_index, -1)
    right_gap = np.take_along_axis(gap, right_index, -1)
    rise = np.where(right_index > 0, right_gap - left_gap, np.nan)
    step = x[right_index] - x[left_index]
    gradient = np.zeros(gap.shape)
    np.put_along_axis(gradient, order[left_index], -step * right_gap / rise**2, -1)
    np.put_along_axis(gradient, order[right_index], step * left_gap / rise**2, -1)
    return (x[left_index] - step * left_gap / rise)[..., 0], gradient


def convert_area_to_radius(area: Floats, field_of_view: float) -> Floats:
    """Return the radius in degrees of a disc that covers the fraction `area` of the image."""
    return np.asarray(field_of_view * np.sqrt(area / np.pi))
