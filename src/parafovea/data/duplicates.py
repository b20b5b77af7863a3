"""Choose which file of each duplicate set to keep, and record the status of all of them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from parafovea.data.duplicate_table import DuplicateRecord, DuplicateStatus
from parafovea.data.listing import ListingEntry
from parafovea.data.near_duplicates import find_duplicate_sets
from parafovea.data.split_names import SPLITS

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ImageInfo:
    """What selection needs of one decoded image file."""

    entry: ListingEntry
    sha256: str  # of the file
    pixel_hash: str  # equal for a copy in another format
    width: int
    height: int
    file_bytes: int
    thumbnail: bytes = field(repr=False)

    @property
    def source_split(self) -> str:
        """The predefined split. Splits that are not predefined are drawn from `train`."""
        return self.entry.split or "train"

    @property
    def group_key(self) -> str:
        """An image without a group is a group of its own."""
        return self.entry.group or self.pixel_hash


def group_by[Key: Hashable](
    images: Iterable[ImageInfo], key: Callable[[ImageInfo], Key]
) -> defaultdict[Key, list[ImageInfo]]:
    groups = defaultdict(list)
    for image in images:
        groups[key(image)].append(image)
    return groups


def _group_by_pixels(images: Iterable[ImageInfo]) -> list[list[ImageInfo]]:
    return list(group_by(images, lambda image: image.pixel_hash).values())


def _find_sets(images: list[ImageInfo], detects_near_duplicates: bool) -> list[list[ImageInfo]]:
    exact_sets = _group_by_pixels(images)
    index_sets = []
    if detects_near_duplicates:
        index_sets = find_duplicate_sets([members[0].thumbnail for members in exact_sets])
    matched_indices = {index for indices in index_sets for index in indices}
    for index, members in enumerate(exact_sets):
        if len(members) > 1 and index not in matched_indices:
            index_sets.append([index])
    return [
        [image for index in indices for image in exact_sets[index]]
        for indices in sorted(index_sets)
    ]


def _rank_by_split(image: ImageInfo) -> tuple[int, ...]:
    """Of an image in two predefined splits, the held-out copy is kept."""
    return (SPLITS.index(image.source_split),)


def _rank_by_size(image: ImageInfo) -> tuple[int, ...]:
    """The original is usually the largest copy."""
    return image.width * image.height, image.file_bytes


class Deduplication:
    """Keeps one of any exact duplicates, and one of any near duplicates within `merged_splits`."""

    def __init__(
        self, images: list[ImageInfo], detects_near_duplicates: bool, merged_splits: Collection[str]
    ) -> None:
        self._sets = _find_sets(images, detects_near_duplicates)
        self.dropped_paths: dict[str, DuplicateStatus] = {}
        for members in self._sets:
            for exact_set in _group_by_pixels(members):
                self._keep_best(exact_set, _rank_by_split)
            for split in merged_splits:
                in_split = [image for image in members if image.source_split == split]
                self._keep_best(in_split, _rank_by_size)
        self.kept_images = self._exclude_dropped(images)

    def add_duplicates(self, images: Iterable[ImageInfo]) -> set[ImageInfo]:
        """Return `images` together with all their exact and near duplicates."""
        selected = set(images)
        return selected.union(
            *(members for members in self._sets if selected.intersection(members))
        )

    def drop_later_duplicates(self, images: list[ImageInfo]) -> list[ImageInfo]:
        """Return `images` in order, with only the first of each duplicate set."""
        first_members = {image: members[0] for members in self._sets for image in members}
        sets = group_by(images, lambda image: first_members.get(image, image))
        return [members[0] for members in sets.values()]

    def _exclude_dropped(self, images: list[ImageInfo]) -> list[ImageInfo]:
        return [image for image in images if image.entry.path not in self.dropped_paths]

    def _keep_best(
        self, members: list[ImageInfo], rank: Callable[[ImageInfo], tuple[int, ...]]
    ) -> None:
        candidates = self._exclude_dropped(members)
        if len({image.entry.label for image in members}) > 1:
            self.dropped_paths |= {
                image.entry.path: DuplicateStatus.CLASSES_DIFFER for image in candidates
            }
        elif candidates:
            # File names must not break ties, because the data set's fingerprint ignores them.
            best = max(
                candidates, key=lambda image: (rank(image), image.pixel_hash, image.entry.group)
            )
            self.dropped_paths |= {
                image.entry.path: DuplicateStatus.COPY for image in candidates if image is not best
            }

    def report_duplicates(self, splits_by_path: Mapping[str, str]) -> list[DuplicateRecord]:
        """Log each set and return a record per file. `splits_by_path` has the selected files."""
        all_records = []
        for set_number, members in enumerate(self._sets, 1):
            records = []
            for image in members:
                path = image.entry.path
                split = splits_by_path.get(path, "")
                status = self.dropped_paths.get(path, DuplicateStatus.KEPT)
                records.append(DuplicateRecord(set_number, path, image.entry.label, split, status))
            summary = ", ".join(f"{row.path} ({row.split or row.status})" for row in records)
            if len({row.split for row in records} - {""}) > 1:
                log.warning("one picture is in several of the given splits: %s", summary)
            else:
                log.info("one picture: %s", summary)
            all_records += records
        return all_records
