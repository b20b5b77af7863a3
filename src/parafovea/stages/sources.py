"""Source images by manifest row, verified against the hashes from selection."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from parafovea.data.manifest import Manifest
from parafovea.data.selection import ImageInfo
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file
from parafovea.io.tables import read_csv
from parafovea.media.reading import crop_centre_square, read_rgb
from parafovea.planner import study_state
from parafovea.stages.images import get_source_root
from parafovea.study.model import Study


def check_directory_unchanged(
    study: Study, fingerprint: str, root: Path, images: Iterable[ImageInfo]
) -> None:
    """Raise if `images` do not match `fingerprint`, which the job's output will record."""
    expected_hashes = study_state.read_file_index(study.paths, fingerprint)
    if expected_hashes and set(expected_hashes.values()) != {image.sha256 for image in images}:
        raise ParafoveaError(f"{root} has changed since the study was started. Run it again.")


class SourceImageReader:
    def __init__(self, study: Study, manifest: Manifest, rendering: str, side: int) -> None:
        self.study = study
        self.side = side
        if directory := study.renderings[rendering].image_directory:
            rows = read_csv(study.paths.get_counterparts_file(rendering))
            self.root = Path(directory)
            self.files = [(row["path"], row["sha256"]) for row in rows]
            self.fingerprint = study.fingerprints.by_path[directory]
        else:
            self.root = get_source_root(study)
            self.files = [(row.path, row.sha256) for row in manifest.rows]
            self.fingerprint = study.fingerprints.dataset.fingerprint

    @cached_property
    def _current_names(self) -> dict[str, str]:
        hashes = study_state.read_file_index(self.study.paths, self.fingerprint)
        return {sha256: name for name, sha256 in hashes.items()}

    def _has_file(self, name: str, sha256: str) -> bool:
        return (self.root / name).is_file() and hash_file(self.root / name) == sha256

    def _read_image(self, row: int) -> NDArray[np.uint8]:
        name, sha256 = self.files[row]
        if not self._has_file(name, sha256):
            name = self._current_names.get(sha256, name)  # it may have been renamed since selection
            if not self._has_file(name, sha256):
                raise ParafoveaError(
                    f"{self.root / name} is missing or has changed since the study was started. "
                    "Restore it, and run the study again."
                )
        return crop_centre_square(read_rgb(self.root / name), self.side)

    def read_rows(self, rows: Iterable[int]) -> NDArray[np.uint8]:
        """Return the centre crops of the manifest `rows`, as (N, side, side, 3)."""
        return np.stack([self._read_image(row) for row in rows])
