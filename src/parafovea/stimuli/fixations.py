"""Fixations in the user's coordinate frame, and their conversion to the output's."""

from collections.abc import Sequence
from dataclasses import dataclass

from parafovea.errors import ParafoveaError
from parafovea.stimuli.options import Origin, Units
from parafovea.stimuli.placement import Placement
from parafovea.transforms.geometry import CENTRE, Point, Shape
from parafovea.transforms.viewing import validate_fixation

UNIT_SQUARE = (1, 1)
# The origin's (x, y) as fractions from the top left, and the sign of y downwards.
_AXES = {
    Origin.TOP_LEFT: (0, 0, 1),
    Origin.BOTTOM_LEFT: (0, 1, -1),
    Origin.CENTRE_UP: (0.5, 0.5, -1),
    Origin.CENTRE_DOWN: (0.5, 0.5, 1),
}


@dataclass(frozen=True)
class Fixation:
    """A gaze position as the user gave it. `tag` is its part of a file name."""

    x: float
    y: float
    units: Units
    tag: str
    origin: Origin = Origin.TOP_LEFT

    def build_cache_key(self) -> list[float | str]:
        """The default origin is omitted, as in the cache keys of format-2 manifests."""
        cache_key: list[float | str] = [self.x, self.y, self.units, self.tag]
        if self.origin != Origin.TOP_LEFT:
            cache_key.append(self.origin)
        return cache_key

    def get_frame_shape(self, placement: Placement) -> Shape:
        """Return the (height, width), in `self.units`, of the image that `x` and `y` refer to."""
        source, output = placement.source_shape, placement.output_shape
        if self.units == Units.PX and output != source:
            raise ParafoveaError(
                f"px may count the source's {source[1]} × {source[0]} pixels or the output's "
                f"{output[1]} × {output[0]}. Add --fixation-units source_px or output_px."
            )
        if self.units == Units.FRACTION:
            return UNIT_SQUARE
        return source if self.units == Units.SOURCE_PX else output

    def convert_to_top_left(self, frame_shape: Shape) -> Point:
        """Return (x, y) in `self.units`, from the top left of a frame of (height, width)."""
        height, width = frame_shape
        origin_x, origin_y, y_sign = _AXES[self.origin]
        return origin_x * width + self.x, origin_y * height + y_sign * self.y

    def is_inside(self, frame_shape: Shape) -> bool:
        x, y = self.convert_to_top_left(frame_shape)
        return 0 <= x <= frame_shape[1] and 0 <= y <= frame_shape[0]

    def locate_in_output(self, placement: Placement) -> Point:
        """Return (x, y) as fractions of the output, from its top left."""
        height, width = self.get_frame_shape(placement)
        x, y = self.convert_to_top_left((height, width))
        if self.units == Units.SOURCE_PX:
            return validate_fixation(*placement.map_to_output(x, y))
        return validate_fixation(x / width, y / height)


def create_fixation(x: float, y: float, units: Units, origin: Origin) -> Fixation:
    """Raise ParafoveaError if a position in fractions is out of range."""
    x, y = x + 0.0, y + 0.0  # normalises negative zero
    if units != Units.FRACTION:
        return Fixation(x, y, units, f"_x{x:.15g}_y{y:.15g}", origin)
    fixation = Fixation(x, y, units, f"_x{x}_y{y}", origin)
    validate_fixation(*fixation.convert_to_top_left(UNIT_SQUARE))
    return fixation


def parse_fixations(texts: Sequence[str], units: Units, origin: Origin) -> list[Fixation]:
    """Parse "X,Y" strings. The default is the centre, which adds no tag to file names."""
    fixations = []
    for text in texts:
        try:
            x, y = map(float, text.strip("()[] ").split(","))
        except ValueError:
            raise ParafoveaError(f"--fixation must be X,Y, as in 0.25,0.5, not {text!r}.") from None
        fixations.append(create_fixation(x, y, units, origin))
    if all(
        fixation.units == Units.FRACTION and fixation.convert_to_top_left(UNIT_SQUARE) == CENTRE
        for fixation in fixations
    ):
        return [Fixation(*CENTRE, Units.FRACTION, tag="")]
    return list(dict.fromkeys(fixations))
