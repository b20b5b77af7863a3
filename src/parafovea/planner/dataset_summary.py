"""List and fingerprint a data set from its files' bytes. No image is decoded here."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from parafovea.data import listing, places365
from parafovea.data.class_directories import list_directory
from parafovea.data.held_out_listing import estimate_held_out_sizes, restrict_to_held_out_split
from parafovea.data.label_table import list_table
from parafovea.data.layout_checks import check_layout
from parafovea.data.settings import LISTING_REVISION, Dataset
from parafovea.errors import ParafoveaError
from parafovea.io.hash_cache import hash_files
from parafovea.io.tables import read_csv
from parafovea.migrations import format2_listing
from parafovea.study.fingerprints import DatasetSummary, hash_labelled_images, hash_ordered_images
from parafovea.study.paths import StudyPaths
from parafovea.study.settings import Settings


def build_listing(dataset: Dataset, root: Path, revision: int) -> listing.Listing:
    """List the images in `root` with the given listing revision. A tar file must be extracted."""
    options = listing.ListingOptions(dataset.include, dataset.exclude, dataset.splits)
    if revision == format2_listing.LISTING_REVISION:
        options = format2_listing.restrict_options(options)
    if dataset.source == "places365":
        images_per_class = sum(dataset.fixed_sizes.values())
        return listing.list_places365(root, dataset.classes or (), images_per_class, options)
    options.check_paths(root)
    if dataset.labels:
        images = list_table(root, Path(dataset.labels), dataset.columns, dataset.classes, options)
    else:
        images = list_directory(root, dataset.classes, dataset.groups, options)
    if revision == LISTING_REVISION:
        check_layout(root, images, dataset)
    return restrict_to_held_out_split(images) if dataset.test_only else images


def _fingerprint_archive(tar_path: Path) -> str:
    size = tar_path.stat().st_size
    if size in (archive.size_bytes for archive in places365.ARCHIVES.values()):
        return f"tar of {size} bytes"  # a published archive, too large to hash at each invocation
    return f"tar {hash_files(tar_path.parent, [tar_path.name])[tar_path.name][:16]}"


def _list_notes(dataset: Dataset, root: Path, images: listing.Listing, revision: int) -> list[str]:
    notes = []
    if count := images.missing_label_count:
        notes.append(f"Rows of {dataset.labels} without a label, which are left out: {count:,}.")
    if count := images.unlabelled_count:
        notes.append(f"Images in {root} that the table does not name: {count:,}.")
    if revision != LISTING_REVISION:
        prefix = "This study keeps the manifest of an earlier release. A new study"
        try:
            if build_listing(dataset, root, LISTING_REVISION).entries != images.entries:
                notes.append(f"{prefix} would find other images, classes or splits in {root}.")
        except ParafoveaError as error:
            notes.append(f"{prefix} would be refused: {error}")
    return notes


def _summarize_directory(
    dataset: Dataset, root: Path, manifest: format2_listing.StoredManifest | None, revision: int
) -> DatasetSummary:
    images = build_listing(dataset, root, revision)
    hashes = hash_files(root, (entry.path for entry in images.entries))
    estimate = (
        estimate_held_out_sizes if dataset.test_only else listing.Listing.estimate_class_sizes
    )
    class_sizes = estimate(images, dataset.split_sizes)
    reinterpreted_hashes = format2_listing.find_reinterpreted_files(root, hashes)
    if manifest and reinterpreted_hashes:
        reinterpreted_hashes &= {row.get("sha256") for row in read_csv(manifest.path)}
    return DatasetSummary(
        hash_labelled_images(images.entries, hashes),
        images.classes,
        {split: sum(counts[split] for counts in class_sizes.values()) for split in listing.SPLITS},
        file_hashes=hashes,
        has_reinterpreted_files=bool(reinterpreted_hashes),
        found_counts=dict(Counter(entry.label for entry in images.entries)),
        estimated_counts={label: sum(counts.values()) for label, counts in class_sizes.items()},
        notes=_list_notes(dataset, root, images, revision),
    )


def _summarize_source(
    dataset: Dataset, manifest: format2_listing.StoredManifest | None, revision: int
) -> DatasetSummary | None:
    classes = list(dataset.classes or ())
    image_counts = {split: len(classes) * size for split, size in dataset.fixed_sizes.items()}
    if dataset.is_generated:
        return DatasetSummary("generated", classes, image_counts)
    if not dataset.path:
        size = places365.ARCHIVES[dataset.archive].size_bytes
        return DatasetSummary(f"tar of {size} bytes", classes, image_counts, size)
    root = Path(dataset.path)
    if not root.exists():
        return None
    if dataset.source == "folder":
        return _summarize_directory(dataset, root, manifest, revision)
    root = places365.find_copy(root)
    if root.is_file():
        size = root.stat().st_size
        return DatasetSummary(_fingerprint_archive(root), classes, image_counts, size)
    hashes = hash_files(
        root, (entry.path for entry in build_listing(dataset, root, revision).entries)
    )
    initial_entries = build_listing(dataset.initial, root, revision).entries
    fingerprint = hash_ordered_images({entry.path: hashes[entry.path] for entry in initial_entries})
    return DatasetSummary(fingerprint, classes, image_counts, file_hashes=hashes)


def summarize_dataset(
    settings: Settings, study_paths: StudyPaths, previous: DatasetSummary | None
) -> DatasetSummary | None:
    """Return None if `dataset.path` does not exist.

    A manifest of an earlier release keeps that release's listing for as long as it is current.
    """
    if not previous or previous.listing_revision == format2_listing.LISTING_REVISION:
        previous_fingerprint = previous.fingerprint if previous else None
        if manifest := format2_listing.find_manifest(settings, study_paths, previous_fingerprint):
            with suppress(ParafoveaError):  # the current listing reports the error
                summary = _summarize_source(
                    settings.dataset, manifest, format2_listing.LISTING_REVISION
                )
                if summary and manifest.matches_dataset(summary.fingerprint, summary.classes):
                    return replace(summary, listing_revision=format2_listing.LISTING_REVISION)
    return _summarize_source(settings.dataset, None, LISTING_REVISION)
