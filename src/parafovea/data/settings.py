"""Which images a study uses."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path, PurePosixPath
from typing import Literal

from parafovea.data import label_table, places365
from parafovea.data.scene_classes import SCENE_CLASSES
from parafovea.data.split_names import SPLITS
from parafovea.errors import format_choice_error, format_suggestion
from parafovea.field_schemas import to_absolute_path
from parafovea.schema import ErrorCollector, setting, to_config

SELECTION_REVISION = 2  # which images go into which split
LISTING_REVISION = 3  # which files, classes and splits a directory or table gives
PAPER_CLASSES = (
    9, 30, 52, 66, 77, 106, 151, 175, 178, 192, 197, 203, 220, 232, 243, 244, 284, 307, 336, 355
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class PerClass:
    train: int | None = setting(None, ge=1)
    val: int | None = setting(None, ge=1)
    test: int | None = setting(None, ge=2)


@dataclass(frozen=True, kw_only=True)
class Dataset:
    source: Literal["synthetic", "folder", "places365"] = setting("folder", in_cache_key="always")
    path: str | None = setting(None, path_type="location", in_cache_key="never")
    archive: Literal["large", "256", "easyformat"] = setting("large", in_cache_key="never")
    classes: tuple[str, ...] | None = setting(None, min_length=2, max_length=10_000)
    per_class: PerClass = setting(PerClass(), in_cache_key="always")
    # The earlier values of `per_class.test`. The planner fills them in when a study grows.
    grown_from: tuple[int, ...] = setting((), ge=2, max_length=100, in_cache_key="never")
    # The table's parsed content is in the data set's fingerprint, whatever its file format.
    labels: str | None = setting(None, in_cache_key="never")
    columns: Mapping[str, str] = setting({}, in_cache_key="never")
    # So is the effect of these three.
    include: tuple[str, ...] = setting((), max_length=1000, in_cache_key="never")
    exclude: tuple[str, ...] = setting((), max_length=1000, in_cache_key="never")
    splits: Mapping[str, str] = setting({}, in_cache_key="never")
    groups: bool = False
    duplicates: Literal["near", "exact"] = "near"
    test_only: bool = False  # `resolve_settings` sets the default, which depends on the backbones

    @property
    def split_sizes(self) -> dict[str, int | None]:
        return dict(to_config(self.per_class))

    @property
    def fixed_sizes(self) -> dict[str, int]:
        """The configured images per class, by split. Generated scenes and Places365 have all."""
        return {split: size for split, size in self.split_sizes.items() if size}

    @property
    def test_sizes(self) -> list[int]:
        """Every size of the test split so far, or an empty list if it has not grown."""
        return [*self.grown_from, self.fixed_sizes["test"]] if self.grown_from else []

    @property
    def initial(self) -> Dataset:
        """The data set before its test split grew."""
        if not self.grown_from:
            return self
        per_class = replace(self.per_class, test=self.grown_from[0])
        return replace(self, per_class=per_class, grown_from=())

    @property
    def is_generated(self) -> bool:
        return self.source == "synthetic"

    def _check_labels(self, errors: ErrorCollector) -> None:
        for key in ("labels", "groups", "include", "exclude", "splits", "test_only"):
            if getattr(self, key) and self.source != "folder":
                errors.add_error(key, "needs a folder of your own; add preset: laptop")
        if self.columns and not self.labels:
            errors.add_error(
                "columns", "names the columns of a table, so dataset.labels is needed too"
            )
        if self.groups and self.labels:
            errors.add_error(
                "groups", "is for folders; with a table, its group column gives the groups"
            )
        column_names = label_table.REQUIRED_COLUMNS + label_table.OPTIONAL_COLUMNS
        for name in self.columns:
            if name not in column_names:
                errors.add_error("columns", format_choice_error(name, column_names))

    def _check_directories(self, errors: ErrorCollector) -> None:
        for split in self.splits:
            if split not in SPLITS:
                errors.add_error("splits", format_choice_error(split, SPLITS))
        if self.splits and "train" not in self.splits:
            errors.add_error("splits", "must name the directory for train")
        directories = [PurePosixPath(directory) for directory in self.splits.values()]
        if any(path.is_absolute() or ".." in path.parts or not path.parts for path in directories):
            errors.add_error(
                "splits", "must name subdirectories of dataset.path, by relative paths"
            )
        elif any(first.is_relative_to(second) for first, second in permutations(directories, 2)):
            errors.add_error("splits", "names a directory twice, or one inside another")
        names = set(self.classes or ()) if self.source == "folder" and not self.labels else set()
        for name in sorted(names):
            if parents := names.intersection(map(str, PurePosixPath(name).parents)):
                errors.add_error("classes", f"{name!r} is inside the class {min(parents)!r}")

    def _find_label_table(self) -> str | None:
        """Look for `labels` in the working directory, then in the image directory."""
        if not (self.labels and self.path):
            return None
        candidates = [to_absolute_path(self.labels), str(Path(self.path, self.labels))]
        return next((path for path in candidates if Path(path).exists()), candidates[0])

    def resolve_defaults(self) -> Dataset:
        """Check the keys against each other, and fill in the default classes and full paths."""
        errors = ErrorCollector()
        classes = list(self.classes or ())
        if self.source != "folder" and None in self.split_sizes.values():
            errors.add_error("per_class", f"the source {self.source} needs train, val and test")
        if self.source == "places365":
            paper_classes = [places365.CLASSES[index] for index in PAPER_CLASSES]
            classes = places365.check_classes(classes or paper_classes)
        elif self.is_generated:
            classes = classes or list(SCENE_CLASSES)
            for name in set(classes) - set(SCENE_CLASSES):
                errors.add_error(
                    "classes",
                    f"no generated class {name!r}.{format_suggestion(name, SCENE_CLASSES)}",
                )
            if self.path:
                errors.add_error("path", "generated scenes have no path; add preset: laptop")
        elif not self.path:
            errors.add_error("path", "name the folder that holds one subfolder of images per class")
        if self.test_only and self.per_class.train:
            errors.add_error("per_class.train", "cannot be given beside test_only: true")
        self._check_labels(errors)
        self._check_directories(errors)
        errors.raise_errors()
        names = tuple(unicodedata.normalize("NFC", name) for name in classes)
        splits = {split: str(PurePosixPath(path)) for split, path in self.splits.items()}
        earlier_sizes = (size for size in self.grown_from if size < (self.per_class.test or 0))
        return replace(
            self,
            classes=names or None,
            grown_from=tuple(sorted(earlier_sizes)),
            labels=self._find_label_table(),
            splits=splits,
        )
