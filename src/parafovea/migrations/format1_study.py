"""Read a format 1 study: its manifest, the headers of its result files and its digest files."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from parafovea.data.listing import SPLITS
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_json
from parafovea.io.tables import read_csv
from parafovea.migrations.format1_fingerprints import convert_dataset_summary
from parafovea.project import read_yaml
from parafovea.study.artifact_metadata import CORRUPTION_REMEDY, describe_corruption
from parafovea.study.fingerprints import DatasetSummary
from parafovea.study.model import CacheKey, Study

MAX_HEADER_BYTES = 2**22
RESULT_PATTERNS = (
    "images/*/*.h5",
    "matching/*.h5",
    "quality/*.h5",
    "networks/*/*/run-*/*.*",
    "experiments/*/*/*.h5",
)


class ResultHeader(NamedTuple):
    old_key: CacheKey  # the cache key in format 1
    precision: str | None


def get_images_key(old_key: CacheKey) -> CacheKey:
    """Return the part of `old_key` that describes images. Predictions nest it under `networks`."""
    return dict(old_key.get("networks", old_key))


def _read_manifest_rows(manifest_path: Path) -> list[dict[str, str]]:
    """Format 1 stored no checksum, so check that the rows are ordered by split, then by class."""
    with suppress(KeyError, ValueError, AttributeError):
        rows = read_csv(manifest_path)
        classes = dict.fromkeys(row["class"] for row in rows)
        class_indices = {name: index for index, name in enumerate(classes)}
        order = [(SPLITS.index(row["split"]), class_indices[row["class"]]) for row in rows]
        if rows and order == sorted(order) and len(set(order)) == len(SPLITS) * len(classes):
            return rows
    raise ParafoveaError(f"{describe_corruption(manifest_path)}. {CORRUPTION_REMEDY}")


def _read_header(path: Path) -> ResultHeader | None:
    """Search the start of the file as text, because the Snakefile's Python may lack h5py."""
    with path.open("rb") as file:
        text = file.read(MAX_HEADER_BYTES).decode("latin-1")
    decode_json = json.JSONDecoder().raw_decode
    with suppress(ValueError, KeyError):
        if path.suffix == ".safetensors":
            old_key = json.loads(decode_json(text, 8)[0]["__metadata__"]["settings"])
        elif key_match := re.search(r'\{"(backbone|codec|dataset|epochs)":', text):
            old_key = decode_json(text, key_match.start())[0]
        else:
            return None
        precision_match = re.search(r", (float32|bfloat16), torch ", text)
        if "revision" in get_images_key(old_key)["dataset"]:  # later formats have none
            return ResultHeader(old_key, precision_match[1] if precision_match else None)
    return None


class Format1Study:
    def __init__(self, study: Study, state: Mapping[str, Any] | None) -> None:
        """`study` has the current settings. `state` is provenance/study.json, if it exists."""
        self.study_paths = study.paths
        self.state = state
        self.settings = state["settings"] if state else read_yaml(self.study_paths.config_file)
        self.headers = {
            path: header
            for pattern in RESULT_PATTERNS
            for path in sorted(self.study_paths.root.glob(pattern))
            if not path.name.startswith(".") and (header := _read_header(path))
        }
        manifest_path = self.study_paths.manifest_file
        self.manifest_rows = _read_manifest_rows(manifest_path) if manifest_path.exists() else []
        self.datasets = self._identify_datasets(study.fingerprints.dataset)

    def _identify_datasets(self, current: DatasetSummary) -> dict[str, DatasetSummary]:
        """Return the study's data set by its format 1 fingerprint, or {} if it is unknown."""
        if self.state:
            old_fingerprint = self.state["facts"]["fingerprints"]["dataset.path"]
            stored = convert_dataset_summary(self.state, self.study_paths)
            is_same_archive = 0 < stored.archive_bytes == current.archive_bytes
            return {old_fingerprint: current if is_same_archive else stored}
        # Without provenance/, the data set is unchanged if it contains the manifest's images.
        old_fingerprints = {
            get_images_key(header.old_key)["dataset"]["images"] for header in self.headers.values()
        }
        if current.file_hashes:
            manifest_hashes = {row["sha256"] for row in self.manifest_rows}
            if not manifest_hashes <= set(current.file_hashes.values()):
                return {}
        if len(old_fingerprints) != 1 or not self.manifest_rows:
            return {}
        return dict.fromkeys(old_fingerprints, current)

    def read_key_digest(self, artifact_path: Path) -> str | None:
        """Return the digest of the cache key that the last invocation expected of the artifact."""
        root = self.study_paths.root
        digest_path = root / f"provenance/receipts/{artifact_path.relative_to(root)}.txt"
        return digest_path.read_text() if digest_path.exists() else None

    def was_current(self, artifact_path: Path, old_key: Any) -> bool:
        return not self.state or self.read_key_digest(artifact_path) == hash_json(old_key)
