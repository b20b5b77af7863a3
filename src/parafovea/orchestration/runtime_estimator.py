"""Estimate a run's remaining time from each job's cost, corrected by the observed durations."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from parafovea.jobs import CachePolicy, Job
from parafovea.orchestration import fork_server, resources
from parafovea.study.model import Study

THREAD_SCALING_EXPONENT = 0.7  # twice the threads are 2 ** 0.7 times as fast
GPU_SPEEDUP = 100  # over one typical core, until the GPU's speed has been observed
IMPORT_SECONDS = 3  # for a job that is not forked from the preload server
PRIOR_WEIGHT_SECONDS = 10.0  # the observed time that weighs as much as the prior estimate
MIN_REMAINING_FRACTION = 0.1  # of the elapsed time of an overdue job


@dataclass(frozen=True)
class Machine:
    core_count: int
    has_gpu: bool = False
    is_cluster: bool = False  # if so, the queue determines when a study ends


def _list_group_keys(job: Job) -> list[Hashable]:
    """Return the groups whose speed predicts that of `job`, from the widest to the narrowest."""
    subject = getattr(job, "backbone", None) or getattr(job, "rendering", None)
    return [None, job.uses_device, job.stage, (job.stage, subject)]


class RuntimeEstimator:
    """Tracks the scheduled jobs. All times are seconds, on any one clock."""

    def __init__(self, study: Study, jobs: Sequence[Job], machine: Machine) -> None:
        """`jobs` must be in topological order."""
        self.study = study
        self.jobs = jobs
        self.machine = machine
        self.start_times: dict[Job, float] = {}  # of the running jobs
        self.durations: dict[Job, float] = {}  # of the finished jobs
        self._progress: dict[Job, tuple[float, float]] = {}  # (fraction, time of its report)

    @cached_property
    def _thread_counts(self) -> dict[Job, int]:
        machine = self.machine
        return {
            job: resources.count_threads(job, machine.core_count, machine.is_cluster)
            for job in self.jobs
        }

    @cached_property
    def prior_seconds(self) -> dict[Job, float]:
        """Each job's duration on a typical machine."""
        return {job: self._estimate_prior_seconds(job) for job in self.jobs}

    def _estimate_prior_seconds(self, job: Job) -> float:
        if job.cache_policy is CachePolicy.DOWNLOAD:  # the bandwidth is unknown
            return 0
        on_gpu = self.machine.has_gpu and resources.uses_gpu(job, self.study)
        is_forked = fork_server.IS_SUPPORTED and not (on_gpu or self.machine.is_cluster)
        import_seconds = 0 if is_forked else IMPORT_SECONDS
        speedup = GPU_SPEEDUP if on_gpu else self._thread_counts[job] ** THREAD_SCALING_EXPONENT
        return (
            job.startup_seconds
            + import_seconds
            + job.estimate_cost().gmacs / (job.gmacs_per_second * speedup)
        )

    def record_start(self, job: Job, now: float) -> None:
        self.start_times[job] = now
        self._progress[job] = (0.0, now)

    def record_progress(self, job: Job, fraction: float, now: float) -> None:
        if fraction != self.get_progress(job):
            self._progress[job] = (fraction, now)

    def get_progress(self, job: Job) -> float:
        return self._progress[job][0]

    def record_end(self, job: Job, now: float, failed: bool = False) -> None:
        start_time = self.start_times.pop(job, now)
        if not failed:
            self.durations[job] = now - start_time

    def _estimate_remaining_by_job(self, now: float) -> dict[Job, float]:
        """Scale each unfinished job's prior by the slowdown observed in its groups."""
        observations = [(job, seconds, 1.0) for job, seconds in self.durations.items()]
        for job, start_time in self.start_times.items():
            fraction, report_time = self._progress[job]
            if fraction:
                observations.append((job, report_time - start_time, fraction))
        observed_totals = defaultdict[Hashable, float](float)
        prior_totals = defaultdict[Hashable, float](float)
        for job, seconds, fraction in observations:
            if job.cache_policy is not CachePolicy.DOWNLOAD:
                for group in _list_group_keys(job):
                    observed_totals[group] += seconds
                    prior_totals[group] += fraction * self.prior_seconds[job]

        def estimate_remaining(job: Job) -> float:
            slowdown = 1.0
            for group in _list_group_keys(job):
                weighted_seconds = observed_totals[group] + PRIOR_WEIGHT_SECONDS * slowdown
                slowdown = weighted_seconds / (prior_totals[group] + PRIOR_WEIGHT_SECONDS)
            elapsed = now - self.start_times.get(job, now)
            remaining = slowdown * self.prior_seconds[job] - elapsed
            return max(remaining, MIN_REMAINING_FRACTION * elapsed)

        return {job: estimate_remaining(job) for job in self.jobs if job not in self.durations}

    def estimate_remaining_seconds(self, now: float = 0) -> float:
        """Simulate the schedule: a job starts when its inputs and enough cores are available."""
        remaining = self._estimate_remaining_by_job(now)
        dependents = defaultdict[Job, list[Job]](list)
        blocker_counts = Counter[Job]()
        for job in remaining:
            for upstream_job in job.upstream_jobs:
                if upstream_job in remaining:
                    dependents[upstream_job].append(job)
                    blocker_counts[job] += 1
        indices = {job: index for index, job in enumerate(self.jobs)}
        # Entries are (ready time, is waiting, index), so that running jobs come first.
        ready_queue = [
            (0.0, job not in self.start_times, indices[job])
            for job in remaining
            if not blocker_counts[job]
        ]
        heapq.heapify(ready_queue)
        core_free_times = [0.0] * self.machine.core_count
        ready_times = defaultdict[Job, float](float)
        makespan = 0.0
        while ready_queue:
            ready_time, _, index = heapq.heappop(ready_queue)
            job = self.jobs[index]
            thread_count = min(self._thread_counts[job], len(core_free_times))
            free_times = [heapq.heappop(core_free_times) for _ in range(thread_count)]
            end_time = max(ready_time, *free_times) + remaining[job]
            makespan = max(makespan, end_time)
            for _ in range(thread_count):
                heapq.heappush(core_free_times, end_time)
            for dependent in dependents[job]:
                blocker_counts[dependent] -= 1
                ready_times[dependent] = max(ready_times[dependent], end_time)
                if not blocker_counts[dependent]:
                    heapq.heappush(ready_queue, (ready_times[dependent], True, indices[dependent]))
        return makespan


def format_duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    if minutes < 100:
        return f"{minutes} min"
    return f"{minutes / 60:.1f} h" if minutes < 48 * 60 else f"{minutes / 1440:,.1f} days"
