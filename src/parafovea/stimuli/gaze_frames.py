"""Detect gaze tables whose coordinate frame is not the default one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from parafovea.errors import ParafoveaError
from parafovea.io.user_tables import UserTable
from parafovea.media.reading import read_unconverted
from parafovea.stimuli.fixations import UNIT_SQUARE, Fixation
from parafovea.stimuli.options import Origin, Units
from parafovea.stimuli.placement import place_source
from parafovea.stimuli.specs import RenderPlan


@dataclass(frozen=True)
class TrackerFormat:
    """An export format whose origin is not the top left. Headings are normalised."""

    name: str
    origin: Origin
    y_heading_suffixes: tuple[str, ...]
    # One of these must also be present, if other trackers use the same y headings.
    marker_headings: tuple[str, ...] = ()


TRACKER_FORMATS = (
    TrackerFormat("Pupil Core", Origin.BOTTOM_LEFT, ("norm pos y",)),
    TrackerFormat("Pupil Core", Origin.BOTTOM_LEFT, ("y norm", "y scaled"), ("on surf", "on srf")),
    # EyeLink's sample reports also have LEFT_GAZE_Y and AVERAGE_GAZE_Y, from the top left.
    TrackerFormat("PsychoPy's ioHub", Origin.CENTRE_UP, ("gaze y",), ("logged time", "filter id")),
)


def check_tracker_headings(table: UserTable, y_column: str) -> None:
    """Raise ParafoveaError if `y_column` is a tracker's column with another origin."""
    y_heading = table.headings[y_column]
    for tracker in TRACKER_FORMATS:
        has_marker = not tracker.marker_headings or set(tracker.marker_headings) & set(table.header)
        if has_marker and y_heading.endswith(tracker.y_heading_suffixes):
            raise ParafoveaError(
                f"{table.file} has the headings of {tracker.name}, whose origin is "
                f"{tracker.origin}. Add --origin {tracker.origin}, or --origin top-left if the "
                "coordinates were converted."
            )


def check_coordinate_range(
    table_path: Path, fixations: Mapping[Path, Collection[Fixation]], plan: RenderPlan
) -> None:
    """Raise ParafoveaError if the `fixations` of each source do not fit the default frame."""
    all_fixations = [fixation for group in fixations.values() for fixation in group]
    total_count = len(all_fixations)
    coordinates = [value for fixation in all_fixations for value in (fixation.x, fixation.y)]
    units = all_fixations[0].units
    if units != Units.FRACTION and max(map(abs, coordinates)) < 1 and any(coordinates):
        raise ParafoveaError(
            f"{table_path}: all coordinates are below 1, but their units are {units}. Use "
            "--fixation-units fraction, or confirm the frame with --origin top-left."
        )
    inside_count = 0
    for source, source_fixations in fixations.items():
        inside_count += _count_inside(source, source_fixations, plan)
        if 2 * inside_count >= total_count:
            return  # avoids decoding the remaining sources
    raise ParafoveaError(
        f"{table_path}: {total_count - inside_count} of {total_count} fixations are off the image, "
        f"in units of {units} from the top left. Check that --size is the size of the recorded "
        f"screen, and check --fixation-units. Then state the origin: --origin {' | '.join(Origin)}."
    )


def _count_inside(source: Path, fixations: Collection[Fixation], plan: RenderPlan) -> int:
    first = next(iter(fixations))
    if first.units == Units.FRACTION:
        frame_shape = UNIT_SQUARE
    elif first.units == Units.OUTPUT_PX and isinstance(plan.viewing.size, tuple):
        frame_shape = plan.viewing.size
    else:
        try:
            image, _ = read_unconverted(source)
            placement = place_source((image.height, image.width), plan.viewing, plan.fit_mode)
            frame_shape = first.get_frame_shape(placement)
        except ParafoveaError:
            return len(fixations)  # rendering reports the error, after the other files
    return sum(fixation.is_inside(frame_shape) for fixation in fixations)
