"""The GPU and time settings of a cluster profile, and resubmission of interrupted jobs."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from parafovea.errors import ParafoveaError
from parafovea.jobs import Job
from parafovea.orchestration.resources import estimate_runtime_minutes, uses_gpu

log = logging.getLogger(__name__)
GPU_SUFFIX = "_for_gpu"  # a default resource with this suffix applies only to GPU jobs
DEFAULT_MAX_HOURS = 24  # per job
MAX_HOURS_LIMIT = 2400  # YAML reads 24:00:00 as 86400
type JobStates = dict[str, str]  # by SLURM job ID


def get_gpu_overrides(default_resources: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.removesuffix(GPU_SUFFIX): value
        for name, value in default_resources.items()
        if name.endswith(GPU_SUFFIX)
    }


def parse_max_hours(raw_resources: Mapping[str, str], on_gpu: bool) -> float:
    """Return the longest runtime to request, from the profile's unparsed default resources."""
    overrides = get_gpu_overrides(raw_resources) if on_gpu else {}
    text = {**raw_resources, **overrides}.get("max_hours", DEFAULT_MAX_HOURS)
    try:
        hours = float(str(text).strip("'\""))
    except ValueError:
        hours = 0
    if not 0 < hours <= MAX_HOURS_LIMIT:
        raise ParafoveaError(
            f"The profile's max_hours must be a plain number of hours, such as 24, and at most "
            f"{MAX_HOURS_LIMIT}. It was read as {text}."
        )
    return hours


def list_time_limit_warnings(jobs: Iterable[Job], raw_resources: Mapping[str, str]) -> list[str]:
    """Return a warning for each stage whose longest job cannot resume and may exceed max_hours."""
    longest_job_by_stage = {job.stage: job for job in sorted(jobs, key=estimate_runtime_minutes)}
    warnings = []
    for job in longest_job_by_stage.values():
        if job.is_local or job.resume_glob:
            continue
        max_hours = parse_max_hours(raw_resources, uses_gpu(job, job.study))
        minutes = estimate_runtime_minutes(job)
        if minutes > 60 * max_hours:
            warnings.append(
                f"Warning: {job} may take up to {minutes / 60:.0f} h and cannot resume, but "
                f"max_hours is {max_hours:g}. Raise that in the profile if the partition allows it."
            )
    return warnings


class ResubmissionPolicy:
    """A job that was preempted, or that wrote a new checkpoint, does not consume a retry."""

    def __init__(self) -> None:
        self.timeout_counts: Counter[Job] = Counter()
        self._preempted_ids: set[str] = set()
        self._checkpoint_ids: set[tuple[int, int]] = set()  # (inode, modification time)

    async def normalize_states(
        self, states: JobStates, query_queue: Callable[[], Awaitable[JobStates | None]]
    ) -> JobStates:
        """Rewrite PREEMPTED and "CANCELLED by 1234", on which the SLURM plugin waits forever."""
        states = {job_id: state.partition(" ")[0] for job_id, state in states.items()}
        preempted_ids = {job_id for job_id, state in states.items() if state == "PREEMPTED"}
        # Some sites requeue a preempted job themselves, and it must not run twice.
        new_ids = preempted_ids - self._preempted_ids
        queue = await query_queue() if new_ids else None
        if queue is not None:
            self._preempted_ids.update(
                job_id for job_id in new_ids if queue.get(job_id, "PREEMPTED") == "PREEMPTED"
            )
        return states | dict.fromkeys(preempted_ids & self._preempted_ids, "CANCELLED")

    def should_resubmit_job(self, job: Job | None, slurm_job_id: str | None) -> bool:
        """Call once per unsuccessful job. `job` is None for a rule of a parent workflow."""
        has_new_checkpoint = job is not None and self._record_checkpoints(job)
        if slurm_job_id in self._preempted_ids:
            cause = "was preempted"
        elif job and has_new_checkpoint:
            cause = "saved its progress before it stopped"
            self.timeout_counts[job] += 1
        else:
            return False
        name = f"{slurm_job_id}, `{job}`," if job else slurm_job_id
        log.warning("Job %s %s. It goes on without using up a retry.", name, cause)
        return True

    def _record_checkpoints(self, job: Job) -> bool:
        """Return whether `job` has a resume checkpoint that no earlier call recorded."""
        if not job.resume_glob:
            return False
        stats = [path.stat() for path in job.output.path.parent.glob(job.resume_glob)]
        new_ids = {(stat.st_ino, stat.st_mtime_ns) for stat in stats} - self._checkpoint_ids
        self._checkpoint_ids |= new_ids
        return bool(new_ids)
