"""The list of a study's images. Its order is the order of every image store."""

from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from parafovea.io.tables import read_csv, write_csv

COLUMNS = ("path", "class", "split", "sha256", "width", "height", "group")


@dataclass(frozen=True, slots=True)
class ManifestRow:
    path: str
    label: str
    split: str
    sha256: str
    width: int
    height: int
    group: str = ""


@dataclass(frozen=True)
class Manifest:
    rows: list[ManifestRow]  # train, val, test, then each growth of test; each class by class

    @classmethod
    def read(cls, path: Path) -> Manifest:
        rows = []
        for cells in read_csv(path):
            name, label, split, sha256, width, height, group = (
                cells.get(column, "") for column in COLUMNS
            )
            rows.append(ManifestRow(name, label, split, sha256, int(width), int(height), group))
        return cls(rows)

    def write(self, path: Path) -> None:
        columns = COLUMNS if any(row.group for row in self.rows) else COLUMNS[:-1]
        write_csv(path, columns, (astuple(row)[: len(columns)] for row in self.rows))

    @cached_property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(row.label for row in self.rows))

    def get_calibration_indices(self) -> NDArray[np.int64]:
        """Return the rows whose pixels, but never labels, fit a match or give a mean colour."""
        indices = self.get_split_indices("val")
        return indices if len(indices) else self.get_split_indices("test")

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """The index in `classes` of each row's class."""
        class_indices = {label: index for index, label in enumerate(self.classes)}
        return np.array([class_indices[row.label] for row in self.rows])

    def get_split_indices(self, split: str) -> NDArray[np.int64]:
        """Return the split's rows class by class, so that a growth changes no image's rank."""
        indices = np.flatnonzero([row.split == split for row in self.rows])
        return indices[np.argsort(self.labels[indices], kind="stable")]
