"""Locate each selected image among pre-rendered images."""

from collections import defaultdict
from pathlib import Path

from parafovea.data import listing, selection
from parafovea.data.manifest import Manifest
from parafovea.io.tables import write_csv
from parafovea.jobs.sources import CounterpartJob
from parafovea.planner import study_state
from parafovea.stages.images import get_thread_count
from parafovea.stages.sources import check_directory_unchanged


def find_counterparts(job: CounterpartJob) -> None:
    """Match by relative path, or if no file has that path, by the path without its suffix."""
    study = job.study
    directory = str(job.study.renderings[job.rendering].image_directory)
    root = Path(directory)
    paths = study_state.read_file_index(
        study.paths, study.fingerprints.by_path[directory]
    )  # as listed by the planner
    entries = [listing.ListingEntry(path, "") for path in paths]
    images, errors = selection.inspect_images(root, entries, get_thread_count())
    images_by_stem = defaultdict(list)
    for image in images:
        images_by_stem[listing.strip_extension(image.entry.path)].append(image)
    rows = []
    assigned_images = set()
    for row in Manifest.read(study.paths.manifest_file).rows:
        same_stem_images = images_by_stem[listing.strip_extension(row.path)]
        matches = [
            image for image in same_stem_images if image.entry.path == row.path
        ] or same_stem_images
        if len(matches) != 1 or matches[0] in assigned_images:
            quantifier = "no unique" if matches else "no"
            errors.append((f"images with {quantifier} rendering in {root}", row.path))
        else:
            assigned_images.add(matches[0])
            rows.append((matches[0].entry.path, matches[0].sha256))
    selection.raise_for_errors(errors)
    check_directory_unchanged(study, study.fingerprints.by_path[directory], root, images)
    write_csv(job.output.path, ("path", "sha256"), rows)
