"""The batches in which a shard is rendered.

Rounding depends on the length of an image's batch. Each row keeps its length whether or not other
rows are copied from stored shards, so that a deleted shard is rendered again with the same pixels.
"""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched


@dataclass(frozen=True)
class Batching:
    """A batch ends at each multiple of `batch_size`, and at each of `boundaries`."""

    rows: Sequence[int]  # of the shard
    batch_size: int
    boundaries: Sequence[int]  # the manifest's lengths before each growth

    @cached_property
    def length_by_row(self) -> dict[int, int]:
        batch_ids = [(row // self.batch_size, bisect(self.boundaries, row)) for row in self.rows]
        lengths = Counter(batch_ids)
        return {row: lengths[batch_id] for row, batch_id in zip(self.rows, batch_ids, strict=True)}

    def build_batches(self, rows: Iterable[int]) -> list[list[int]]:
        """Pack `rows` into batches of their lengths. A repeated row pads an incomplete batch."""
        rows_by_length = defaultdict(list)
        for row in rows:
            rows_by_length[self.length_by_row[row]].append(row)
        batches: list[list[int]] = []
        for length, members in rows_by_length.items():
            padding_count = -len(members) % length
            batches += map(
                list, batched(members + members[-1:] * padding_count, length, strict=True)
            )
        return batches
