"""Recover the results of hypotheses that were removed under format 2, whose record has no rows."""

from collections.abc import Mapping
from typing import Any

from parafovea.io.tables import read_csv
from parafovea.study.paths import StudyPaths

IDENTIFYING_COLUMNS = ("hypothesis", "backbone", "expect")


def add_missing_rows(record: Mapping[str, dict[str, Any]], study_paths: StudyPaths) -> None:
    """Set the `row` of each entry that lacks the key, from the newest table that lists it.

    Call this only when the study's hypotheses change, so that an untouched study stays current.
    """
    if not (entries := [entry for entry in record.values() if "row" not in entry]):
        return
    table_path = study_paths.get_table_file("hypotheses")
    pattern = f"*/{table_path.relative_to(study_paths.root)}"
    paths = [*sorted(study_paths.archive_directory.glob(pattern)), table_path]
    rows = [row for path in paths if path.exists() for row in read_csv(path)]
    for entry in entries:
        cells = {column: entry[column] for column in IDENTIFYING_COLUMNS}
        matches = [row for row in rows if cells.items() <= row.items()]
        # Entries can differ in settings that they do not name, so a unique result is required.
        is_unique = sum(cells.items() <= other.items() for other in record.values()) == 1
        row = matches[-1] if matches and is_unique else cells
        entry["row"] = row if matches or entry["after_results"] else None
