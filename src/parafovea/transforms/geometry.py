"""The viewing geometry of the papers, and its limits."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

Point = tuple[float, float]  # x and y as fractions of the image, from its top left corner
Shape = tuple[int, int]  # height and width

FIELD_OF_VIEW = 26.0  # degrees across the image's short side
MIN_FIELD_OF_VIEW = 1.0
MAX_FIELD_OF_VIEW = 180.0
PAPER_SCALE = 0.4
MIN_SCALE = 0.05
MAX_SCALE = 2.0
CENTRE = (0.5, 0.5)
FIXATION_GRID = (0.25, 0.5, 0.75)
OFF_CENTRE = tuple((x, y) for y in FIXATION_GRID for x in FIXATION_GRID if (x, y) != CENTRE)

# Geisler and Perry's contrast threshold is CT₀ · exp(α f (e + e₂) / e₂).
MIN_CONTRAST_THRESHOLD = 1 / 64  # CT₀
DECAY = 0.106  # α
HALF_RESOLUTION = 2.3  # e₂, in degrees


def compute_cutoff_frequency[Degrees: (float, Tensor)](eccentricity: Degrees) -> Degrees:
    """Return the cycles per degree at which the contrast threshold reaches 1."""
    return (
        -math.log(MIN_CONTRAST_THRESHOLD)
        / DECAY
        * HALF_RESOLUTION
        / (eccentricity + HALF_RESOLUTION)
    )
