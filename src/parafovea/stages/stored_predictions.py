"""Read the predictions that an evaluation job need not compute again."""

from dataclasses import dataclass
from pathlib import Path

from parafovea.analysis.results import Predictions, read_arrays
from parafovea.data.batches import Indices
from parafovea.experiments.evaluator import EvaluationResult
from parafovea.jobs.evaluation import EvaluationJob
from parafovea.stages.input_checks import read_identity
from parafovea.stages.reuse import ReuseFinder, locate_stored_rows
from parafovea.study.artifact_metadata import ArtifactMetadata


def _identify_networks(result_ids: list[str], run_count: int) -> list[str]:
    """Resampled heads share one training job, and networks that the user supplies have none."""
    if len(result_ids) == run_count:
        return result_ids
    return [f"run {run} of {result_ids}" for run in range(run_count)]


def read_stored_runs(
    job: EvaluationJob, path: Path, metadata: ArtifactMetadata
) -> dict[int, EvaluationResult]:
    """Return the outcomes that the predictions at `path` have for the job's networks."""
    stored = Predictions.read_raw(path)
    (samples,) = read_arrays(path, "samples")
    stored_ids = _identify_networks(metadata.upstream_ids, len(stored.intact))
    index_by_id = {network_id: index for index, network_id in enumerate(stored_ids)}
    network_ids = _identify_networks(list(map(read_identity, job.tracked_jobs)), len(job.runs))
    return {
        run: EvaluationResult(
            stored.predictions[index],
            stored.intact[index],
            stored.targets,
            stored.x.tolist(),
            samples,
        )
        for run, network_id in enumerate(network_ids)
        if (index := index_by_id.get(network_id)) is not None
    }


@dataclass(frozen=True)
class EarlierOutcomes:
    """The outcomes from before the test set grew."""

    by_run: dict[int, EvaluationResult]
    positions: Indices  # of their images in the current test set
    indices: Indices  # of the same images in these outcomes

    @classmethod
    def find(cls, job: EvaluationJob, running_job: EvaluationJob, rows: Indices) -> EarlierOutcomes:
        """`job` is `running_job` or its companion. `rows` are those of the current test set."""
        finder = ReuseFinder(job.output, running_job)
        stored = finder.find_earlier_size() if job.is_per_image else None
        by_run = read_stored_runs(job, stored.path, stored.metadata) if stored else {}
        return cls(by_run, *locate_stored_rows(stored, rows))

    def fill_outcome(self, run: int, outcome: EvaluationResult) -> None:
        """Complete `outcome`, whose evaluation skipped `positions`."""
        earlier = self.by_run[run]
        outcome.predictions[..., self.positions] = earlier.predictions[..., self.indices]
        outcome.intact[..., self.positions] = earlier.intact[..., self.indices]
        for target, labels in outcome.targets.items():
            labels[..., self.positions] = earlier.targets[target][..., self.indices]
        outcome.x = earlier.x
        outcome.samples = earlier.samples
