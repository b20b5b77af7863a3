"""Copy rendered images into a new shard from the stored shards that have them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import h5py
import numpy as np

from parafovea.data.batching import Batching
from parafovea.data.manifest import Manifest
from parafovea.errors import ParafoveaError
from parafovea.io import hdf5
from parafovea.jobs import Artifact
from parafovea.planner.artifact_store import StoredArtifact
from parafovea.stages.reuse import ReuseFinder


class ShardFiller:
    """Fills the dataset `images` of a new shard. `missing_rows` remain to be rendered."""

    def __init__(
        self,
        shard: Artifact,
        images: h5py.Dataset,
        batching: Batching,
        fitted_values: Sequence[float],
    ) -> None:
        self.missing_rows = set(batching.rows)
        self._finder = ReuseFinder(shard)
        self._images = images
        self._batching = batching
        self._fitted_values = list(fitted_values)
        images.attrs.update(
            batch_size=batching.batch_size,
            batch_boundaries=np.array(batching.boundaries, np.int64),
            fitted_values=self._fitted_values,
        )

    def copy_earlier_sizes(self) -> None:
        """Copy the rows that the study had before it grew. This holds for every transform."""
        for stored in filter(self._finder.is_intact, self._finder.list_earlier_sizes()):
            with hdf5.open_file(stored.path) as file:
                rows = enumerate(file["manifest_row"][:].tolist())
                matches = {row: index for index, row in rows if row in self.missing_rows}
                self._copy_images(stored, file["images"], matches)

    def copy_other_selections(self, manifest: Manifest) -> None:
        """Copy by source file, for a transform whose result depends on no other image."""
        read_manifest = cache(Manifest.read)
        for stored, manifest_path in self._finder.list_other_selections():
            if not self.missing_rows:
                return
            # A file that is damaged, or that its study has moved since, is a cache miss.
            with suppress(OSError, ParafoveaError), hdf5.open_file(stored.path) as file:
                indices = self._index_images(file, read_manifest(manifest_path))
                keys = {
                    row: (manifest.rows[row].sha256, self._batching.length_by_row[row])
                    for row in self.missing_rows
                }
                matches = {row: indices[key] for row, key in keys.items() if key in indices}
                self._copy_images(stored, file["images"], matches)

    def _index_images(self, file: h5py.File, manifest: Manifest) -> dict[tuple[str, int], int]:
        """Return a stored shard's indices by source hash and batch length, if it has this fit."""
        attributes = file["images"].attrs  # formats 1 and 2 have none
        if list(attributes.get("fitted_values", ())) != self._fitted_values:
            return {}
        batching = Batching(
            file["manifest_row"][:].tolist(),
            attributes.get("batch_size", self._batching.batch_size),
            list(attributes.get("batch_boundaries", ())),
        )
        return {
            (manifest.rows[row].sha256, batching.length_by_row[row]): index
            for index, row in enumerate(batching.rows)
        }

    def _copy_images(
        self, stored: StoredArtifact, stored_images: h5py.Dataset, index_by_row: dict[int, int]
    ) -> None:
        if index_by_row and self._finder.is_intact(stored):
            for row, index in index_by_row.items():
                self._images[row - self._batching.rows[0]] = stored_images[index]
                self.missing_rows.remove(row)
