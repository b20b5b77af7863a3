"""Record every hypothesis test that a study has stated, and whether its results existed.

The record maps a test's content key to an entry, and entries are never removed. Once a test has
results, its entry has a `row`: the cells of hypotheses.csv that it keeps if it is withdrawn.
"""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

from parafovea.errors import ParafoveaError
from parafovea.io.files import write_text_atomically
from parafovea.io.tables import read_csv
from parafovea.jobs.evaluation import EvaluationJob
from parafovea.jobs.hypotheses import HypothesisTest, list_hypothesis_tests
from parafovea.jobs.presentation import HypothesisJob
from parafovea.migrations import format2_hypotheses
from parafovea.planner.artifact_store import ArtifactStore
from parafovea.planner.staleness import StalenessAnalysis
from parafovea.study.model import Study

type HypothesisRecord = dict[str, dict[str, Any]]


def list_evaluation_jobs(test: HypothesisTest) -> list[EvaluationJob]:
    return [
        EvaluationJob.get_or_create(test.study, test.hypothesis.experiment, test.backbone, system)
        for system in test.system_names
    ]


def _has_predictions(job: EvaluationJob, store: ArtifactStore) -> bool:
    """Return whether the same networks were already tested in the experiment, in any run."""
    metadata = store.get_metadata(job.output.path)
    networks_key = metadata and metadata.result_id and metadata.cache_key.get("networks")
    return bool(networks_key == job.output.cache_key["networks"])


def _get_record_path(study: Study) -> Path:
    return study.paths.state_file.with_name("hypotheses.json")


def read_hypothesis_record(study: Study) -> HypothesisRecord:
    path = _get_record_path(study)
    try:
        entries = dict(json.loads(path.read_bytes())) if path.exists() else {}
        return {key: dict(entry) for key, entry in entries.items()}
    except ValueError, TypeError:
        raise ParafoveaError(
            f"{path} is damaged. Restore it, or delete it: every hypothesis whose results exist "
            "will then be marked as added after them, and withdrawn ones will be forgotten."
        ) from None


def _build_entry(test: HypothesisTest, after_results: bool) -> dict[str, Any]:
    return {
        "hypothesis": test.name,
        "expect": test.hypothesis.expect,
        "backbone": test.backbone,
        "added": datetime.now().astimezone().isoformat(timespec="seconds"),
        "after_results": after_results,
        "row": None,
    }


def _record_results(record: HypothesisRecord, previous: Study, store: ArtifactStore) -> None:
    """Store the row of each test of the `previous` invocation that has results."""
    path = previous.paths.get_table_file("hypotheses")
    reported_rows = {
        (row.get("hypothesis"), row.get("backbone")): row
        for row in (read_csv(path, missing="") if path.exists() else ())
        if row.get("withdrawn", "").lower() != "true"
    }
    for test in list_hypothesis_tests(previous):
        entry = record.get(test.content_key, {})
        row = reported_rows.get((test.name, test.backbone)) or entry.get("row") or {}
        jobs = list_evaluation_jobs(test)
        if row or entry.get("after_results") or all(_has_predictions(job, store) for job in jobs):
            entry = record.setdefault(test.content_key, _build_entry(test, after_results=True))
            entry["row"] = row | {column: str(value) for column, value in test.table_cells.items()}


def update_hypothesis_record(
    study: Study, previous: Study | None, store: ArtifactStore
) -> HypothesisRecord:
    """Return the record with the results of the `previous` invocation. No file is modified."""
    record = read_hypothesis_record(study)
    if previous:
        if previous.settings.hypotheses:
            _record_results(record, previous, store)
        if _collect_content_keys(previous) != _collect_content_keys(study):
            format2_hypotheses.add_missing_rows(record, study.paths)
    return record


def _collect_content_keys(study: Study) -> set[str]:
    return {test.content_key for test in list_hypothesis_tests(study)}


def list_withdrawn_rows(study: Study, record: HypothesisRecord) -> list[dict[str, str]]:
    """Return the last row of each test that had results, and that `study` no longer states."""
    stated_keys = _collect_content_keys(study)
    return [
        entry["row"] | {"after_results": str(entry["after_results"])}
        for key, entry in record.items()
        if entry.get("row") and key not in stated_keys
    ]


def save_hypothesis_record(
    study: Study, record: HypothesisRecord, analysis: StalenessAnalysis
) -> None:
    """Write `record` with the new tests. Call this before any artifact is moved or built."""

    def has_results(job: EvaluationJob) -> bool:
        return (
            _has_predictions(job, analysis.store)
            or job.output in analysis.available_outputs
            or bool(analysis.find_base_artifact(job))
        )

    new_entries = {
        test.content_key: _build_entry(test, all(map(has_results, list_evaluation_jobs(test))))
        for test in list_hypothesis_tests(study)
        if test.content_key not in record
    }
    # While the table is current, it holds every row that the stored record lacks.
    if new_entries or HypothesisJob.get_or_create(study) in analysis.pending_jobs:
        write_text_atomically(_get_record_path(study), json.dumps(record | new_entries, indent=1))
