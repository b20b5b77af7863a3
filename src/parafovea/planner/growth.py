"""Decide whether a change of `per_class.test` extends the stored manifest or replaces it."""

from collections import Counter
from dataclasses import replace

from parafovea.data.error_summary import check_unused_counts
from parafovea.planner.artifact_store import ArtifactStore, StoredArtifact
from parafovea.study.growth import TEST_SIZES, replace_test_sizes
from parafovea.study.model import Study
from parafovea.study.paths import StudyPaths
from parafovea.study.settings import Settings
from parafovea.study.stored_manifest import ManifestFile


def add_earlier_test_sizes(
    settings: Settings, manifest: ManifestFile | None, study_paths: StudyPaths
) -> Settings:
    """Fill in `dataset.grown_from` with those sizes of `manifest` that are below the requested."""
    dataset = settings.dataset
    if dataset.test_only:  # its fits may depend on the test images, and it has no network to keep
        return replace(settings, dataset=replace(dataset, grown_from=()))
    sizes = manifest.test_sizes if manifest else []
    if not (sizes and dataset.per_class.test) or dataset.grown_from[:1] not in ((), (sizes[0],)):
        return settings
    # Growth keeps the networks. Without any, or if they may be replaced, the split is drawn again.
    may_grow = not settings.replace and (len(sizes) > 1 or study_paths.has_networks())
    if not may_grow and dataset.per_class.test not in sizes:
        return settings
    earlier_sizes = {size for size in sizes if size < dataset.per_class.test}
    grown_from = tuple(sorted(earlier_sizes.union(dataset.grown_from)))
    return replace(settings, dataset=replace(dataset, grown_from=grown_from))


def find_stored_split_sizes(
    settings: Settings, manifest: ManifestFile | None, store: ArtifactStore
) -> dict[str, int] | None:
    """Return the manifest's `per_class`, if the settings are equivalent to it."""
    if not (manifest and (metadata := store.get_metadata(manifest.path))):
        return None
    stored_sizes: dict[str, int] = metadata.cache_key["dataset"]["per_class"]
    sizes = settings.dataset.initial.fixed_sizes
    return stored_sizes if manifest.was_drawn_with(stored_sizes, sizes) else None


def find_base_manifest(
    study: Study, manifest: ManifestFile | None, store: ArtifactStore
) -> StoredArtifact | None:
    """Return `manifest` if it has the study's initial rows, and either of them has grown."""
    if not (manifest and (metadata := store.get_metadata(manifest.path))):
        return None
    has_grown = TEST_SIZES in metadata.cache_key or TEST_SIZES in study.dataset_key
    if has_grown and replace_test_sizes(metadata.cache_key, ()) == study.initial_dataset_key:
        return StoredArtifact(manifest.path, metadata)
    return None


def check_image_supply(study: Study, manifest: ManifestFile) -> None:
    """Raise if the files are too few to grow `manifest`. Selection also excludes duplicates."""
    dataset = study.settings.dataset
    if not dataset.grown_from or not (found_counts := study.fingerprints.dataset.found_counts):
        return
    unused_counts = Counter(found_counts)
    for (split, label), count in manifest.image_counts.items():
        unused_counts[label] -= dataset.test_sizes[0] if split == "test" else count
    check_unused_counts(unused_counts, dataset.test_sizes[-1] - dataset.test_sizes[0])
