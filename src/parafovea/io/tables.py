"""CSV files whose text cells are escaped, so that spreadsheets do not run them as formulas."""

import csv
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from parafovea.io.files import write_atomically

# Text that starts with one of these gets a leading apostrophe, which `read_csv` removes.
_ESCAPED_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")


def _format_cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_ESCAPED_PREFIXES) else value
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value + 0.0:.10g}"
    return value


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with write_atomically(path) as temporary_path:
        with temporary_path.open(
            "w", newline="", encoding="utf-8", errors="surrogateescape"
        ) as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(map(_format_cell, row) for row in rows)


def append_csv(path: Path, row: Sequence[Any]) -> None:
    with path.open("a", newline="", encoding="utf-8", errors="surrogateescape") as file:
        csv.writer(file, lineterminator="\n").writerow(map(_format_cell, row))
        file.flush()
        os.fsync(file.fileno())


def read_csv(path: Path, missing: str | None = None) -> list[dict[str, str]]:
    """Return one dict per row. `missing` is the value of the cells that a truncated row lacks."""
    with path.open(newline="", encoding="utf-8-sig", errors="surrogateescape") as file:
        rows = csv.DictReader(file, restval=missing)
        return [{key: text.removeprefix("'") for key, text in row.items()} for row in rows]


def parse_number(text: str) -> float:
    """Parse a numeric cell. An empty cell is NaN."""
    return float(text or "nan")
