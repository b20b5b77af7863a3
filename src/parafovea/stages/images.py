"""Access to a study's images from within a job."""

import os
from pathlib import Path

from parafovea.data import places365
from parafovea.data.store import ImageStore
from parafovea.jobs.sources import list_unpacked_artifacts
from parafovea.study.model import Study


def get_thread_count() -> int:
    return int(os.environ.get("OMP_NUM_THREADS", "1"))


def get_source_root(study: Study) -> Path:
    """Return the directory that the manifest's paths are relative to."""
    if list_unpacked_artifacts(study):
        return study.paths.source_directory
    root = Path(str(study.settings.dataset.path))
    return places365.find_copy(root) if study.settings.dataset.source == "places365" else root


def open_store(study: Study, system: str, with_fixations: bool = False) -> ImageStore:
    """Open the images of `system` by manifest row, followed by any off-centre training views."""
    fixation_shards = study.list_fixation_shard_files(system) if with_fixations else []
    return ImageStore(study.list_shard_files(system) + fixation_shards)
