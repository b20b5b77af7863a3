"""Find stored artifacts that already hold a job's results for some of its images."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from parafovea.analysis.results import read_arrays
from parafovea.data.batches import Indices
from parafovea.jobs import Artifact, Job
from parafovea.jobs.evaluation import derive_reuse_key
from parafovea.jobs.sources import SPLIT, get_split_key
from parafovea.planner.artifact_store import ArtifactStore, StoredArtifact
from parafovea.stages.precision import resolve_precision
from parafovea.study.artifact_metadata import Lineage, read_artifact_metadata
from parafovea.study.growth import TEST_SIZES, list_growth_keys
from parafovea.study.plugin_files import PluginFileChecker

SELECTION_KEYS = ("dataset", "seed", TEST_SIZES)  # no built-in transform draws from the seed


class ReuseFinder:
    """Call this once the job has opened its runtime, which decides the study's precision."""

    def __init__(self, artifact: Artifact, running_job: Job | None = None) -> None:
        """`running_job` is the one that computes `artifact`, if that is not its own job."""
        self._artifact = artifact
        self._study = artifact.job.study
        self._store = ArtifactStore(self._study.paths, {})
        self._plugin_checker = PluginFileChecker(self._study)
        # The runner has written the lineage before it started the job.
        metadata = read_artifact_metadata((running_job.output if running_job else artifact).path)
        assert metadata
        self._lineage = metadata.lineage | {"precision": str(resolve_precision(self._study))}

    def _list_candidates(self) -> Iterator[StoredArtifact]:
        job = self._artifact.job
        if str(job) in self._study.invocation.forced_jobs:
            return
        directory_name = self._artifact.path.relative_to(self._study.paths.root).parts[0]
        for stored in self._store.list_completed_artifacts(directory_name):
            if (stored.metadata.stage, stored.metadata.revision) == (job.stage, job.revision):
                yield stored

    def _has_lineage(self, stored: StoredArtifact, expected: Lineage) -> bool:
        lineage = stored.metadata.lineage
        if any(lineage.get(key, value) != value for key, value in expected.items()):
            return False
        return not self._plugin_checker.list_changed_files(lineage)

    def is_intact(self, stored: StoredArtifact) -> bool:
        try:
            return not self._store.list_corrupt_paths([stored], hash_large_files=True)
        except OSError:  # its study has moved it since
            return False

    def list_earlier_sizes(self) -> list[StoredArtifact]:
        """Return the study's versions of the artifact at smaller test sizes, the largest first.

        Their manifest is a prefix of the current one, so a row number means the same image.
        """
        reuse_keys = list(map(derive_reuse_key, list_growth_keys(self._artifact.cache_key)[:-1]))
        if not reuse_keys:
            return []
        earlier = [
            stored
            for stored in takewhile(lambda stored: stored.is_own, self._list_candidates())
            if derive_reuse_key(stored.metadata.cache_key) in reuse_keys
            and self._has_lineage(stored, self._lineage)
        ]
        return sorted(earlier, key=lambda stored: -len(list_growth_keys(stored.metadata.cache_key)))

    def find_earlier_size(self) -> StoredArtifact | None:
        return next(filter(self.is_intact, self.list_earlier_sizes()), None)

    def list_other_selections(self) -> Iterator[tuple[StoredArtifact, Path]]:
        """Yield the shards with the same rendering of any selection, each with its manifest."""
        manifest_name = self._study.paths.manifest_file.name
        manifest_by_split = {
            value: stored.path
            for stored in self._store.list_completed_artifacts(manifest_name)
            if self.is_intact(stored)
            for key, value in stored.metadata.lineage.items()
            if key.startswith(SPLIT)
        }
        lineage = {
            key: value
            for key, value in self._lineage.items()
            if key != "selection" and not key.startswith(SPLIT)
        }
        rendering_key = _drop_selection(self._artifact.cache_key)
        for stored in self._list_candidates():
            metadata = stored.metadata
            split_hash = metadata.lineage.get(get_split_key(metadata.cache_key), "")
            if (
                _drop_selection(metadata.cache_key) == rendering_key
                and split_hash in manifest_by_split
                and self._has_lineage(stored, lineage)
            ):
                yield stored, manifest_by_split[split_hash]


def locate_stored_rows(stored: StoredArtifact | None, rows: Indices) -> tuple[Indices, Indices]:
    """Return the positions in `rows` that `stored` has, and their indices along its image axis."""
    stored_rows = read_arrays(stored.path, "manifest_row")[0] if stored else rows[:0]
    _, positions, indices = np.intersect1d(rows, stored_rows, return_indices=True)
    return positions, indices


def _drop_selection(cache_key: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in cache_key.items() if name not in SELECTION_KEYS}
