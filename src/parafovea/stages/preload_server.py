"""The fork server, which imports the libraries once for all local jobs of an invocation."""

import importlib
import os
import shutil
import sys
import tempfile
import traceback
from functools import cache
from pathlib import Path
from typing import NoReturn

from threadpoolctl import threadpool_limits

from parafovea.jobs import get_job_by_key
from parafovea.models.settings import BackboneConfig
from parafovea.orchestration import fork_server
from parafovea.orchestration.resources import uses_gpu
from parafovea.planner.study_state import load_study
from parafovea.stages.main import exit_without_teardown, limit_threads, main

_load_cached_study = cache(load_study)


def serve_jobs() -> None:
    limit_threads("1")  # a pool of threads does not survive a fork
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # nor does CUDA, should an import look for it
    fork_server.serve_requests(_preload_job_modules, _run_forked_job)


def _preload_job_modules(arguments: list[str]) -> bool:
    """Import the job's modules, and return whether it can run in a fork."""
    root, invocation_id, _, *key = arguments
    try:
        job = get_job_by_key(_load_cached_study(Path(root), invocation_id), key)
        if uses_gpu(job, job.study) and shutil.which("nvidia-smi"):
            return False
        importlib.import_module(f"parafovea.stages.{job.entry_point.partition(':')[0]}")
        for config in job.list_configs():
            if isinstance(config, BackboneConfig):  # its library is imported only when it is needed
                importlib.import_module(f"parafovea.models.{config.kind.module}")
    except Exception:  # in its own process, the job raises the same error and logs it
        return False
    return True


def _run_forked_job(arguments: list[str]) -> NoReturn:
    """Reset the thread counts and seeds that the libraries set on import, and run the job."""
    thread_count = int(arguments[2])
    tempfile.tempdir = None
    if thread_count > 1:
        threadpool_limits(thread_count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count)
        torch.default_generator.seed()
    if random := sys.modules.get("numpy.random"):
        random.seed()
    try:
        exit_without_teardown(main(arguments))
    except BaseException:  # such as Ctrl-C, or a plug-in's sys.exit()
        traceback.print_exc()
    exit_without_teardown(1)
