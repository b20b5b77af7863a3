"""Distribute jobs over a machine's GPUs. Otherwise they would all use GPU 0."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from parafovea.io.locks import LockHeldError, hold_lock


def has_allocated_gpu() -> bool:
    """Return whether SLURM allocated a GPU to this job."""
    has_gpu_ids = any(map(os.environ.get, ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")))
    return has_gpu_ids or os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0"


@contextmanager
def acquire_gpu_slot(gpu_ids: Sequence[str], jobs_per_gpu: int) -> Iterator[int]:
    """Wait for a free slot on the least loaded GPU, and yield its index in `gpu_ids`."""
    lock_directory = Path(tempfile.gettempdir(), f"parafovea-gpus-{os.getuid()}")
    while True:
        for slot in range(jobs_per_gpu):
            for index, gpu_id in enumerate(gpu_ids):
                lock_path = lock_directory / f"{gpu_id}-{slot}.lock"
                with ExitStack() as stack:
                    try:
                        stack.enter_context(hold_lock(lock_path, "GPU busy."))
                    except LockHeldError:
                        continue
                    yield index
                return
        time.sleep(0.2)
