"""A checksum of a shard's pixels, which adds up to the same value for any division into shards."""

import hashlib
from bisect import bisect
from collections.abc import Sequence
from pathlib import Path

from parafovea.io import hdf5


def compute_pixel_checksums(shard: Path, boundaries: Sequence[int] = ()) -> list[int]:
    """Return a checksum for each range into which `boundaries` divide the manifest's rows."""
    checksums = [0] * (len(boundaries) + 1)
    with hdf5.open_file(shard) as file:
        images = file["images"]
        for index, row in enumerate(file["manifest_row"][:].tolist()):
            image_hash = hashlib.sha256(row.to_bytes(8))
            image_hash.update(images[index])
            checksums[bisect(boundaries, row)] += int.from_bytes(image_hash.digest()[:8])
    return [checksum % 2**64 for checksum in checksums]
