"""Record the sample of each evaluation's first result, to mark the verdicts whose sample grew."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_json, write_text_atomically
from parafovea.jobs.evaluation import EvaluationJob
from parafovea.jobs.hypotheses import HypothesisTest
from parafovea.planner.artifact_store import ArtifactStore
from parafovea.planner.hypothesis_record import list_evaluation_jobs
from parafovea.study.model import Study
from parafovea.study.stored_manifest import ManifestFile, find_intact_manifest

type Sample = dict[str, int]


def _get_record_path(study: Study) -> Path:
    return study.paths.state_file.with_name("first_samples.json")


def _read_record(study: Study) -> dict[str, Sample]:
    path = _get_record_path(study)
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except ValueError, TypeError:
        raise ParafoveaError(
            f"{path} is damaged. Restore it, or delete it: verdicts whose sample has grown so far "
            "will then no longer be marked."
        ) from None


def _hash_evaluation(cache_key: Mapping[str, Any]) -> str:
    """Hash the experiment and the networks of a predictions file, without any sample size."""
    networks = cache_key["networks"]
    dataset = {name: value for name, value in networks["dataset"].items() if name != "per_class"}
    return hash_json(cache_key["experiment"], networks | {"dataset": dataset})[:16]


def _build_sample(cache_key: Mapping[str, Any], manifest: ManifestFile) -> Sample:
    counts = (count for (split, _), count in manifest.image_counts.items() if split == "test")
    return {"runs": cache_key["runs"], "test_images": sum(counts)}


def record_first_samples(study: Study, manifest: ManifestFile | None, store: ArtifactStore) -> None:
    """Add the predictions of earlier invocations. Call this before any artifact is moved."""
    record = _read_record(study)
    entries = {
        _hash_evaluation(metadata.cache_key): _build_sample(metadata.cache_key, manifest)
        for metadata in map(store.get_metadata, study.paths.root.glob("experiments/*/*/[!.]*.h5"))
        if manifest and metadata and metadata.result_id and metadata.stage == EvaluationJob.stage
    }
    if entries.keys() - record.keys():
        write_text_atomically(_get_record_path(study), json.dumps(entries | record, indent=1))


def has_sample_grown(test: HypothesisTest) -> bool:
    """Return whether `test` has more runs or test images than when all its systems had results."""
    study = test.study
    record = _read_record(study)
    manifest = find_intact_manifest(study.paths)
    assert manifest
    cache_keys = [job.output.cache_key for job in list_evaluation_jobs(test)]
    samples = [_build_sample(cache_key, manifest) for cache_key in cache_keys]
    first_samples = [
        record.get(_hash_evaluation(cache_key), sample)
        for cache_key, sample in zip(cache_keys, samples, strict=True)
    ]
    return any(
        max(sample[name] for sample in samples) > max(sample[name] for sample in first_samples)
        for name in samples[0]
    )
