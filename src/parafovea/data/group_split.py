"""Assign whole groups of images to splits."""

from collections import Counter
from collections.abc import Mapping

from parafovea.data.duplicates import ImageInfo, group_by
from parafovea.io.files import hash_json


def assign_groups(
    images: list[ImageInfo], held_out_sizes: Mapping[str, int], train_size: int, seed: int
) -> dict[str, list[ImageInfo]]:
    """Return the images by split. Sizes are per class, and `train` gets all unassigned images.

    Splits are filled in the order of `held_out_sizes`, each to at least its size if possible, from
    groups in a seeded order that no other group affects. A group is skipped if taking it would
    leave one of its classes too few images for the later splits plus `train_size`. A second pass
    reserves only one training image.
    """
    groups = group_by(images, lambda image: image.group_key)
    unassigned = [groups[key] for key in sorted(groups, key=lambda key: hash_json(seed, key))]
    image_counts = Counter(image.entry.label for image in images)  # unassigned, by class
    group_counts = Counter(
        label for group in unassigned for label in {image.entry.label for image in group}
    )
    assignment: dict[str, list[ImageInfo]] = {}
    for index, (split, size) in enumerate(held_out_sizes.items()):
        later_sizes = list(held_out_sizes.values())[index + 1 :]
        deficits = Counter(dict.fromkeys(image_counts, size))
        assignment[split] = []
        for reserved_count in (train_size, 1):
            skipped = []
            for group in unassigned:
                is_needed = any(deficits[image.entry.label] > 0 for image in group)
                counts = Counter(image.entry.label for image in group) if is_needed else None
                if counts and all(
                    image_counts[label] - count >= sum(later_sizes) + reserved_count
                    and group_counts[label] > len(later_sizes) + 1
                    for label, count in counts.items()
                ):
                    assignment[split] += group
                    deficits.subtract(counts)
                    image_counts.subtract(counts)
                    group_counts.subtract(counts.keys())
                else:
                    skipped.append(group)
            unassigned = skipped
    return assignment | {"train": [image for group in unassigned for image in group]}
