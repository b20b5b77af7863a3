"""The column names and types of the result tables, with typed reading and writing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from functools import cache
from typing import Any

from parafovea.errors import ParafoveaError
from parafovea.io.tables import parse_number, read_csv, write_csv
from parafovea.study.model import Study
from parafovea.training.outputs import LEARNING_CURVES

Row = dict[str, Any]
_VERDICT_COLUMNS = "fragile limit effect runs_needed images_needed covers"
_HEADERS = {
    "sigmas": "system ring sigma ssim_target ssim_matched metric setting value target matched",
    "image_quality": "system metric mean sd n",
    "learning": f"backbone system run epoch {' '.join(LEARNING_CURVES)}",
    "accuracy": "backbone system run epoch experiment level x target accuracy",
    "measures": "backbone system run epoch experiment measure value note unit headline",
    "tests": "backbone epoch experiment measure a b mean_diff sd t df p p_holm ci_low ci_high dz "
    f"boot_low boot_high note boot_p boot_p_holm unit headline {_VERDICT_COLUMNS}",
    "claims": "claim paper ours verdict boot_low boot_high backbone epoch note kind source "
    f"paper_in_interval boot_p margin unit headline {_VERDICT_COLUMNS}",
    "hypotheses": "hypothesis backbone value low high verdict p experiment measure expect margin "
    f"unit after_results note {_VERDICT_COLUMNS} sample_grew withdrawn",
}
_BASE_COLUMNS = {table: header.split() for table, header in _HEADERS.items()}
_SWEEP_COLUMNS = ["sweep", "sweep_key", "sweep_value"]
COLUMNS = {
    table: columns + _SWEEP_COLUMNS if "system" in columns else columns
    for table, columns in _BASE_COLUMNS.items()
}

_INTEGER_COLUMNS = {"run", "epoch", "n", "runs_needed", "images_needed"}
_BOOLEAN_COLUMNS = {"headline", "after_results", "withdrawn", "sample_grew", "paper_in_interval"}
_TEXT_COLUMNS = {
    *("backbone", "system", "experiment", "measure", "metric", "ring", "a", "b"),
    *("hypothesis", "expect", "claim", "kind", "source"),
    *("verdict", "unit", "fragile", "limit", "note", "covers"),
    *("setting", "sweep", "sweep_key"),
}
# In the generalization experiment, a level is a system's name.
_TEXT_COLUMNS_BY_TABLE = {"accuracy": {"target", "level"}}


@cache
def get_column_type(table: str, column: str) -> type:
    if column in _TEXT_COLUMNS or column in _TEXT_COLUMNS_BY_TABLE.get(table, ()):
        return str
    if column in _INTEGER_COLUMNS:
        return int
    return bool if column in _BOOLEAN_COLUMNS else float


def _parse_cell(text: str, column_type: type) -> Any:
    if column_type is str:
        return text
    if column_type is float:
        return parse_number(text)
    if not text:
        return None
    return int(text) if column_type is int else text.lower() == "true"


def parse_row(table: str, cells: Mapping[str, str]) -> Row:
    """An empty cell or absent column gives "" (str), NaN (float) or None."""
    return {
        column: _parse_cell(cells.get(column, ""), get_column_type(table, column))
        for column in COLUMNS[table]
    }


def read_rows(study: Study, table: str) -> list[Row]:
    """Read typed rows; see `parse_row`."""
    path = study.paths.get_table_file(table)
    try:
        return [parse_row(table, cells) for cells in read_csv(path)]
    except FileNotFoundError:
        raise ParafoveaError(f"{path} does not exist. Run the study to completion.") from None
    except (ValueError, AttributeError) as error:
        raise ParafoveaError(
            f"{path} cannot be parsed ({error}). Delete it, and run the study again."
        ) from None


def write_rows(study: Study, table: str, rows: Iterable[Row | Sequence[Any]]) -> None:
    """Write rows given by column name or in column order, and append the sweep columns."""
    columns = _BASE_COLUMNS[table]
    sweep_cells = {
        name: astuple(spec.swept) for name, spec in study.settings.systems.items() if spec.swept
    }

    def list_cells(row: Row | Sequence[Any]) -> list[Any]:
        cells = [row[column] for column in columns] if isinstance(row, dict) else list(row)
        if "system" in columns:
            cells += sweep_cells.get(cells[columns.index("system")], [""] * len(_SWEEP_COLUMNS))
        return cells

    write_csv(study.paths.get_table_file(table), COLUMNS[table], map(list_cells, rows))
