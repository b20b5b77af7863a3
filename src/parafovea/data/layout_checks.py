"""Refuse a directory layout that has more than one interpretation, and name the setting to add."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from parafovea.data.error_summary import format_examples, format_setting
from parafovea.data.listing import Listing, resolve_sizes, strip_extension
from parafovea.data.settings import Dataset
from parafovea.data.split_names import SPLITS, guess_split, split_into_words
from parafovea.errors import ParafoveaError

# Words that mark an image as derived from a photograph, in the singular.
DERIVED_WORDS = {"mask", "map", "seg", "segmentation", "annotation", "label", "gt", "groundtruth"}
DERIVED_WORDS |= {"depth", "saliency", "heatmap", "fixation", "trimap", "thumb", "thumbnail"}
CONTAINER_NAMES = {"image", "images", "img", "imgs", "jpegimages", "stimuli"}
MIN_DERIVED_FRACTION = 0.1  # below this, a pattern in file names may be a coincidence
MIN_UNIQUE_FRACTION = 0.9  # of subdirectory names, for them to be nested classes
_DERIVED_WORD = re.compile("|".join(sorted(DERIVED_WORDS)), re.IGNORECASE)
_SUFFIX = re.compile(r"(?<=[\W_\d])[^\W\d_]+$")
_SEPARATORS = " ._-"
type Subdirectories = Mapping[str, Counter[str]]  # image counts by class; "" is the class itself


def is_common(count: int, total_count: int) -> bool:
    return count >= max(2, MIN_DERIVED_FRACTION * total_count)


def _find_derived_word(name: str) -> str | None:
    words = split_into_words(name) if _DERIVED_WORD.search(name) else []
    return next((word for word in words if word.removesuffix("s") in DERIVED_WORDS), None)


def _is_numbered(name: str) -> bool:
    return any(character.isdigit() for character in name)


def _list_paths_in_classes(listing: Listing) -> Iterator[tuple[str, str, str]]:
    """Yield each image's class, path, and path relative to its class directory."""
    for entry in listing.entries:
        yield entry.label, entry.path, listing.get_path_in_class(entry)


def _count_subdirectories(listing: Listing) -> Subdirectories:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for label, _, path in _list_paths_in_classes(listing):
        directory, separator, _ = path.partition("/")
        counts[label][directory if separator else ""] += 1
    return counts


def _guess_split_directories(subdirectories: Subdirectories, has_groups: bool) -> dict[str, str]:
    """Return a value for `dataset.splits` if the top-level directories appear to be splits."""
    splits = {label: split for label in subdirectories if (split := guess_split(label))}
    is_nested = all("" not in subdirectories[label] for label in splits)
    other_count = len(subdirectories) - len(splits)
    if len(set(splits.values())) > 1 and other_count <= (len(splits) if is_nested else 0):
        return {split: label for label, split in splits.items()}
    # Under any other names, splits have the same subdirectories and unequal sizes.
    labels = sorted(subdirectories, key=lambda label: -subdirectories[label].total())
    names = subdirectories[labels[0]].keys()
    if has_groups or not 2 <= len(labels) <= len(SPLITS) or len(names) < 2 or "" in names:
        return {}
    is_repeated = all(subdirectories[label].keys() == names for label in labels)
    is_unequal = subdirectories[labels[0]].total() >= 2 * subdirectories[labels[-1]].total()
    if is_repeated and (splits or (is_unequal and not any(map(_is_numbered, names)))):
        return dict(zip(("train", "test", "val"), labels, strict=False))
    return {}


def _has_nested_classes(subdirectories: Subdirectories) -> bool:
    """Subdirectories that are numbered, or that recur across classes, are taken for groups."""
    names = [name for counts in subdirectories.values() for name in counts]
    if "" in names or len(names) == len(subdirectories):
        return False
    is_unique = len(set(names)) >= MIN_UNIQUE_FRACTION * len(names)
    return is_unique and not all(map(_is_numbered, names))


def _check_class_level(root: Path, listing: Listing, has_groups: bool) -> Iterator[str]:
    subdirectories = _count_subdirectories(listing)
    if len(subdirectories) < 2:
        return
    labels = list(subdirectories)
    names = {name for counts in subdirectories.values() for name in counts}
    keep_classes = f"If they are the classes, write {format_setting('classes', listing.classes)}."
    containers = [label for label in labels if label.lower() in CONTAINER_NAMES]
    splits = (
        {} if listing.predefined_splits else _guess_split_directories(subdirectories, has_groups)
    )
    if splits:
        for split, label in splits.items():
            if list(subdirectories[label]) == [label]:  # an archive extracted into its own name
                splits[split] = f"{label}/{label}"
        yield (
            f"{', '.join(splits.values())} appear to be splits. If so, write "
            f"{format_setting('splits', splits)}. {keep_classes}"
        )
    elif containers:
        yield (
            f"{', '.join(labels)} appear to be kinds of files. If so, set dataset.path to the "
            f"directory that holds the classes, such as {root / containers[0]}, or name a table "
            f"in dataset.labels. {keep_classes}"
        )
    elif has_groups or listing.has_splits_in_classes:
        return
    elif _has_nested_classes(subdirectories):
        nested = [f"{label}/{name}" for label in labels for name in subdirectories[label]]
        yield (
            f"The top-level directories hold only subdirectories. {keep_classes} If the "
            f"subdirectories are groups, write `groups: true`. If the classes are one level down, "
            f"write {format_setting('classes', nested)}."
        )
    elif len(names) > 1 and "" not in names and not any(map(_is_numbered, names)):
        prefixes = {label.rstrip("0123456789") for label in labels}
        if len(prefixes) == 1 and all(map(_is_numbered, labels)) and prefixes != {""}:
            yield (
                f"{format_examples(labels)} appear to be parts of one data set, with the classes "
                f"one level down. If so, set dataset.path to one part, name the parts in "
                f"dataset.splits, or name a table in dataset.labels. {keep_classes}"
            )


def _find_derived_images(listing: Listing) -> dict[str, list[str]]:
    """Return the paths of apparent masks and maps, by a pattern for `dataset.exclude`."""
    images = list(_list_paths_in_classes(listing))
    stems = {(label, strip_extension(path.rpartition("/")[2])) for label, _, path in images}
    by_directory, by_name = defaultdict(list), defaultdict(list)
    certain_patterns = set()
    photograph_labels = set()
    for label, full_path, path in images:
        *directories, name = path.split("/")
        stem = strip_extension(name)
        suffix = match[0] if (match := _SUFFIX.search(stem)) else ""
        original = stem.removesuffix(suffix).rstrip(_SEPARATORS)
        if directory := next(filter(_find_derived_word, directories), None):
            by_directory[f"*/{directory}/*"].append((label, full_path))
        elif suffix and suffix.lower() != "copy" and (label, original) in stems:
            pattern = f"*{stem.removeprefix(original)}.*"
            by_name[pattern].append((label, full_path))
            if _find_derived_word(suffix):
                certain_patterns.add(pattern)
        elif (word := _find_derived_word(stem)) and word.removesuffix("s") not in label.lower():
            by_name[f"*{word}*.*"].append((label, full_path))
        else:
            photograph_labels.add(label)
    derived = {}
    for pattern, matches in (by_directory | by_name).items():
        paths = [path for label, path in matches if label in photograph_labels]
        is_certain = pattern in by_directory or pattern in certain_patterns
        if paths and (is_certain or is_common(len(paths), len(images))):
            derived[pattern] = paths
    return derived


def _check_derived_images(listing: Listing, exclude: Sequence[str]) -> Iterator[str]:
    if derived := _find_derived_images(listing):
        paths = [path for paths in derived.values() for path in paths]
        yield (
            f"{len(paths):,} images appear to be masks, maps or other versions of the photographs: "
            f"{format_examples(paths)}. To leave them out, write "
            f"{format_setting('exclude', [*exclude, *derived])}. To use them, write "
            f"{format_setting('include', ['*'])}."
        )


def _check_class_sizes(listing: Listing, dataset: Dataset) -> Iterator[str]:
    counts = Counter(entry.label for entry in listing.entries)
    smallest = min(listing.classes, key=counts.__getitem__)
    other_count = counts.total() - counts[smallest]
    used_count = counts[smallest] * (len(listing.classes) - 1)
    if 2 * used_count >= other_count:
        return
    mean_count = other_count / (len(listing.classes) - 1)
    large = [label for label in listing.classes if 2 * counts[label] >= mean_count]
    sizes = resolve_sizes(dataset.split_sizes, counts[smallest], set())
    held_out = {"val": sizes["val"], "test": sizes["test"]}
    alternative = f" To leave out the small classes, write {format_setting('classes', large)}."
    yield (
        f"Class {smallest!r} has {counts[smallest]:,} images. Classes get equal numbers, so the "
        f"others would use only {used_count:,} of their {other_count:,}. To accept that, write "
        f"{format_setting('per_class', held_out)}.{alternative if len(large) > 1 else ''}"
    )


def check_layout(root: Path, listing: Listing, dataset: Dataset) -> None:
    """Raise unless the names are unambiguous, or `dataset` has the settings that decide."""
    checks = []
    if not (dataset.labels or dataset.include):
        checks.append(_check_derived_images(listing, dataset.exclude))
    if not (dataset.labels or dataset.classes):
        checks.append(_check_class_level(root, listing, dataset.groups))
    is_balanced = not (listing.predefined_splits or dataset.test_only)
    if is_balanced and not (dataset.classes or dataset.fixed_sizes):
        checks.append(_check_class_sizes(listing, dataset))
    # Each cause distorts the checks after it, so only the first is reported.
    if error := next(chain(*checks), None):
        raise ParafoveaError(f"The images in {root} need a setting under `dataset`. {error}")
