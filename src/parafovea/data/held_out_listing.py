"""List a data set with `test_only`. The Snakefile imports this module, so it needs no NumPy."""

from collections import Counter
from dataclasses import replace

from parafovea.data.listing import Listing, Sizes
from parafovea.data.split_names import SPLITS


def restrict_to_held_out_split(listing: Listing) -> Listing:
    """Keep the last predefined split, as a classifier may have been trained on the others."""
    used_splits = {entry.split for entry in listing.entries}
    source_split = next((split for split in reversed(SPLITS) if split in used_splits), None)
    entries = [
        replace(entry, split=None) for entry in listing.entries if entry.split == source_split
    ]
    return replace(listing, entries=entries, predefined_splits=set())


def estimate_held_out_sizes(listing: Listing, sizes: Sizes) -> dict[str, dict[str, int]]:
    """Return the image count by class and split, assuming that there are no duplicates."""
    counts = Counter(entry.label for entry in listing.entries)
    val_size = sizes["val"] or 0
    return {
        label: {
            "train": 0,
            "val": val_size,
            "test": sizes["test"] or max(0, counts[label] - val_size),
        }
        for label in listing.classes
    }
