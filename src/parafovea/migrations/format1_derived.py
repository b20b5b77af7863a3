"""Metadata for format 1 tables, figures and reports, whose files contain no cache key."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from parafovea.io.files import hash_json
from parafovea.jobs import CachePolicy, Job, list_all_jobs
from parafovea.migrations.format1_fingerprints import convert_fingerprints
from parafovea.migrations.format1_study import Format1Study
from parafovea.migrations.format2_state import resolve_stored_settings
from parafovea.study.artifact_metadata import ArtifactMetadata, Lineage
from parafovea.study.fingerprints import format_plugin_fingerprint
from parafovea.study.model import CacheKey, Study

OUTPUT_REVISION = 2


def _build_old_transform_key(stored: Format1Study, system: str) -> CacheKey:
    assert stored.state
    config = stored.settings["systems"][system]
    old_fingerprints = stored.state["facts"]["fingerprints"]
    if config.get("scale") == 0:
        return {"transform": "reference"}
    old_key = {name: value for name, value in config.items() if name != "augment"}
    if "match" in config:
        old_key["match"] = _build_old_transform_key(stored, config["match"])
    if "path" in config:
        old_key["path"] = f"images {old_fingerprints[f'systems.{system}.path']}"
    if "params" in config:
        source_hash = old_fingerprints[f"systems.{system}.transform"]
        old_key["transform"] = format_plugin_fingerprint(config["transform"], source_hash)
    return old_key


def _was_report_current(stored: Format1Study, study: Study) -> bool:
    """Return whether the last invocation built the report from the results that exist now."""
    output_paths = [
        artifact.path
        for job in list_all_jobs(study)
        if job.cache_policy is not CachePolicy.DOWNLOAD
        for artifact in job.outputs
    ]

    def read_digests(*prefixes: str) -> dict[str, str]:
        digests = {}
        for path in output_paths:
            name = str(path.relative_to(study.paths.root))
            if name.startswith(prefixes) and (key_digest := stored.read_key_digest(path)):
                digests[name] = key_digest
        return digests

    transforms = [_build_old_transform_key(stored, system) for system in stored.settings["systems"]]
    systems = [list(study.rendering_by_system.items()), transforms]
    accuracy_key = hash_json([OUTPUT_REVISION, systems, read_digests("experiments/")])
    if not stored.was_current(study.paths.get_table_file("accuracy"), accuracy_key):
        return False
    report_inputs = read_digests("manifest", "tables/", "figures/")
    report_key = hash_json([OUTPUT_REVISION, stored.settings, report_inputs])
    return stored.was_current(study.paths.report_file, report_key)


def build_derived_metadata(
    stored: Format1Study, result_metadata: Mapping[Path, ArtifactMetadata]
) -> dict[Path, ArtifactMetadata]:
    """Give derived artifacts the cache keys of the last invocation, if that one completed."""
    if not stored.state:
        return {}
    fingerprints = convert_fingerprints(stored.state, stored.study_paths)
    fingerprints = replace(fingerprints, dataset=next(iter(stored.datasets.values())))
    study = Study(resolve_stored_settings(stored.settings), fingerprints, stored.study_paths)
    if not _was_report_current(stored, study):
        return {}
    derived_metadata: dict[Path, ArtifactMetadata] = {}
    result_ids: dict[Job, str] = {}
    lineages: dict[Job, Lineage] = {}
    for job in list_all_jobs(study):
        for artifact in job.outputs:
            metadata = result_metadata.get(artifact.path)
            if metadata and metadata.cache_key == artifact.cache_key:
                result_ids[job] = metadata.result_id
                lineages[job] = metadata.lineage
        is_derived = job.cache_policy is CachePolicy.DERIVED
        if not is_derived or not all(upstream in result_ids for upstream in job.tracked_jobs):
            continue
        upstream_ids = [result_ids[upstream] for upstream in job.tracked_jobs]
        result_ids[job] = job.compute_result_id(upstream_ids)
        lineages[job] = {}
        for upstream in job.upstream_jobs:
            lineages[job] |= lineages.get(upstream, {})
        for artifact in job.outputs:
            if artifact.path.exists():
                derived_metadata[artifact.path] = ArtifactMetadata(
                    job.stage,
                    artifact.cache_key,
                    artifact.part,
                    revision=1,
                    lineage=lineages[job],
                    upstream_ids=upstream_ids,
                    result_id=result_ids[job],
                )
    return derived_metadata
