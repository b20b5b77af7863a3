"""Configure a job's process for its device."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from parafovea.compute import gpu_slots
from parafovea.compute.arithmetic import exact_arithmetic
from parafovea.compute.gpu_selection import select_working_gpu
from parafovea.compute.runtime import Runtime, retain_freed_memory
from parafovea.stages.precision import resolve_precision
from parafovea.study.model import Study

log = logging.getLogger(__name__)
LARGE_JOB_MB = 3000
LARGE_JOB_MMAP_THRESHOLD = 2**25  # bytes; the maximum that every glibc accepts


@contextmanager
def claim_device(device: str, jobs_per_gpu: int) -> Iterator[str]:
    retain_freed_memory()
    if device == "cpu":
        yield "cpu"
        return

    @contextmanager
    def claim_gpu(indices: Sequence[int]) -> Iterator[int]:
        uuids = [str(torch.cuda.get_device_properties(index).uuid) for index in indices]
        with gpu_slots.acquire_gpu_slot(uuids, jobs_per_gpu) as position:
            torch.cuda.set_device(indices[position])
            yield indices[position]

    # Set before cuBLAS initialises. Deterministic kernels make the tables reproducible.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    is_required = device == "cuda" or gpu_slots.has_allocated_gpu()
    with exact_arithmetic(), select_working_gpu(is_required, claim=claim_gpu) as index:
        yield "cpu" if index is None else f"cuda:{index}"


def configure_allocator(working_mb: float, runtime: Runtime) -> None:
    """Trade speed for memory in a large job, where heap fragmentation would add 50 %."""
    if working_mb > LARGE_JOB_MB and (runtime.device.type, runtime.dtype) == ("cpu", torch.float32):
        retain_freed_memory(LARGE_JOB_MMAP_THRESHOLD)
        # Huge pages recover most of the speed. torch reads this at its first allocation.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@contextmanager
def open_job_runtime(study: Study) -> Iterator[Runtime]:
    with claim_device(study.settings.device, study.settings.jobs_per_gpu) as device:
        fastest_precision = Runtime.from_options(device).precision
        runtime = Runtime.from_options(
            device, resolve_precision(study, fastest_precision) or fastest_precision
        )
        log.info("on %s", runtime.describe())
        yield runtime
