"""The viewing geometry of a stimulus: its size in pixels and in degrees, and the fixation."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from parafovea.errors import ParafoveaError
from parafovea.media.reading import resize_image, scale_to_short_side
from parafovea.transforms.geometry import (
    FIELD_OF_VIEW,
    MAX_FIELD_OF_VIEW,
    MIN_FIELD_OF_VIEW,
    Point,
    Shape,
)

MIN_SIZE = 64
MAX_OUTPUT_PIXELS = 4096 * 2400
MAX_FIXATION_OFFSET = 5  # in image sides; larger values are probably pixel coordinates


def check_range(name: str, value: Any, low: float, high: float) -> None:
    if not (isinstance(value, Real) and low <= float(value) <= high):
        raise ParafoveaError(f"{name} must be from {low:g} to {high:g}, not {value!r}.")


def validate_fixation(x: float, y: float) -> Point:
    if not all(-MAX_FIXATION_OFFSET <= value <= 1 + MAX_FIXATION_OFFSET for value in (x, y)):
        raise ParafoveaError(
            f"A fixation is (x, y) as fractions of the image, from (0, 0) at the top left to "
            f"(1, 1), and lies at most {MAX_FIXATION_OFFSET} image sides off it. "
            f"({x:g}, {y:g}) does not."
        )
    return x + 0.0, y + 0.0  # a negative zero would give a different noise seed


def compute_pixels_per_degree(screen_pixels: int, screen_width: float, distance: float) -> float:
    """Return the value at a flat screen's centre. `screen_width` and `distance` share a unit."""
    return screen_pixels / screen_width * distance * math.radians(1)


@dataclass(frozen=True)
class ViewingGeometry:
    size: int | Shape | None = 256  # the short side, an exact shape, or None for the input's own
    field_of_view: float | None = None
    ppd: float | None = None

    def __post_init__(self) -> None:
        if self.field_of_view is not None and self.ppd is not None:
            raise ParafoveaError(
                "Give field_of_view or ppd, not both: each follows from the other."
            )
        if self.ppd is not None:
            check_range("ppd", self.ppd, 0.1, 10_000)
        if self.field_of_view is not None:
            check_range("field_of_view", self.field_of_view, MIN_FIELD_OF_VIEW, MAX_FIELD_OF_VIEW)
        if self.size is None:
            return
        sides = self.size if isinstance(self.size, tuple) else (self.size, self.size)
        if len(sides) != 2 or not all(isinstance(n, Integral) and n >= MIN_SIZE for n in sides):
            raise ParafoveaError(
                f"size must be one or two whole numbers from {MIN_SIZE}, not {self.size!r}."
            )
        self.get_field_of_view(self.get_output_shape(*sides))

    def get_output_shape(self, height: int, width: int) -> Shape:
        if isinstance(self.size, tuple):
            shape = self.size
        else:
            shape = scale_to_short_side(height, width, self.size or min(height, width))
        if min(shape) < MIN_SIZE or math.prod(shape) > MAX_OUTPUT_PIXELS:
            raise ParafoveaError(
                f"The output would be {shape[1]} × {shape[0]} px. It must have at least {MIN_SIZE} "
                f"px a side and at most {MAX_OUTPUT_PIXELS:,} in all: choose another size."
            )
        return shape

    def get_crop_box(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Return (left, top, right, bottom). An exact `size` is centre-cropped, not stretched."""
        rows, columns = height, width
        if isinstance(self.size, tuple):
            zoom = min(height / self.size[0], width / self.size[1])
            rows, columns = (max(1, round(side * zoom)) for side in self.size)
        left, top = (width - columns) // 2, (height - rows) // 2
        return left, top, left + columns, top + rows

    def fit_image(self, image: Image.Image) -> NDArray[np.uint8]:
        """Return the pixels at the output shape. A square equals a study's centre crop."""
        height, width = self.get_output_shape(image.height, image.width)
        if isinstance(self.size, tuple):
            return np.array(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC))
        return resize_image(image, (height, width))

    def get_field_of_view(self, shape: Shape) -> float:
        """Return the degrees of visual angle across the short side of an output of `shape`."""
        if self.ppd is None:
            return float(self.field_of_view or FIELD_OF_VIEW)
        degrees = min(shape) / self.ppd
        name = f"The degrees that {min(shape)} px span at {self.ppd:g} px per degree"
        check_range(name, round(degrees, 3), MIN_FIELD_OF_VIEW, MAX_FIELD_OF_VIEW)
        return degrees
