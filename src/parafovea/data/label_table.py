"""List a data set whose classes, and perhaps splits and groups, are in a table."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from parafovea.data import listing
from parafovea.data.error_summary import DataError, format_errors
from parafovea.data.listing import DEFAULT_OPTIONS, Listing, ListingEntry, ListingOptions
from parafovea.data.split_names import SPLITS_BY_DIRECTORY_NAME, guess_split
from parafovea.errors import ParafoveaError
from parafovea.io.user_tables import FileFinder, UserTableRow, read_table

REQUIRED_COLUMNS = ("path", "class")
OPTIONAL_COLUMNS = ("split", "group")
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _parse_label(row: UserTableRow) -> str:
    return unicodedata.normalize("NFC", row.get_text("class"))


def _get_split_values(heading: str) -> dict[str, str | None]:
    """Map the cells of the split column to splits. `is_valid` or `is_train` defines booleans."""
    values: dict[str, str | None] = {"": None, **SPLITS_BY_DIRECTORY_NAME}
    if true_split := guess_split(heading):
        false_split = "test" if true_split == "train" else "train"
        values |= {text: true_split if value else false_split for text, value in BOOLEANS.items()}
    return values


def _parse_row(
    row: UserTableRow, files: Sequence[str], split_values: Mapping[str, str | None]
) -> ListingEntry | DataError:
    """`files` are the images that match the row's path."""
    if not row.get_text("path").strip('"'):
        return "rows that name no file", f"line {row.line}"
    location = f"line {row.line}: {row.get_path('path')}"
    split = row.get_text("split").lower()
    if not files:
        return "rows whose file is not among the images", location
    if len(files) > 1:
        return "rows that match several files", f"{location} may be {' or '.join(files[:3])}"
    if split not in split_values:
        cause = "rows whose split is not train, val or test"
        if split in BOOLEANS:
            cause += ". For true and false, give the column a heading such as is_test or is_valid"
        return cause, f"{location} has {row.get_text('split')!r}"
    return ListingEntry(
        files[0],
        _parse_label(row),
        split_values[split],
        listing.normalize_group_name(row.get_text("group")),
    )


def _find_conflicts(lines_by_path: dict[str, dict[ListingEntry, int]]) -> Iterator[DataError]:
    for path, versions in lines_by_path.items():
        if len(versions) > 1:
            descriptions = (
                f"{', '.join(filter(None, (entry.label, entry.split, entry.group)))} on line {line}"
                for entry, line in islice(versions.items(), 3)
            )
            yield "files labelled in more than one way", f"{path} is {' and '.join(descriptions)}"


def _find_missing_cells(lines: dict[ListingEntry, int]) -> Iterator[DataError]:
    """Merged cells are saved as empty ones, so an empty cell may hide a value."""
    has_groups = any(entry.group for entry in lines)
    has_train = any(entry.split == "train" for entry in lines)
    for entry, line in lines.items():
        if has_groups and not entry.group:
            yield "rows without a group, though others have one", f"line {line}: {entry.path}"
        if has_train and not entry.split:
            yield "rows without a split, though others are in train", f"line {line}: {entry.path}"


def _fold_label(label: str) -> str:
    return "".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")


def _find_similar_labels(labels: set[str]) -> Iterator[DataError]:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[_fold_label(label)].append(repr(label))
    cause = "classes that may be one. Spell them alike, or name both in dataset.classes"
    yield from (
        (cause, " and ".join(variants)) for variants in spellings.values() if len(variants) > 1
    )


def _apply_split_directories(
    entries: list[ListingEntry], directories: Mapping[str, str]
) -> list[ListingEntry]:
    """Keep the entries under `directories`, each with its directory's split."""
    return [
        replace(entry, split=split)
        for entry in entries
        for split, directory in directories.items()
        if entry.path.startswith(f"{directory}/")
    ]


def list_table(
    root: Path,
    table: Path,
    columns: Mapping[str, str],
    classes: Sequence[str] | None,
    options: ListingOptions = DEFAULT_OPTIONS,
) -> Listing:
    """Images that the table does not name, or whose label is missing, are left out."""
    listing.check_directory_encoding([root])
    rows = read_table(table, REQUIRED_COLUMNS, OPTIONAL_COLUMNS, columns)
    files = listing.list_within_limit(
        root, listing.iterate_image_paths(root, (), options.extensions)
    )
    finder = FileFinder(root, files)
    split_values = _get_split_values(columns.get("split", ""))
    missing_labels = {"", *options.missing_labels} - set(classes or ())
    missing_label_count = 0
    labels = set()
    named_files = set()
    # Rows of other classes matter only where they label a selected file a second time.
    lines_by_path: dict[str, dict[ListingEntry, int]] = defaultdict(dict)
    errors = []
    for row in rows:
        matches = (
            finder.find_matches(row.get_path("path")) if row.get_text("path").strip('"') else []
        )
        named_files.update(matches)
        selected = list(filter(options.is_selected, matches))
        if matches and not selected:
            continue
        label = _parse_label(row)
        if label in missing_labels:
            missing_label_count += bool(selected)  # a row of totals or units names no image
            continue
        labels.add(label)
        entry = _parse_row(row, selected, split_values)
        if isinstance(entry, ListingEntry):
            lines_by_path[entry.path].setdefault(entry, row.line)
        elif not classes or label in classes:
            errors.append(entry)
    class_names = listing.resolve_classes(table, labels, classes)
    selected_labels = set(class_names)
    selected_lines = {
        path: lines_by_path[path]
        for path in sorted(lines_by_path)
        if any(entry.label in selected_labels for entry in lines_by_path[path])
    }
    lines = {
        entry: line for versions in selected_lines.values() for entry, line in versions.items()
    }
    errors += [*_find_conflicts(selected_lines), *_find_missing_cells(lines)]
    folded_classes = set(map(_fold_label, selected_labels))
    if not classes or any(
        _fold_label(label) in folded_classes for label in labels - selected_labels
    ):
        errors += _find_similar_labels(
            {label for label in labels if _fold_label(label) in folded_classes}
        )
    if errors:
        raise ParafoveaError(
            f"{table} cannot be used with the images in {root}:{format_errors(errors)}"
        )
    entries = list(lines)
    if options.split_directories:
        if any(entry.split for entry in entries):
            raise ParafoveaError(
                f"dataset.splits cannot be used, since {table} has a split column."
            )
        entries = _apply_split_directories(entries, options.split_directories)
    if predefined_splits := {entry.split for entry in entries if entry.split}:
        entries = [entry if entry.split else replace(entry, split="train") for entry in entries]
        predefined_splits.add("train")
    unnamed_count = sum(options.is_selected(path) for path in files if path not in named_files)
    result = Listing(class_names, entries, predefined_splits, unnamed_count, missing_label_count)
    if predefined_splits or not options.infers_splits:
        return result
    return listing.apply_path_splits(result, [entry.path for entry in entries])
