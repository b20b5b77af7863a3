"""Find a data set's image files and their classes, without opening any."""

import os
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from parafovea.data import places365
from parafovea.data.error_summary import format_examples
from parafovea.data.path_patterns import matches_any
from parafovea.data.split_names import SPLITS, get_directory_split, guess_path_split
from parafovea.errors import ParafoveaError, format_bullet_list, format_suggestion
from parafovea.media.formats import EXTENSIONS

# How R, pandas, SQL and spreadsheets write a missing value.
MISSING_LABELS = {"NA", "N/A", "n/a", "#N/A", "#NA", "#NV", "<NA>", "NaN", "nan", "NULL", "null"}
MISSING_LABELS |= {"#VALUE!", "#REF!", "#NAME?", "#DIV/0!"}
HIDDEN_PREFIXES = (".", "__MACOSX", "@eaDir")
MAX_FILES = 5_000_000
type Sizes = Mapping[str, int | None]  # images per class, by split


@dataclass(frozen=True, slots=True)
class ListingEntry:
    path: str  # relative, with forward slashes
    label: str
    split: str | None = None  # if the directories or the table predefine it
    group: str = ""  # all images of a group go into one split


@dataclass(frozen=True)
class ListingOptions:
    """Which files count as the data set's images, and how their names are interpreted."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    split_directories: Mapping[str, str] = field(default_factory=dict)  # by split
    extensions: Collection[str] = frozenset(EXTENSIONS)
    missing_labels: Collection[str] = frozenset(MISSING_LABELS)
    infers_splits: bool = True

    @property
    def has_patterns(self) -> bool:
        return bool(self.include or self.exclude)

    def is_selected(self, path: str) -> bool:
        is_included = not self.include or matches_any(path, self.include)
        return is_included and not (self.exclude and matches_any(path, self.exclude))

    def list_images(self, root: Path, directory: str) -> Iterator[str]:
        """Yield the selected images under `root / directory`, relative to `root`."""
        names = iterate_image_paths(root / directory, (os.path.realpath(root),), self.extensions)
        return filter(self.is_selected, (f"{directory}/{name}" for name in names))

    def check_paths(self, root: Path) -> None:
        """Raise for a pattern or directory that matches nothing, since it is probably mistyped."""
        for key, patterns in (("include", self.include), ("exclude", self.exclude)):
            for pattern in patterns:
                if not any(matches_any(path, [pattern]) for path in iterate_image_paths(root)):
                    raise ParafoveaError(
                        f"dataset.{key}: {pattern!r} matches no image in {root}. Patterns are "
                        "relative to that directory."
                    )
        for split, directory in self.split_directories.items():
            if not (root / directory).is_dir():
                raise ParafoveaError(f"dataset.splits.{split}: {root / directory} was not found.")


DEFAULT_OPTIONS = ListingOptions()


@dataclass
class Listing:
    classes: list[str]
    entries: list[ListingEntry]
    predefined_splits: set[str] = field(default_factory=set)
    unlabelled_count: int = 0  # images in the directory that the table does not name
    missing_label_count: int = 0  # rows of the table whose label is a missing value
    # The number of directories above the class directories, by split.
    class_depths: Mapping[str | None, int] = field(default_factory=dict)
    has_splits_in_classes: bool = False

    def __post_init__(self) -> None:
        examples: dict[str, dict[str | None, str]] = defaultdict(dict)
        for entry in self.entries:
            if entry.group:
                examples[entry.group].setdefault(entry.split, entry.path)
        conflicts = [
            f"{group}: " + ", ".join(f"{path} is in {split}" for split, path in paths.items())
            for group, paths in examples.items()
            if len(paths) > 1
        ]
        if conflicts:
            raise ParafoveaError(
                "A group must stay in one split. Move these, or give different groups different "
                f"names ({len(conflicts):,}): {format_examples(conflicts)}"
            )

    def get_path_in_class(self, entry: ListingEntry) -> str:
        """Return the path of `entry` relative to its class directory."""
        depth = self.class_depths.get(entry.split, 0) + entry.label.count("/") + 1
        return entry.path.split("/", depth)[-1]

    def estimate_class_sizes(self, sizes: Sizes) -> dict[str, dict[str, int]]:
        """Return the image count by class and split, assuming that there are no duplicates."""
        counts = Counter((entry.label, entry.split or "train") for entry in self.entries)
        min_class_size = min(counts[label, "train"] for label in self.classes)
        sizes = resolve_sizes(sizes, min_class_size, self.predefined_splits)
        drawn_splits = set(SPLITS[1:]) - self.predefined_splits
        drawn_count = sum(sizes[split] or 0 for split in drawn_splits)
        for label in self.classes:
            counts[label, "train"] = max(0, counts[label, "train"] - drawn_count)
        return {
            label: {split: sizes[split] or counts[label, split] for split in SPLITS}
            for label in self.classes
        }


def resolve_sizes(sizes: Sizes, min_class_size: int, predefined_splits: set[str]) -> Sizes:
    """Derive unset `sizes` from the smallest class. None means a whole predefined split."""
    defaults = {"val": max(1, min_class_size // 10), "test": max(2, min_class_size * 15 // 100)}
    held_out_sizes = {}
    for split, default in defaults.items():
        held_out_sizes[split] = sizes[split] or (None if split in predefined_splits else default)
    held_out_count = sum(size or 0 for size in held_out_sizes.values())
    default_train_size = None if predefined_splits else max(1, min_class_size - held_out_count)
    return {"train": sizes["train"] or default_train_size, **held_out_sizes}


def _list_visible_entries(directory: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as iterator:
            entries = [entry for entry in iterator if not entry.name.startswith(HIDDEN_PREFIXES)]
    except OSError as error:
        raise ParafoveaError(f"Could not list {directory}: {error.strerror}") from error
    return sorted(entries, key=lambda entry: entry.name)


def iterate_image_paths(
    directory: Path, ancestors: tuple[str, ...] = (), extensions: Collection[str] = EXTENSIONS
) -> Iterator[str]:
    """Yield relative paths in name order, following symbolic links.

    `ancestors` holds resolved paths. A directory that contains one is a cycle, and is skipped.
    """
    real_path = os.path.realpath(directory)
    if any(Path(parent).is_relative_to(real_path) for parent in ancestors):
        return
    for entry in _list_visible_entries(directory):
        if entry.is_dir():
            nested_paths = iterate_image_paths(
                Path(entry.path), (*ancestors, real_path), extensions
            )
            yield from (f"{entry.name}/{path}" for path in nested_paths)
        elif entry.name[entry.name.rfind(".") :].lower() in extensions:
            yield entry.name


def strip_extension(path: str) -> str:
    """Return `path` in NFC without its extension, to match files across formats."""
    return unicodedata.normalize("NFC", path).rpartition(".")[0]


def list_subdirectories(directory: Path) -> list[str]:
    return [entry.name for entry in _list_visible_entries(directory) if entry.is_dir()]


def list_within_limit[Item](root: Path, files: Iterable[Item]) -> list[Item]:
    items = list(islice(files, MAX_FILES + 1))
    if len(items) > MAX_FILES:
        raise ParafoveaError(f"{root} holds more than the limit of {MAX_FILES:,} images.")
    return items


def normalize_group_name(text: str) -> str:
    """Merging two groups is safe, whereas dividing one would leak images across splits."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def resolve_classes(source: Path, labels: set[str], classes: Sequence[str] | None) -> list[str]:
    """Return the requested `classes`, or else all `labels`. `source` is named in errors."""
    if missing := [name for name in classes or () if name not in labels]:
        hint = format_suggestion(missing[0], labels)
        raise ParafoveaError(
            f"dataset.classes: {source} has no class {format_examples(list(map(repr, missing)))}."
            + hint
        )
    if len(labels) < 2:
        raise ParafoveaError(
            f"{source} needs images of at least two classes: a subdirectory for each, or a table "
            "that dataset.labels names. If the classes are one level down, set dataset.path to "
            "their parent directory."
        )
    return list(classes or sorted(labels))


def check_directory_encoding(directories: Iterable[Path]) -> None:
    """Raise for a name that is not UTF-8, since names go into tables, figures and the report."""
    escaped = {path: os.fsencode(path).decode(errors="backslashreplace") for path in directories}
    if invalid := [text for path, text in escaped.items() if not text.endswith(path.name)]:
        raise ParafoveaError(
            f"Rename these directories, whose names are not UTF-8:{format_bullet_list(invalid)}"
        )


def apply_path_splits(listing: Listing, paths: Sequence[str]) -> Listing:
    """Assign the splits that `paths` state, one path for each entry, if there are any."""
    # Most data sets state none, which their directories and one file name suffice to show.
    if not any(map(guess_path_split, {*map(posixpath.dirname, paths), *paths[:1]})):
        return listing
    splits = list(map(guess_path_split, paths))
    pairs = list(zip(listing.entries, splits, strict=True))
    labelled_splits = {(entry.label, split) for entry, split in pairs if split}
    # If no class occurs in two splits, then these words are class names, as in bus/ and train/.
    if "train" not in splits or len(labelled_splits) == len(dict(labelled_splits)):
        return listing
    if None not in splits:
        entries = [replace(entry, split=split) for entry, split in pairs]
        return replace(listing, entries=entries, predefined_splits=set(filter(None, splits)))
    if len(set(map(get_directory_split, paths)) - {None}) > 1:
        outside = [entry.path for entry, split in pairs if not split]
        raise ParafoveaError(
            f"Some images are in split directories, but {len(outside):,} are not: "
            f"{format_examples(outside)}. Move them into a split, list them in dataset.exclude, "
            "or give every image's split in a table."
        )
    return listing


def list_places365(
    root: Path, classes: Sequence[str], per_class: int, options: ListingOptions = DEFAULT_OPTIONS
) -> Listing:
    """List the first `per_class` files of each class of a Places365 copy."""
    entries = []
    for label, directory in places365.find_class_directories(root, classes).items():
        prefix = directory.relative_to(root).as_posix()
        paths = iterate_image_paths(directory, (), options.extensions)
        names = [name for name in paths if "/" not in name]
        entries += [ListingEntry(f"{prefix}/{name}", label) for name in names[:per_class]]
    return Listing(list(classes), entries)
