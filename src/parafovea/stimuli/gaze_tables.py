"""Read each image's fixations from the tables that eye trackers export."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from pathlib import Path
from statistics import fmean

from parafovea.errors import ParafoveaError, format_bullet_list, format_choice_error
from parafovea.io.user_tables import (
    FileFinder,
    MissingColumnError,
    UserTable,
    UserTableRow,
    normalise_path,
    read_table,
)
from parafovea.media.formats import EXTENSIONS
from parafovea.stimuli.fixations import Fixation, create_fixation
from parafovea.stimuli.gaze_frames import check_coordinate_range, check_tracker_headings
from parafovea.stimuli.options import Origin, Units
from parafovea.stimuli.specs import RenderPlan

log = logging.getLogger(__name__)
COLUMNS = ("image", "x", "y", "fixation")
# Case-folded. EyeLink writes a dot.
MISSING_VALUES = {"", ".", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
SourceLookup = Callable[[str], list[Path]]


@dataclass(frozen=True)
class GazeFormat:
    """What the user stated about gaze tables. `headings` maps `COLUMNS` to a table's own."""

    units: Units | None = None
    origin: Origin | None = None
    headings: Mapping[str, str] = field(default_factory=dict)


def read_gaze_tables(
    table_paths: Sequence[Path],
    sources: Mapping[Path, Path],
    gaze_format: GazeFormat,
    plan: RenderPlan,
) -> dict[Path, list[Fixation]]:
    """Return the distinct fixations of each source that has any.

    `sources` is the result of `find_inputs`. Rows without coordinates are skipped and counted in
    a warning. Unless `gaze_format` has an origin, a table that does not fit the default frame
    raises ParafoveaError.
    """
    if unknown := set(gaze_format.headings) - set(COLUMNS):
        raise ParafoveaError(f"--column: {format_choice_error(min(unknown), COLUMNS)}")
    find_sources = cache(_create_source_lookup(sources))
    fixations: dict[Path, dict[Fixation, None]] = {}
    for path in table_paths:
        table = _open_table(path.expanduser(), gaze_format.headings, len(sources))
        suffix, units = _select_coordinates(table, gaze_format.units)
        only_source = None
        if "image" not in table.columns:
            (only_source,) = sources
            _check_no_other_images(table, find_sources)
        if gaze_format.origin is None:
            check_tracker_headings(table, f"y{suffix}")
        origin = gaze_format.origin or Origin.TOP_LEFT
        table_fixations = _read_fixations(table, suffix, units, origin, only_source, find_sources)
        if gaze_format.origin is None:
            check_coordinate_range(table.file, table_fixations, plan)
        for source, source_fixations in table_fixations.items():
            fixations.setdefault(source, {}).update(source_fixations)
    if omitted := [str(source) for source in sources if source not in fixations]:
        log.warning(
            "These have no fixation, and are left out:%s", format_bullet_list(omitted, max_count=5)
        )
    return {source: list(fixations[source]) for source in sources if source in fixations}


def _open_table(path: Path, headings: Mapping[str, str], source_count: int) -> UserTable:
    pairs = [("x", "y")]
    if not {"x", "y"} & set(headings):  # columns that the user named take precedence
        pairs += [(f"x_{units}", f"y_{units}") for units in Units]
    required = ["image"] if source_count > 1 else []
    # `fixation` is opt-in: identifiers may repeat across observers.
    optional = ["image", *headings, *(column for pair in pairs for column in pair)]
    try:
        return read_table(path, required, optional, headings, alternatives=pairs)
    except MissingColumnError as error:
        raise ParafoveaError(
            f"{error} A gaze table has a row per fixation, with the columns image, x and y. Name "
            "other headings with --column image=HEADING --column x=HEADING --column y=HEADING."
        ) from None


def _select_coordinates(table: UserTable, units: Units | None) -> tuple[str, Units]:
    """Return the suffix of the x and y columns to read, and their units."""
    suffixes = [
        suffix
        for suffix in (*(f"_{option}" for option in Units), "")
        if {f"x{suffix}", f"y{suffix}"} <= set(table.columns)
    ]
    if units is None:
        stated_units = [option for option in Units if f"_{option}" in suffixes]
        if len(stated_units) == 1:
            return f"_{stated_units[0]}", stated_units[0]
    else:
        compatible = (f"_{units}", "") if units == Units.FRACTION else (f"_{units}", "_px", "")
        for suffix in compatible:
            if suffix in suffixes:
                return suffix, units
    pairs = ", ".join(f"x{suffix} and y{suffix}" for suffix in suffixes)
    conflict = f"but --fixation-units is {units}" if units else "whose units are ambiguous"
    raise ParafoveaError(
        f"{table.file} has the columns {pairs}, {conflict}. Add --fixation-units fraction, "
        "output_px (pixels of the stimulus) or source_px (pixels of the input file). Or put the "
        "units in the headings, as in x_output_px and y_output_px."
    )


def _create_source_lookup(sources: Mapping[Path, Path]) -> SourceLookup:
    """Return a function from an image name in a table to the sources that it may refer to."""
    names: dict[Path, list[str]] = {}
    for source, relative_path in sources.items():
        root = source.parents[len(relative_path.parts) - 1]
        names.setdefault(root, []).append(relative_path.as_posix())
    finders = {root: FileFinder(root, files) for root, files in names.items()}

    def find_sources(name: str) -> list[Path]:
        exact_path = Path(name).parent.resolve() / Path(name).name
        if "/" in name and exact_path in sources:
            return [exact_path]
        return [
            root / file for root, finder in finders.items() for file in finder.find_matches(name)
        ]

    return find_sources


def _check_no_other_images(table: UserTable, find_sources: SourceLookup) -> None:
    """Raise ParafoveaError if an unmapped column names images other than the only input."""
    names_by_column: dict[int, set[str]] = {}
    for _, cells in table.read_records():
        for index, cell in enumerate(cells):
            if any(map(str.isalpha, cell)) and cell.casefold() not in MISSING_VALUES:
                names_by_column.setdefault(index, set()).add(cell)
    for index, names in names_by_column.items():
        others = sorted(name for name in names if not find_sources(normalise_path(name)))
        has_image_extension = any(Path(name).suffix.lower() in EXTENSIONS for name in others)
        if others and (has_image_extension or len(others) < len(names)):
            raise ParafoveaError(
                f"{table.file}: the column {table.header[index]!r} names images other than the "
                f"input, such as {others[0]!r}. Add --column image=HEADING."
            )


def _group_rows(table: UserTable, suffix: str) -> Iterator[list[UserTableRow]]:
    """Yield the rows of each fixation, and log the count of rows that have no coordinates."""
    has_identifier = "fixation" in table.columns
    columns = [f"x{suffix}", f"y{suffix}"]
    if has_identifier:
        columns.append("fixation")
    rows = [
        row
        for row in table
        if not any(row.get_text(column).casefold() in MISSING_VALUES for column in columns)
    ]
    if not rows:
        raise ParafoveaError(f"{table.file}: no row has values in {' and '.join(columns)}.")
    if skipped_count := len(table) - len(rows):
        log.warning(
            "%s: skipped %d of %d rows, which have no %s.",
            *(table.file, skipped_count, len(table)),
            "fixation" if has_identifier else "coordinates",
        )
    if has_identifier:
        for _, group in groupby(
            rows, lambda row: (row.get_text("image"), row.get_text("fixation"))
        ):
            yield list(group)
    else:
        yield from ([row] for row in rows)


def _average_column(rows: Sequence[UserTableRow], column: str) -> float:
    """A mean is rounded to six significant digits, since it appears in file names."""
    values = [row.get_number(column) for row in rows]
    return values[0] if len(set(values)) == 1 else float(f"{fmean(values):.6g}")


def _read_fixations(
    table: UserTable,
    suffix: str,
    units: Units,
    origin: Origin,
    only_source: Path | None,
    find_sources: SourceLookup,
) -> dict[Path, dict[Fixation, None]]:
    fixations: dict[Path, dict[Fixation, None]] = {}
    errors = []
    for rows in _group_rows(table, suffix):
        try:
            source = only_source or _resolve_source(rows[0], find_sources)
            x, y = (_average_column(rows, f"{axis}{suffix}") for axis in "xy")
            try:
                fixation = create_fixation(x, y, units, origin)
            except ParafoveaError as error:
                raise rows[0].build_error(str(error)) from None
            fixations.setdefault(source, {})[fixation] = None
        except ParafoveaError as error:
            errors.append(str(error))
    if errors:
        raise ParafoveaError(
            f"Correct or delete these rows:{format_bullet_list(errors, max_count=5)}"
        )
    return fixations


def _resolve_source(row: UserTableRow, find_sources: SourceLookup) -> Path:
    name = row.get_path("image")
    candidates = find_sources(name)
    if not candidates:
        raise row.build_error(f"the image {name!r} is no input.")
    if len(candidates) > 1:
        raise row.build_error(f"the image {name!r} may be {' or '.join(map(str, candidates[:3]))}.")
    return candidates[0]
