"""Decode every candidate image once, drop duplicates, and choose each split's images."""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from parafovea.compute.prefetch import prefetch_map
from parafovea.data.duplicate_table import DuplicateRecord
from parafovea.data.duplicates import Deduplication, ImageInfo, group_by
from parafovea.data.error_summary import DataError, format_errors, format_examples, format_setting
from parafovea.data.group_split import assign_groups
from parafovea.data.layout_checks import is_common
from parafovea.data.listing import Listing, ListingEntry, Sizes, resolve_sizes, strip_extension
from parafovea.data.manifest import Manifest, ManifestRow
from parafovea.data.near_duplicates import are_near_duplicates, compute_thumbnail
from parafovea.data.split_names import SPLITS
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file, hash_json
from parafovea.media.reading import read_unconverted
from parafovea.progress import track_progress

log = logging.getLogger(__name__)
MIN_SIZES = {"train": 1, "val": 1, "test": 2}  # per class
SINGLE_READ_MAX_BYTES = 2**18  # up to here, allocating a streaming buffer dominates the hashing
type Pools = dict[tuple[str, str], list[ImageInfo]]  # by class and split


@dataclass(frozen=True)
class Selection:
    manifest: Manifest
    duplicate_records: list[DuplicateRecord]


def _inspect_image(entry: ListingEntry, path: Path) -> ImageInfo:
    image, profile = read_unconverted(path)
    pixel_hash = f"{image.size}{hashlib.sha256(image.tobytes()).hexdigest()}"
    file_size = path.stat().st_size
    is_small = file_size <= SINGLE_READ_MAX_BYTES
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest() if is_small else hash_file(path)
    thumbnail = compute_thumbnail(image, profile)
    return ImageInfo(entry, sha256, pixel_hash, *image.size, file_size, thumbnail)


def inspect_images(
    root: Path, entries: list[ListingEntry], thread_count: int
) -> tuple[list[ImageInfo], list[DataError]]:
    """Decode `entries`. Return the readable images, and an error for each of the others."""

    def inspect_entry(entry: ListingEntry) -> ImageInfo | DataError:
        path = root / entry.path
        try:
            return _inspect_image(entry, path)
        except ParafoveaError as error:
            log.info("%s", error)
            # A decoder's details, such as a byte count, would give each file a distinct cause.
            cause = re.sub(r" \(.*", "", str(error).removeprefix(f"{path}: "), flags=re.S)
            summary = f"files in {root} that cannot be read, all listed in the log: {cause}"
            return summary, entry.path

    pending_results = prefetch_map(inspect_entry, entries, thread_count)
    results = list(track_progress(pending_results, len(entries), "reading images"))
    images = [result for result in results if isinstance(result, ImageInfo)]
    return images, [result for result in results if not isinstance(result, ImageInfo)]


def raise_for_errors(errors: list[DataError]) -> None:
    if errors:
        raise ParafoveaError(f"The images cannot be used:{format_errors(errors)}")


def check_shared_stems(images: list[ImageInfo]) -> None:
    """Raise if many files differ only in extension and are not copies, as with 1.jpg and 1.png."""
    pairs = []
    for first, *others in group_by(
        images, lambda image: strip_extension(image.entry.path)
    ).values():
        for other in others:
            rows = (np.frombuffer(image.thumbnail, np.uint8)[None] for image in (first, other))
            if first.pixel_hash != other.pixel_hash and not are_near_duplicates(*rows)[0]:
                pairs.append((first.entry.path, other.entry.path))
    if is_common(len(pairs), len(images)):
        examples = format_examples([" and ".join(pair) for pair in pairs])
        raise ParafoveaError(
            f"{len(pairs):,} pairs of files share a name and show different pictures, so one of "
            f"each may be a mask or a map: {examples}. "
            "Under `dataset`, write which files to use, such as "
            f"{format_setting('include', ['*' + Path(pairs[0][0]).suffix])}."
        )


def _build_pools(images: Iterable[ImageInfo]) -> Pools:
    return group_by(images, lambda image: (image.entry.label, image.source_split))


def build_manifest_row(image: ImageInfo, split: str) -> ManifestRow:
    entry = image.entry
    return ManifestRow(
        entry.path, entry.label, split, image.sha256, image.width, image.height, entry.group
    )


def build_selection(classes: list[str], pools: Pools, deduplication: Deduplication) -> Selection:
    rows = [
        build_manifest_row(image, split)
        for split in SPLITS
        for label in classes
        for image in pools[label, split]
    ]
    records = deduplication.report_duplicates({row.path: row.split for row in rows})
    return Selection(Manifest(rows), records)


def _check_image_counts(listing: Listing, pools: Pools, sizes: Sizes) -> Iterator[DataError]:
    required_counts = dict.fromkeys(SPLITS, 0)
    for split in SPLITS:
        source_split = split if split in listing.predefined_splits else "train"
        required_counts[source_split] += sizes[split] or MIN_SIZES[split]
    for label in listing.classes:
        for split, required_count in required_counts.items():
            image_count = len(pools[label, split])
            if image_count < required_count:
                location = f" in {split}" if listing.predefined_splits else ""
                yield (
                    f"classes with fewer than {required_count} distinct images{location}",
                    f"{label!r} has {image_count}",
                )


def _check_group_counts(listing: Listing, pools: Pools, sizes: Sizes) -> Iterator[DataError]:
    for label in listing.classes:
        if any(len(pools[label, split]) < (sizes[split] or 1) for split in SPLITS):
            groups = {image.group_key for split in SPLITS for image in pools[label, split]}
            counts = ", ".join(
                f"{len(pools[label, split])} of {sizes[split] or 1} for {split}" for split in SPLITS
            )
            yield (
                "classes with too few groups. Add groups, lower dataset.per_class, or give the "
                "splits yourself",
                f"class {label!r} has {len(groups)} groups, and keeping each whole gave {counts}",
            )


def split_by_rank(
    listing: Listing,
    images: list[ImageInfo],
    requested_sizes: Sizes,
    seed: int,
    errors: list[DataError],
    detects_near_duplicates: bool = True,
) -> Selection:
    """Choose images in the order of a seeded hash of their pixels or group. Sizes are per class.

    Held-out splits are drawn first, so a larger training split does not change them. `errors`
    come from decoding, and are raised together with any shortage of images.
    """
    drawn_splits = [split for split in ("test", "val") if split not in listing.predefined_splits]
    merged_splits = ["train"] if drawn_splits else []
    deduplication = Deduplication(images, detects_near_duplicates, merged_splits)
    pools = _build_pools(deduplication.kept_images)
    min_class_size = min(len(pools[label, "train"]) for label in listing.classes)
    sizes = resolve_sizes(requested_sizes, min_class_size, listing.predefined_splits)
    if shortages := list(_check_image_counts(listing, pools, sizes)):
        errors = errors + shortages
        if len(deduplication.kept_images) < len({image.pixel_hash for image in images}):
            deduplication.report_duplicates({})
            dropped_paths = deduplication.dropped_paths
            cause = (
                f"{len(dropped_paths)} files were dropped as copies, and the log lists them. "
                "If they are meant to be so alike, set dataset.duplicates to exact"
            )
            errors += [(cause, path) for path in dropped_paths]
    raise_for_errors(errors)
    held_out_sizes = {split: sizes[split] or 0 for split in drawn_splits}
    unassigned = [image for label in listing.classes for image in pools.pop((label, "train"))]
    train_size = requested_sizes["train"] or (min_class_size - sum(held_out_sizes.values())) // 2
    assignment = assign_groups(unassigned, held_out_sizes, max(1, train_size), seed)
    for split, members in assignment.items():
        for image in members:
            pools[image.entry.label, split].append(image)
    raise_for_errors(
        list(_check_group_counts(listing, pools, {**sizes, "train": requested_sizes["train"]}))
    )
    # Whole groups may have exceeded the held-out sizes.
    if sizes["train"] and not requested_sizes["train"]:
        sizes = {**sizes, "train": min(len(pools[label, "train"]) for label in listing.classes)}
    for (_, split), pool in pools.items():
        pool.sort(key=lambda image: hash_json(seed, image.pixel_hash))
        del pool[sizes[split] or len(pool) :]
    return build_selection(listing.classes, pools, deduplication)


def split_by_name(
    listing: Listing,
    images: list[ImageInfo],
    sizes: dict[str, int],
    errors: list[DataError],
    detects_near_duplicates: bool = True,
) -> Selection:
    """Fill train, val and test in the order of file names, as the papers do.

    Exact duplicates shorten the training split. The arguments are those of `split_by_rank`.
    """
    deduplication = Deduplication(images, detects_near_duplicates, merged_splits=[])
    listed_pools = _build_pools(images)
    distinct_pools = _build_pools(deduplication.kept_images)
    required_count = sum(sizes.values())
    held_out_count = sizes["val"] + sizes["test"]
    selected_pools = {}
    for label in listing.classes:
        pool = distinct_pools[label, "train"]
        listed_count = len(listed_pools[label, "train"])
        if listed_count < required_count or len(pool) <= held_out_count:
            cause = f"classes with fewer than {required_count} images, or too few distinct ones"
            errors.append((cause, f"{label!r} has {listed_count} images, {len(pool)} distinct"))
        selected_pools[label, "train"] = pool[:-held_out_count]
        selected_pools[label, "val"] = pool[-held_out_count : -sizes["test"]]
        selected_pools[label, "test"] = pool[-sizes["test"] :]
    raise_for_errors(errors)
    return build_selection(listing.classes, selected_pools, deduplication)
