"""The memory, threads and runtime that a job requests."""

import math
from functools import cache

from parafovea.compute.memory import get_memory_limit_mb
from parafovea.jobs import Job
from parafovea.jobs.images import get_relative_area
from parafovea.jobs.sources import count_images
from parafovea.study.model import Study

# Billions of multiply-adds per second that a slow machine sustains.
CPU_GMACS_PER_SECOND = 50
GPU_GMACS_PER_SECOND = 2000
CLUSTER_THREAD_COUNT = 8
MAX_LOCAL_JOB_COUNT = 16  # more concurrent jobs would mostly wait for the disk or a GPU
USABLE_MEMORY_FRACTION = 0.8

get_machine_memory_mb = cache(get_memory_limit_mb)


def uses_gpu(stage: Job | type[Job], study: Study) -> bool:
    return stage.uses_device and study.settings.device != "cpu"


def estimate_memory_mb(job: Job, attempt: int = 1, on_cluster: bool = False) -> int:
    """No job holds a whole image set: only lists grow with the number of images."""
    batch_mb = 500 * get_relative_area(job.study)
    if on_cluster and uses_gpu(job, job.study):
        working_mb = 4500 + batch_mb  # the driver, and pinned buffers
    else:
        working_mb = job.estimate_cost().memory_mb or 500 + batch_mb
    return math.ceil((1200 + working_mb + count_images(job.study) / 500) * 1.5 ** (attempt - 1))


def estimate_runtime_minutes(job: Job) -> float:
    rate = GPU_GMACS_PER_SECOND if uses_gpu(job, job.study) else CPU_GMACS_PER_SECOND
    return 15 + job.estimate_cost().gmacs / rate / 60


def compute_time_limit_minutes(job: Job, attempt: int, max_hours: float) -> int:
    """Double the estimate per attempt, up to `max_hours`: a longer request would never start."""
    minutes = estimate_runtime_minutes(job) * 2 ** min(attempt - 1, 20)
    return max(1, min(math.ceil(minutes), round(60 * max_hours)))


def count_threads(job: Job, core_count: int, on_cluster: bool) -> int:
    """One thread per job is fastest, but a job reserves the same fraction of cores as of memory."""
    if on_cluster:
        return CLUSTER_THREAD_COUNT
    if job.is_exclusive:
        return core_count
    memory_fraction = estimate_memory_mb(job) / (USABLE_MEMORY_FRACTION * get_machine_memory_mb())
    thread_count = max(core_count // MAX_LOCAL_JOB_COUNT, math.ceil(core_count * memory_fraction))
    return min(core_count, thread_count)
