"""The stages that precede rendering: downloads, unpacking and selection."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parafovea.data import places365
from parafovea.data.settings import SELECTION_REVISION
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file, hash_json
from parafovea.io.tables import read_csv
from parafovea.jobs.base import Artifact, ArtifactsByName, CachePolicy, Job, ResourceEstimate
from parafovea.study.artifact_metadata import Lineage
from parafovea.study.growth import TEST_SIZES, list_growth_keys, list_row_counts
from parafovea.study.model import Study
from parafovea.transforms.codec import files as codec_files

SPLIT = "split"
READING_GMACS = 5  # the cost of reading one source image, in billions of multiply-adds
READING_GMACS_PER_SECOND = 700


def count_images(study: Study) -> int:
    return sum(study.fingerprints.dataset.image_counts.values())


def get_image_bytes(study: Study) -> int:
    return 3 * study.settings.image_size**2


class DownloadJob(Job):
    cache_policy = CachePolicy.DOWNLOAD
    is_local = True  # compute nodes are often offline

    def list_output_paths(self) -> list[Path]:
        raise NotImplementedError

    def list_outputs(self) -> list[Artifact]:
        return [Artifact(self, _avoid_braces(path), {}) for path in self.list_output_paths()]


def _avoid_braces(path: Path) -> Path:
    """Return `path`, or its relative form, without braces: Snakemake parses them as wildcards."""
    for candidate in (str(path), os.path.relpath(path)):
        if "{" not in candidate:
            return Path(candidate)
    raise ParafoveaError(f"PARAFOVEA_CACHE must be a path without braces, got {path.parent}.")


class Vgg16DownloadJob(DownloadJob, stage="download_vgg16"):
    entry_point = "downloads:download_vgg16"

    def list_output_paths(self) -> list[Path]:
        return [codec_files.get_vgg16_path()]

    def estimate_cost(self) -> ResourceEstimate:
        return ResourceEstimate(600e6)


class DezaDownloadJob(DownloadJob, stage="download_deza"):
    entry_point = "downloads:download_deza"

    def list_output_paths(self) -> list[Path]:
        return codec_files.list_deza_files()

    def estimate_cost(self) -> ResourceEstimate:
        return ResourceEstimate(500e6)


class PlacesDownloadJob(DownloadJob, stage="download_places365"):
    entry_point = "downloads:download_places365"

    @property
    def archive(self) -> places365.Archive:
        return places365.ARCHIVES[self.study.settings.dataset.archive]

    def list_output_paths(self) -> list[Path]:
        return [codec_files.get_cache_directory() / self.archive.file_name]

    def estimate_cost(self) -> ResourceEstimate:
        partial_path = self.output.path.with_suffix(".tar.part")  # the download resumes
        return ResourceEstimate(
            self.archive.size_bytes - (partial_path.stat().st_size if partial_path.exists() else 0)
        )


def list_codec_artifacts(study: Study) -> list[Artifact]:
    if codec_files.get_safetensors_path(study.settings.codec):
        return Vgg16DownloadJob.get_or_create(study).outputs
    return DezaDownloadJob.get_or_create(study).outputs if study.settings.codec == "deza" else []


class UnpackJob(Job, stage="unpack"):
    """Generate synthetic scenes, or extract the selected classes from a tar archive."""

    entry_point = "unpack:unpack_sources"
    display_name = "directories of sources"
    gmacs_per_second = READING_GMACS_PER_SECOND
    is_exclusive = True
    cache_policy = CachePolicy.PRIVATE

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        is_required = (
            study.settings.dataset.is_generated or study.fingerprints.dataset.archive_bytes
        )
        return [()] if is_required else []

    def list_outputs(self) -> list[Artifact]:
        study = self.study
        is_generated = study.settings.dataset.is_generated  # an archive's classes are taken whole
        cache_key = study.dataset_key if is_generated else study.initial_dataset_key
        return [Artifact(self, study.paths.source_directory, cache_key)]

    def list_inputs(self) -> ArtifactsByName:
        dataset = self.study.settings.dataset
        is_downloaded = not (dataset.is_generated or dataset.path)
        return {
            "archive": PlacesDownloadJob.get_or_create(self.study).outputs if is_downloaded else []
        }

    def list_user_paths(self) -> list[str]:
        path = self.study.settings.dataset.path
        return [path] if path else []

    def estimate_cost(self) -> ResourceEstimate:
        study = self.study
        source_count = count_images(self.study)
        unpacked_bytes = (
            study.fingerprints.dataset.archive_bytes * len(study.classes) / len(places365.CLASSES)
        )
        return ResourceEstimate(
            unpacked_bytes or source_count * get_image_bytes(study),
            gmacs=source_count * READING_GMACS,
        )


def list_unpacked_artifacts(study: Study) -> list[Artifact]:
    return [UnpackJob.get_or_create(study).output for _ in UnpackJob.list_wildcards(study)]


def list_dataset_paths(study: Study) -> list[str]:
    """Return the user's data set directory, if jobs read source images directly from it."""
    return [] if UnpackJob.list_wildcards(study) else [str(study.settings.dataset.path)]


def hash_split(manifest_path: Path, row_count: int | None = None) -> str:
    """Hash the class, split and content of the first `row_count` images, ignoring file names."""
    rows = [(row["class"], row["split"], row["sha256"]) for row in read_csv(manifest_path)]
    return hash_json(rows[:row_count])[:16]


def get_split_key(cache_key: Mapping[str, Any]) -> str:
    """Return the lineage key for the manifest rows of an artifact with `cache_key`."""
    sizes = cache_key.get(TEST_SIZES)
    return f"{SPLIT} with the test sizes {sizes}" if sizes else SPLIT


def read_row_counts(study: Study) -> list[int]:
    """Return the manifest's length at each size of the test set."""
    row_count = sum(1 for _ in read_csv(study.paths.manifest_file))
    return list_row_counts(study.settings.dataset.test_sizes, len(study.classes), row_count)


class SelectionJob(Job, stage="select"):
    entry_point = "select:select_images"
    revision = SELECTION_REVISION
    display_name = "manifests"
    gmacs_per_second = READING_GMACS_PER_SECOND
    is_target = True
    is_exclusive = True
    cache_policy = CachePolicy.PRIVATE  # another study's files may have other names
    keeps_backup = True

    def list_outputs(self) -> list[Artifact]:
        return [Artifact(self, self.study.paths.manifest_file, self.study.dataset_key)]

    def list_inputs(self) -> ArtifactsByName:
        return {"sources": list_unpacked_artifacts(self.study)}

    def list_user_paths(self) -> list[str]:
        return list_dataset_paths(self.study)

    def get_method_revisions(self) -> Lineage:
        return {"selection": self.study.invocation.base_manifest_revision or self.revision}

    def compute_output_lineage(self) -> Lineage:
        keys = map(get_split_key, list_growth_keys(self.output.cache_key))
        hashes = (hash_split(self.output.path, count) for count in read_row_counts(self.study))
        return dict(zip(keys, hashes, strict=True))

    def estimate_cost(self) -> ResourceEstimate:
        return ResourceEstimate(gmacs=count_images(self.study) * READING_GMACS)


def get_duplicates_path(study: Study) -> Path:
    """Return the current manifest's table of duplicates. Format 1 lacks it, so it is untracked."""
    return study.paths.get_duplicates_file(
        hash_json(study.dataset_key, hash_file(study.paths.manifest_file))[:16]
    )


def list_manifest_artifacts(study: Study) -> list[Artifact]:
    return [SelectionJob.get_or_create(study).output]


@dataclass(frozen=True, eq=False)
class CounterpartJob(Job, stage="counterparts"):
    """Locate each selected image in a directory of pre-rendered images."""

    rendering: str

    entry_point = "counterparts:find_counterparts"
    gmacs_per_second = READING_GMACS_PER_SECOND
    is_exclusive = True
    cache_policy = CachePolicy.UNCACHED

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return [
            (name,) for name, transform in study.renderings.items() if transform.image_directory
        ]

    def list_outputs(self) -> list[Artifact]:
        study = self.study
        name = self.rendering
        return [
            Artifact(self, study.paths.get_counterparts_file(name), study.build_images_key(name))
        ]

    def list_inputs(self) -> ArtifactsByName:
        return {"manifest": list_manifest_artifacts(self.study)}

    def list_configs(self) -> list[Any]:
        return [self.study.renderings[self.rendering]]

    def estimate_cost(self) -> ResourceEstimate:
        return ResourceEstimate(gmacs=count_images(self.study) * READING_GMACS)
