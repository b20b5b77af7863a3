"""What the planner needs of the manifest that a study already has."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from parafovea.io.files import hash_file
from parafovea.io.tables import read_csv
from parafovea.study.artifact_metadata import ArtifactMetadata, read_artifact_metadata
from parafovea.study.growth import TEST_SIZES
from parafovea.study.paths import StudyPaths


@dataclass(frozen=True)
class ManifestFile:
    path: Path
    metadata: ArtifactMetadata | None  # format 1 has none

    @cached_property
    def image_counts(self) -> Counter[tuple[str, str]]:
        """The number of rows by split and class."""
        return Counter((row.get("split", ""), row.get("class", "")) for row in read_csv(self.path))

    @property
    def test_sizes(self) -> list[int]:
        """Every size of the test split per class so far. Empty if the classes differ in size."""
        if self.metadata and TEST_SIZES in self.metadata.cache_key:
            return list(self.metadata.cache_key[TEST_SIZES])
        sizes = {count for (split, _), count in self.image_counts.items() if split == "test"}
        return list(sizes) if len(sizes) == 1 else []

    def was_drawn_with(self, stored_sizes: Mapping[str, int], sizes: Mapping[str, int]) -> bool:
        """Return whether `sizes` are `stored_sizes`, plus any that the initial rows have anyway."""
        if not stored_sizes.items() < sizes.items():
            return stored_sizes == sizes
        for (split, _), count in self.image_counts.items():
            initial_count = min([*self.test_sizes, count]) if split == "test" else count
            if sizes.get(split, initial_count) != initial_count:
                return False
        return True


def list_manifest_files(study_paths: StudyPaths) -> list[ManifestFile]:
    """Return the manifest and then its backup, without any that is unfinished."""
    paths = (study_paths.manifest_file, study_paths.manifest_backup_file)
    files = [ManifestFile(path, read_artifact_metadata(path)) for path in paths if path.exists()]
    return [file for file in files if not file.metadata or file.metadata.result_id]


def find_intact_manifest(study_paths: StudyPaths) -> ManifestFile | None:
    for file in list_manifest_files(study_paths):
        if not file.metadata or file.metadata.sha256 == hash_file(file.path):
            return file
    return None
