"""Build artifact metadata for a format 1 study, which stored only digests of its cache keys.

Its result files contain the keys themselves. The planner writes the metadata when the study is
next run.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from parafovea.io.files import hash_json, to_canonical_json
from parafovea.io.hash_cache import hash_files
from parafovea.jobs.evaluation import derive_reuse_key
from parafovea.jobs.sources import hash_split
from parafovea.migrations import format1_cache_keys as cache_keys
from parafovea.migrations.format1_derived import build_derived_metadata
from parafovea.migrations.format1_study import Format1Study, get_images_key
from parafovea.study.artifact_metadata import ArtifactMetadata, Lineage, get_metadata_path
from parafovea.study.model import CacheKey, Study
from parafovea.study.paths import StudyPaths

log = logging.getLogger(__name__)
REVISION = 1  # of every stage and algorithm in format 1


def _select_precision(stored: Format1Study) -> str:
    """Return the most common precision. With `precision: auto`, each job chose its own."""
    counts = Counter(header.precision for header in stored.headers.values() if header.precision)
    if len(counts) > 1:
        log.warning(
            "%s was computed in more than one precision (%s), so compared results may differ by "
            "rounding. New jobs use the most common one.",
            stored.study_paths.root,
            ", ".join(f"{count} files in {name}" for name, count in counts.items()),
        )
    return counts.most_common(1)[0][0] if counts else "float32"


def _build_lineage(old_key: CacheKey, auto_precision: str) -> Lineage:
    algorithms = ("selection", "rendering", "matching", "image reading")
    lineage: Lineage = dict.fromkeys(algorithms, REVISION)
    precision = old_key["precision"]
    lineage["precision"] = auto_precision if precision == "auto" else precision
    lineage[f"transform {old_key['system']['transform']}"] = REVISION
    if codec := old_key.get("codec"):
        is_adain = codec == "deza" or "+" in codec
        lineage["authors' codec" if is_adain else "built-in codec"] = REVISION
    return lineage


def _get_selection_key(old_key: CacheKey) -> CacheKey:
    return {name: old_key[name] for name in ("dataset", "seed", "image_size")}


def _find_manifest_key(stored: Format1Study) -> CacheKey | None:
    """Return the manifest's format 1 cache key, or None if it cannot be determined."""
    old_keys = [get_images_key(header.old_key) for header in stored.headers.values()]
    if stored.state:
        config = stored.settings["dataset"]
        dataset = {name: config[name] for name in ("source", "classes", "per_class")}
        dataset |= {"images": next(iter(stored.datasets)), "revision": REVISION}
        old_keys.append({**stored.settings, "dataset": dataset})
    candidates = {to_canonical_json(key): key for key in map(_get_selection_key, old_keys)}
    manifest_path = stored.study_paths.manifest_file
    matches = [key for key in candidates.values() if stored.was_current(manifest_path, key)]
    return matches[0] if len(matches) == 1 and stored.manifest_rows else None


def _convert_quality(
    stored: Format1Study, path: Path, old_key: CacheKey
) -> ArtifactMetadata | None:
    image_count = stored.settings["quality_images"]
    codec = stored.state["facts"]["fingerprints"]["codec"] if stored.state else old_key.get("codec")
    reference_transform = {"transform": "reference", "revision": REVISION}
    reference_key = old_key | {"system": reference_transform, "codec": codec}
    old_quality_key = {
        "revision": REVISION,
        "reference": reference_key,
        "images": old_key,
        "quality_images": image_count,
    }
    if not stored.was_current(path, old_quality_key):
        return None
    key = cache_keys.convert_rendering_key(stored, reference_key)
    key |= cache_keys.convert_images_key(stored, old_key) | {"quality_images": image_count}
    return ArtifactMetadata("quality", key, "", REVISION)


def _convert_result(stored: Format1Study, path: Path, old_key: CacheKey) -> ArtifactMetadata | None:
    """Return metadata without lineage or checksum, or None if the file was already stale."""
    match path.relative_to(stored.study_paths.root).parts[0]:
        case "networks":
            key = cache_keys.convert_network_key(stored, old_key)
            return ArtifactMetadata("train", key, path.stem, REVISION)
        case "images":
            prefix, number = path.stem.split("-")
            index = int(number)
            shard_count = stored.settings["shards"]
            if stored.was_current(path, old_key | {"shard": [index, shard_count]}):
                stage = "render" if prefix == "shard" else "fixations"
                key = cache_keys.convert_images_key(stored, old_key)
                return ArtifactMetadata(stage, key, f"shard {index} of {shard_count}", REVISION)
        case "quality":
            return _convert_quality(stored, path, old_key)
        case "matching" if stored.was_current(path, old_key):
            return ArtifactMetadata(
                "match", cache_keys.convert_images_key(stored, old_key), "", REVISION
            )
        case "experiments" if stored.was_current(path, old_key):
            key = cache_keys.convert_predictions_key(stored, old_key)
            return ArtifactMetadata("evaluate", key, "", REVISION, reuse_key=derive_reuse_key(key))
    return None


def _convert_results(stored: Format1Study) -> Iterator[tuple[Path, ArtifactMetadata]]:
    study_paths = stored.study_paths
    manifest_lineage: Lineage = {}
    if manifest_key := _find_manifest_key(stored):
        key = cache_keys.convert_dataset_key(stored, manifest_key)
        manifest_lineage = {"selection": REVISION, "split": hash_split(study_paths.manifest_file)}
        yield (
            study_paths.manifest_file,
            ArtifactMetadata("select", key, "", REVISION, manifest_lineage),
        )
        if study_paths.source_directory.is_dir():
            yield study_paths.source_directory, ArtifactMetadata("unpack", key, "", REVISION)
    auto_precision = _select_precision(stored)
    for path, header in stored.headers.items():
        images_key = get_images_key(header.old_key)
        lineage = _build_lineage(images_key, auto_precision)
        if _get_selection_key(images_key) == manifest_key:
            lineage |= manifest_lineage
        if metadata := _convert_result(stored, path, header.old_key):
            yield path, replace(metadata, lineage=lineage)


def _add_checksums(
    study_paths: StudyPaths, artifacts: Mapping[Path, ArtifactMetadata]
) -> dict[Path, ArtifactMetadata]:
    """Add each file's size and SHA-256, its job's result ID and its upstream result IDs."""
    results_directory = study_paths.root.parent
    names = {path: str(path.relative_to(results_directory)) for path in artifacts if path.is_file()}
    hashes = hash_files(results_directory, names.values())
    paths_by_job: dict[Path, list[Path]] = defaultdict(list)
    for path, metadata in artifacts.items():
        paths_by_job[path.parent if metadata.stage == "train" else path].append(path)
    result_ids: dict[Path, str] = {}
    completed: dict[Path, ArtifactMetadata] = {}
    for job_path, output_paths in paths_by_job.items():
        output_hashes = [hashes.get(names.get(path, ""), "") for path in output_paths]
        result_ids[job_path] = hash_json(output_hashes)[:16]
        for path, sha256 in zip(output_paths, output_hashes, strict=True):
            metadata = artifacts[path]
            key = metadata.cache_key
            if metadata.stage == "evaluate" and "weights" not in key["networks"]["backbone"]:
                upstream_ids = [
                    result_ids.get(
                        study_paths.get_network_directory(path.parent.name, path.stem, run), "gone"
                    )
                    for run in range(key["runs"])
                ]
                metadata = replace(metadata, upstream_ids=upstream_ids)
            completed[path] = replace(
                metadata,
                result_id=metadata.result_id or result_ids[job_path],
                size=path.stat().st_size if sha256 else 0,
                sha256=sha256,
            )
    return completed


def build_missing_metadata(
    study: Study, state: Mapping[str, Any] | None
) -> dict[Path, ArtifactMetadata]:
    """Return {} unless the study has format 1. `state` is provenance/study.json, if it exists."""
    study_paths = study.paths
    if state and state["format"] > 1:
        return {}
    if not state and (
        get_metadata_path(study_paths.manifest_file).exists()
        or not study_paths.config_file.exists()
    ):
        return {}
    stored = Format1Study(study, state)
    artifacts = _add_checksums(study_paths, dict(_convert_results(stored)))
    artifacts |= _add_checksums(study_paths, build_derived_metadata(stored, artifacts))
    return {path: artifacts[path] for path in artifacts if not get_metadata_path(path).exists()}
