"""The cache keys and manifest rows of a study whose test set has grown.

Each growth appends rows to the manifest, so an earlier manifest is a prefix of a later one. The
cache key of an artifact that contains test images lists all sizes so far. That of a network or a
fit lists none, and neither does any key of a study that has not grown.
"""

from collections.abc import Mapping, Sequence
from typing import Any

TEST_SIZES = "test_sizes"


def replace_test_sizes(cache_key: Mapping[str, Any], sizes: Sequence[int]) -> dict[str, Any]:
    """Return `cache_key` for the test `sizes` per class. Fewer than two give the initial key."""
    initial_key = {name: value for name, value in cache_key.items() if name != TEST_SIZES}
    return initial_key | ({TEST_SIZES: list(sizes)} if len(sizes) > 1 else {})


def list_growth_keys(cache_key: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return `cache_key` as it was at each size. The first is the initial key."""
    sizes = cache_key.get(TEST_SIZES, [0])
    return [replace_test_sizes(cache_key, sizes[: index + 1]) for index in range(len(sizes))]


def list_row_counts(sizes: Sequence[int], class_count: int, row_count: int) -> list[int]:
    """Return the manifest's length at each of the test `sizes`. `row_count` is the last."""
    return [row_count - class_count * (sizes[-1] - size) for size in sizes] or [row_count]
