"""The position of a source image within an output."""

from dataclasses import dataclass

from parafovea.stimuli.options import FitMode
from parafovea.transforms.geometry import Point, Shape
from parafovea.transforms.viewing import ViewingGeometry

Box = tuple[int, int, int, int]  # left, top, right, bottom, in pixels


@dataclass(frozen=True)
class Placement:
    """`source_box` of the source is resampled to `output_box` of the output.

    Shapes are (height, width) in pixels.
    """

    source_shape: Shape
    output_shape: Shape
    source_box: Box
    output_box: Box

    @property
    def is_cropped(self) -> bool:
        return self.source_box != (0, 0, *self.source_shape[::-1])

    @property
    def magnification(self) -> float:
        """Output pixels per source pixel."""
        output_width = self.output_box[2] - self.output_box[0]
        return output_width / (self.source_box[2] - self.source_box[0])

    def map_to_output(self, x: float, y: float) -> Point:
        """Convert source pixels to fractions of the output. Both start at the top left."""
        left, top, right, bottom = self._extend_source_box()
        return (x - left) / (right - left), (y - top) / (bottom - top)

    def map_to_source(self, point: Point) -> Point:
        """Convert fractions of the output to fractions of the source."""
        left, top, right, bottom = self._extend_source_box()
        height, width = self.source_shape
        x = left + point[0] * (right - left)
        y = top + point[1] * (bottom - top)
        return x / width, y / height

    def _extend_source_box(self) -> tuple[float, float, float, float]:
        """Return the edges of the whole output, padding included, in source pixels."""
        left, top, right, bottom = self.source_box
        output_left, output_top, output_right, output_bottom = self.output_box
        height, width = self.output_shape
        x_step = (right - left) / (output_right - output_left)
        y_step = (bottom - top) / (output_bottom - output_top)
        return (
            left - output_left * x_step,
            top - output_top * y_step,
            right + (width - output_right) * x_step,
            bottom + (height - output_bottom) * y_step,
        )


def place_source(source_shape: Shape, viewing: ViewingGeometry, fit_mode: FitMode) -> Placement:
    """Centre a source of `source_shape` (height, width) in its output, without stretching it."""
    output_shape = viewing.get_output_shape(*source_shape)
    height, width = output_shape
    if fit_mode == FitMode.CROP or not isinstance(viewing.size, tuple):
        source_box = viewing.get_crop_box(*source_shape)
        return Placement(source_shape, output_shape, source_box, (0, 0, width, height))
    source_height, source_width = source_shape
    zoom = min(height / source_height, width / source_width)
    inner_height, inner_width = (max(1, round(side * zoom)) for side in source_shape)
    left = (width - inner_width) // 2
    top = (height - inner_height) // 2
    output_box = (left, top, left + inner_width, top + inner_height)
    return Placement(source_shape, output_shape, (0, 0, source_width, source_height), output_box)
