"""List a data set whose classes, and perhaps splits and groups, are directories."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from parafovea.data.error_summary import format_setting
from parafovea.data.listing import (
    DEFAULT_OPTIONS,
    Listing,
    ListingEntry,
    ListingOptions,
    apply_path_splits,
    check_directory_encoding,
    list_subdirectories,
    list_within_limit,
    normalize_group_name,
    resolve_classes,
)
from parafovea.data.split_names import SPLITS, SPLITS_BY_DIRECTORY_NAME
from parafovea.errors import ParafoveaError


def _list_selected_directories(root: Path, parent: str, options: ListingOptions) -> list[str]:
    """Return paths relative to `root`. Patterns remove a directory along with its last image."""
    paths = [f"{parent}/{name}".lstrip("/") for name in list_subdirectories(root / parent)]
    return [p for p in paths if not options.has_patterns or any(options.list_images(root, p))]


def _find_split_directories(root: Path, options: ListingOptions) -> dict[str, str | None]:
    """Return the split of each parent of class directories. The parent "" is `root`."""
    if options.split_directories:
        return {directory: split for split, directory in options.split_directories.items()}
    names = _list_selected_directories(root, "", options)
    splits: dict[str, str | None] = {n: SPLITS_BY_DIRECTORY_NAME.get(n.lower()) for n in names}
    named = {name: split for name, split in splits.items() if split}
    # Beside bus/ and tram/, train/ is a class.
    if "train" not in named.values() or (len(named) == 1 and len(names) > 1):
        return {"": None}
    if others := [n for n in names if n not in named and any(options.list_images(root, n))]:
        raise ParafoveaError(
            f"{root} has the split directories {', '.join(named)}, but also images in "
            f"{', '.join(others)}. Move those into a split, or write "
            f"{format_setting('exclude', [*options.exclude, *(f'{n}/*' for n in others)])} under "
            "`dataset`."
        )
    return dict(named) if len(named) > 1 else dict.fromkeys(named)


def _list_class_directories(
    root: Path, parent: str, classes: Sequence[str], options: ListingOptions, prefix: str = ""
) -> Iterator[tuple[str, str]]:
    """Yield each subdirectory and its label, descending where `classes` has a nested name."""
    for directory in _list_selected_directories(root, parent, options):
        label = prefix + unicodedata.normalize("NFC", directory.rpartition("/")[2])
        yield directory, label
        if any(name.startswith(f"{label}/") for name in classes):
            yield from _list_class_directories(root, directory, classes, options, f"{label}/")


def _check_split_classes(
    root: Path,
    labels: Mapping[str, set[str]],
    splits: Mapping[str, str | None],
    options: ListingOptions,
) -> None:
    """Raise for a split directory that has none of the training classes, as in a competition."""
    train_labels = {
        label for parent in splits if splits[parent] == "train" for label in labels[parent]
    }
    for parent in (parent for parent, split in splits.items() if split):
        if train_labels.isdisjoint(labels[parent]):
            exclusion = format_setting("exclude", [*options.exclude, f"{parent}/*"])
            remedy = (
                "remove it from dataset.splits"
                if options.split_directories
                else f"write {exclusion} under `dataset`"
            )
            alternative = f" To take that split from the training images, {remedy}."
            raise ParafoveaError(
                f"{root / parent} has no class directories. Move its images into directories named "
                f"after the classes, or name a table in dataset.labels."
                f"{alternative if train_labels else ''}"
            )


def list_directory(
    root: Path,
    classes: Sequence[str] | None,
    groups: bool = False,
    options: ListingOptions = DEFAULT_OPTIONS,
) -> Listing:
    """List class directories, either in `root` or in its split directories.

    With `groups`, each subdirectory of a class is a group, identified by name across classes.
    """
    splits = _find_split_directories(root, options)
    nested_classes = [name for name in classes or () if "/" in name]
    directories = []  # each class directory's path, label and split
    labels_by_parent: dict[str, set[str]] = {parent: set() for parent in splits}
    for parent, split in splits.items():
        for path, label in _list_class_directories(root, parent, nested_classes, options):
            directories.append((path, label, split))
            labels_by_parent[parent].add(label)
    _check_split_classes(root, labels_by_parent, splits, options)
    labels = {label for _, label, _ in directories}
    selected = [item for item in directories if classes is None or item[1] in classes]
    # A requested class that is missing may be one of the undecodable names.
    checked = selected if labels.issuperset(classes or ()) else directories
    check_directory_encoding([root, *(root / prefix for prefix, _, _ in checked)])
    names = resolve_classes(root, labels, classes)

    def list_entries(prefix: str, label: str, split: str | None) -> Iterator[ListingEntry]:
        for path in options.list_images(root, prefix):
            directory, separator, _ = path.removeprefix(f"{prefix}/").partition("/")
            yield ListingEntry(
                path, label, split, normalize_group_name(directory) if groups and separator else ""
            )

    entries = list_within_limit(root, (entry for item in selected for entry in list_entries(*item)))
    if groups and not any(entry.group for entry in entries):
        raise ParafoveaError(
            f"dataset.groups: {root} has no subdirectories in its class directories."
        )
    # Under a single train/, entries have no split and still lie one level down.
    depths = {split: len(Path(parent).parts) for parent, split in splits.items()}
    listing = Listing(names, entries, set(filter(None, splits.values())), class_depths=depths)
    if listing.predefined_splits or groups or not options.infers_splits:
        return listing
    listing = apply_path_splits(listing, list(map(listing.get_path_in_class, entries)))
    depths = dict.fromkeys((None, *SPLITS), depths[None])
    return replace(
        listing, class_depths=depths, has_splits_in_classes=bool(listing.predefined_splits)
    )
