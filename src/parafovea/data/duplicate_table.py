"""The table of duplicate files, with the status of each."""

from dataclasses import astuple, dataclass
from enum import StrEnum
from pathlib import Path

from parafovea.io.tables import read_csv, write_csv

COLUMNS = ("picture", "path", "class", "split", "fate")


class DuplicateStatus(StrEnum):
    KEPT = "kept"
    COPY = "dropped as a copy"
    CLASSES_DIFFER = "dropped as its classes differ"


@dataclass(frozen=True, slots=True)
class DuplicateRecord:
    set_number: int  # numbers the duplicate sets, from 1
    path: str
    label: str
    split: str  # empty unless the file was selected
    status: DuplicateStatus


def write_duplicate_table(path: Path, copies: list[DuplicateRecord]) -> None:
    write_csv(path, COLUMNS, map(astuple, copies))


def read_duplicate_table(path: Path) -> list[DuplicateRecord]:
    return [
        DuplicateRecord(
            int(row["picture"]),
            row["path"],
            row["class"],
            row["split"],
            DuplicateStatus(row["fate"]),
        )
        for row in read_csv(path)
    ]
