"""Extend a manifest's test split with images that it does not use."""

from collections.abc import Sequence
from itertools import pairwise

from parafovea.data.duplicates import Deduplication, ImageInfo, group_by
from parafovea.data.error_summary import check_unused_counts
from parafovea.data.listing import Listing
from parafovea.data.manifest import Manifest
from parafovea.data.selection import Selection, build_manifest_row
from parafovea.data.split_names import SPLITS
from parafovea.io.files import hash_json


def _list_unrelated_images(
    manifest: Manifest, images: list[ImageInfo], deduplication: Deduplication
) -> list[ImageInfo]:
    """Omit the manifest's images and its training and validation groups, with their duplicates."""

    def list_matching_images(splits: Sequence[str]) -> set[ImageInfo]:
        hashes = {row.sha256 for row in manifest.rows if row.split in splits}
        return deduplication.add_duplicates(image for image in images if image.sha256 in hashes)

    used_images = list_matching_images(SPLITS)
    seen_groups = {image.group_key for image in list_matching_images(("train", "val"))}
    # A copy under another group name shows a picture of the seen group too.
    group_members = [image for image in images if image.group_key in seen_groups]
    used_images.update(deduplication.add_duplicates(group_members))
    return [image for image in deduplication.kept_images if image not in used_images]


def grow_test_split(
    manifest: Manifest,
    listing: Listing,
    images: list[ImageInfo],
    sizes: Sequence[int],
    seed: int,
    detects_near_duplicates: bool,
) -> Selection:
    """Append test rows for each of `sizes` after the first, which is the manifest's per class."""
    source_split = "test" if "test" in listing.predefined_splits else "train"
    merged_splits = [] if {"val", "test"} <= listing.predefined_splits else ["train"]
    deduplication = Deduplication(images, detects_near_duplicates, merged_splits)
    candidates = [
        image
        for image in _list_unrelated_images(manifest, images, deduplication)
        if image.source_split == source_split
    ]
    candidates.sort(key=lambda image: hash_json(seed, image.pixel_hash))
    pools = group_by(
        deduplication.drop_later_duplicates(candidates), lambda image: image.entry.label
    )
    unused_counts = {label: len(pools[label]) for label in manifest.classes}
    check_unused_counts(unused_counts, sizes[-1] - sizes[0] if sizes else 0)
    rows = list(manifest.rows)
    for previous_size, size in pairwise(sizes):
        added = slice(previous_size - sizes[0], size - sizes[0])
        for label in manifest.classes:
            rows += [build_manifest_row(image, "test") for image in pools[label][added]]
    records = deduplication.report_duplicates({row.path: row.split for row in rows})
    return Selection(Manifest(rows), records)
