"""Select the study's images, and assign them to splits."""

import logging

from parafovea.data import selection
from parafovea.data.duplicate_table import write_duplicate_table
from parafovea.data.duplicates import ImageInfo, group_by
from parafovea.data.error_summary import DataError
from parafovea.data.evaluation_set import select_held_out_images
from parafovea.data.growth import grow_test_split
from parafovea.data.listing import Listing
from parafovea.data.manifest import Manifest
from parafovea.data.settings import LISTING_REVISION
from parafovea.errors import ParafoveaError
from parafovea.jobs.sources import SelectionJob, get_duplicates_path
from parafovea.migrations import format2_listing
from parafovea.planner.dataset_summary import build_listing
from parafovea.stages.images import get_source_root, get_thread_count
from parafovea.stages.sources import check_directory_unchanged
from parafovea.study.artifact_metadata import read_artifact_metadata
from parafovea.study.fingerprints import hash_labelled_images
from parafovea.study.growth import list_row_counts
from parafovea.study.model import Study
from parafovea.study.stored_manifest import ManifestFile

log = logging.getLogger(__name__)


def _draw_initial_splits(
    study: Study, listing: Listing, images: list[ImageInfo], errors: list[DataError]
) -> selection.Selection:
    dataset = study.settings.dataset.initial
    if dataset.source != "folder":  # its listing is as long as the sizes, which may have grown
        count = sum(dataset.fixed_sizes.values())
        images_by_class = group_by(images, lambda image: image.entry.label)
        images = [image for members in images_by_class.values() for image in members[:count]]
    is_near = dataset.duplicates == "near"
    if dataset.source == "places365":
        return selection.split_by_name(listing, images, dataset.fixed_sizes, errors, is_near)
    seed = study.settings.seed
    split_images = select_held_out_images if dataset.test_only else selection.split_by_rank
    return split_images(listing, images, dataset.split_sizes, seed, errors, is_near)


def _read_initial_manifest(study: Study) -> Manifest:
    """Return the backup's rows from before any growth. This release might draw other ones."""
    path = study.paths.manifest_backup_file
    rows = Manifest.read(path).rows
    sizes = ManifestFile(path, read_artifact_metadata(path)).test_sizes
    return Manifest(rows[: list_row_counts(sizes, len(study.classes), len(rows))[0]])


def _build_selection(
    study: Study, listing: Listing, images: list[ImageInfo], errors: list[DataError]
) -> selection.Selection:
    dataset = study.settings.dataset
    if study.invocation.base_manifest_revision:
        selection.raise_for_errors(errors)
        manifest = _read_initial_manifest(study)
    else:
        selected = _draw_initial_splits(study, listing, images, errors)
        if not dataset.grown_from:
            return selected
        manifest = selected.manifest
    if study.fingerprints.dataset.listing_revision == format2_listing.LISTING_REVISION:
        # Omit the files that this release decodes differently from the one that began the study.
        hashes = {image.entry.path: image.sha256 for image in images}
        omitted = format2_listing.find_reinterpreted_files(get_source_root(study), hashes)
        omitted -= {row.sha256 for row in manifest.rows}
        images = [image for image in images if image.sha256 not in omitted]
    sizes = dataset.test_sizes
    is_near = dataset.duplicates == "near"
    return grow_test_split(manifest, listing, images, sizes, study.settings.seed, is_near)


def select_images(job: SelectionJob) -> None:
    study = job.study
    dataset = job.study.settings.dataset
    listing_revision = study.fingerprints.dataset.listing_revision
    root = get_source_root(study)
    listing = build_listing(dataset, root, listing_revision)
    for note in study.fingerprints.dataset.notes:
        log.info("%s", note)
    images, errors = selection.inspect_images(root, listing.entries, get_thread_count())
    checks_stems = dataset.source == "folder" and not (dataset.labels or dataset.include)
    if checks_stems and listing_revision == LISTING_REVISION:
        selection.check_shared_stems(images)
    selected = _build_selection(study, listing, images, errors)
    fingerprint = study.fingerprints.dataset.fingerprint
    check_directory_unchanged(study, fingerprint, root, images)
    hashes = {image.entry.path: image.sha256 for image in images}
    if dataset.source == "folder" and hash_labelled_images(listing.entries, hashes) != fingerprint:
        source = dataset.labels or root
        raise ParafoveaError(f"{source} has changed since the study was started. Run it again.")
    log.info("%d of %d images were selected.", len(selected.manifest.rows), len(images))
    selected.manifest.write(job.output.path)
    write_duplicate_table(get_duplicates_path(study), selected.duplicate_records)
