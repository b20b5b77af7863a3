"""Select the images of a data set with `test_only`, which has no training split."""

from parafovea.data.duplicates import Deduplication, ImageInfo, group_by
from parafovea.data.error_summary import DataError
from parafovea.data.group_split import assign_groups
from parafovea.data.listing import Listing, Sizes
from parafovea.data.selection import MIN_SIZES, Selection, build_selection, raise_for_errors
from parafovea.io.files import hash_json


def select_held_out_images(
    listing: Listing,
    images: list[ImageInfo],
    sizes: Sizes,
    seed: int,
    errors: list[DataError],
    detects_near_duplicates: bool,
) -> Selection:
    """Draw any validation images, and test on the rest. The arguments are `split_by_rank`'s."""
    deduplication = Deduplication(images, detects_near_duplicates, merged_splits=["train"])
    required_counts = {"val": sizes["val"] or 0, "test": sizes["test"] or MIN_SIZES["test"]}
    assignment = assign_groups(
        deduplication.kept_images, {"val": required_counts["val"]}, required_counts["test"], seed
    )
    pools = {(label, "train"): list[ImageInfo]() for label in listing.classes}
    for split, members in (("val", assignment["val"]), ("test", assignment["train"])):
        ranked = sorted(members, key=lambda image: hash_json(seed, image.pixel_hash))
        images_by_label = group_by(ranked, lambda image: image.entry.label)
        for label in listing.classes:
            pools[label, split] = images_by_label[label][: sizes[split]]
            if (count := len(pools[label, split])) < required_counts[split]:
                cause = f"classes with fewer than {required_counts[split]} distinct {split} images"
                errors = [*errors, (cause, f"{label!r} has {count}")]
    raise_for_errors(errors)
    return build_selection(listing.classes, pools, deduplication)
