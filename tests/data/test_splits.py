"""Seeded properties of the splits, on in-memory image records."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest

from parafovea.data.duplicate_table import DuplicateStatus
from parafovea.data.duplicates import ImageInfo
from parafovea.data.listing import SPLITS, Listing, ListingEntry
from parafovea.data.near_duplicates import THUMBNAIL_BYTES
from parafovea.data.selection import split_by_name, split_by_rank
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_json

CLASSES = ["a", "b", "c"]
DEFAULT_SIZES = dict.fromkeys(SPLITS)
SIZES = {"train": 20, "val": 4, "test": 6}


def build_image(scene, label, copy=0, group="", split=None):
    """A higher `copy` index gives a narrower image, and other noise of one level."""
    thumbnail = np.random.default_rng(scene).integers(2, 254, THUMBNAIL_BYTES)
    thumbnail += np.random.default_rng(copy).integers(-1, 2, THUMBNAIL_BYTES)
    name = f"{scene}-{copy}"
    entry = ListingEntry(f"{label}/{name}", label, split, group)
    return ImageInfo(entry, name, name, 99 - copy, 99, 1, thumbnail.astype(np.uint8).tobytes())


def build_dataset(seed, groups=0):
    generator = np.random.default_rng(seed)
    images = []
    for scene in range(1000 * seed, 1000 * seed + 200):
        label = CLASSES[generator.integers(3)]
        for copy in range(generator.choice([1, 1, 2, 3])):
            group = f"g{generator.integers(groups)}" if groups else ""
            images.append(build_image(scene, label, copy, group))
    return images


def select_images(images, sizes=DEFAULT_SIZES, seed=0, detects_near_duplicates=True):
    entries = [image.entry for image in images]
    listing = Listing(CLASSES, entries, {entry.split for entry in entries} - {None})
    return split_by_rank(listing, images, sizes, seed, [], detects_near_duplicates)


def get_splits(selection):
    return {row.path: row.split for row in selection.manifest.rows}


def parse_scene(path):
    return path[2:].split("-")[0]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("groups", [0, 15, 60])
@pytest.mark.parametrize("sizes", [DEFAULT_SIZES, SIZES])
def test_splits_are_balanced_and_share_no_duplicate_or_group(seed, groups, sizes):
    images = build_dataset(seed, groups)
    rows = select_images(images, sizes, seed).manifest.rows
    assert len({parse_scene(row.path) for row in rows}) == len(rows)
    groups_by_path = {image.entry.path: image.entry.group for image in images}
    splits_by_group = defaultdict(set)
    for row in rows:
        splits_by_group[groups_by_path[row.path] or row.path].add(row.split)
    assert {len(splits) for splits in splits_by_group.values()} == {1}
    counts = Counter((row.split, row.label) for row in rows)
    for split in SPLITS:
        assert {counts[split, label] for label in CLASSES} == {sizes[split] or counts[split, "a"]}
    assert counts["train", "a"] > counts["test", "a"] > counts["val", "a"] > 0
    assert select_images(images[::-1], sizes, seed).manifest.rows == rows


@pytest.mark.parametrize("seed", range(4))
def test_without_groups_the_order_is_the_seeded_hash_of_the_pixels(seed):
    images = build_dataset(seed)
    originals = [image for image in images if image.pixel_hash.endswith("-0")]
    expected = {}
    for label in CLASSES:
        class_images = [image for image in originals if image.entry.label == label]
        class_images.sort(key=lambda image: hash_json(seed, image.pixel_hash))
        order = ["test"] * 6 + ["val"] * 4 + ["train"] * 20
        expected |= {
            image.entry.path: split for image, split in zip(class_images, order, strict=False)
        }
    assert get_splits(select_images(images, SIZES, seed)) == expected


@pytest.mark.parametrize("seed", range(4))
def test_adding_an_image_reassigns_few_images(seed):
    images = build_dataset(seed)
    before = get_splits(select_images(images, SIZES, seed))
    for scene in range(10**6, 10**6 + 8):
        after = get_splits(select_images([*images, build_image(scene, "a")], SIZES, seed))
        assert len(before.items() - after.items()) <= 3
    first = images[0].entry
    copy = build_image(int(parse_scene(first.path)), first.label, copy=9)
    assert get_splits(select_images([*images, copy], SIZES, seed)) == before


@pytest.mark.parametrize("seed", range(4))
def test_adding_an_image_to_a_group_reassigns_few_groups(seed):
    images = build_dataset(seed, groups=60)

    def get_group_splits(images):
        return {row.group: row.split for row in select_images(images, SIZES, seed).manifest.rows}

    before = get_group_splits(images)
    for number in range(0, 64, 7):
        after = get_group_splits([*images, build_image(10**6, "a", group=f"g{number}")])
        assert sum(after.get(group, split) != split for group, split in before.items()) <= 4


def test_large_group_is_assigned_to_train():
    images = [
        build_image(n, CLASSES[n % 3], group="most" if n < 240 else f"g{n // 6}")
        for n in range(360)
    ]
    for seed in range(8):
        rows = select_images(images, seed=seed).manifest.rows
        assert {row.split for row in rows if row.group == "most"} == {"train"}


def test_rejects_too_few_groups():
    images = [build_image(n, CLASSES[n % 3], group=f"g{n % 2}") for n in range(90)]
    with pytest.raises(ParafoveaError, match="class 'a' has 2 groups"):
        select_images(images)


def test_near_duplicates_across_classes_are_dropped_unless_exact_mode():
    images = [build_image(n, CLASSES[n % 3]) for n in range(30)] + [build_image(0, "b", copy=1)]
    statuses = {copy.path: copy.status for copy in select_images(images).duplicate_records}
    assert statuses == dict.fromkeys(["a/0-0", "b/0-1"], DuplicateStatus.CLASSES_DIFFER)
    assert select_images(images, detects_near_duplicates=False).duplicate_records == []
    similar_images = [
        build_image(n, label, copy) for n in range(9) for copy, label in enumerate(CLASSES)
    ]
    with pytest.raises(ParafoveaError, match="27 files were dropped .* dataset.duplicates"):
        select_images(similar_images)
    assert len(get_splits(select_images(similar_images, detects_near_duplicates=False))) == 27


def test_predefined_splits_are_preserved_and_duplicates_recorded(caplog):
    images = [build_image(n, CLASSES[n % 3], split=SPLITS[n // 9]) for n in range(27)]
    images += [build_image(18, "a", 1, split="train"), build_image(0, "a", 1, split="train")]
    selection = select_images(images)
    assert get_splits(selection) == {image.entry.path: image.entry.split for image in images}
    assert [(row.set_number, row.path, row.split) for row in selection.duplicate_records][2:] == [
        (2, "a/18-0", "test"),
        (2, "a/18-1", "train"),
    ]
    assert "several of the given splits: a/18-0 (test), a/18-1 (train)" in caplog.text


@pytest.mark.parametrize("seed", range(4))
def test_val_drawn_from_predefined_train_shares_no_duplicate(seed):
    images = [
        replace(image, entry=replace(image.entry, split="train")) for image in build_dataset(seed)
    ]
    images += [build_image(10**6 + n, CLASSES[n % 3], split="test") for n in range(6)]
    splits = get_splits(select_images(images, seed=seed))
    assert len(set(map(parse_scene, splits))) == len(splits) == 206


def test_split_by_name_keeps_and_records_near_duplicates():
    images = [build_image(n, CLASSES[n % 3]) for n in range(11)] + [build_image(2, "c", copy=1)]
    listing = Listing(CLASSES, [image.entry for image in images])
    selection = split_by_name(listing, images, {"train": 1, "val": 1, "test": 2}, [])
    assert len(selection.manifest.rows) == 12
    assert [(row.path, row.split) for row in selection.duplicate_records] == [
        ("c/2-0", "train"),
        ("c/2-1", "test"),
    ]
