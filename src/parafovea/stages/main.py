"""Run one job: python -m parafovea.stages.main ROOT INVOCATION_ID THREADS STAGE WILDCARD..."""

import logging
import os
import sys
import time
from pathlib import Path
from typing import NoReturn

from parafovea.errors import ParafoveaError
from parafovea.io.files import describe_error, is_storage_error
from parafovea.jobs import get_job_by_key
from parafovea.orchestration.job_logs import create_log_handlers
from parafovea.orchestration.termination import exit_with_main_process
from parafovea.planner.study_state import load_study
from parafovea.stages.runner import run_job
from parafovea.study.paths import StudyPaths

log = logging.getLogger("parafovea")


def _configure_logging(log_path: Path, job_name: str) -> None:
    terminal_handler = logging.StreamHandler()
    terminal_handler.setFormatter(logging.Formatter(f"[{job_name}] %(message)s"))
    logging.basicConfig(handlers=[terminal_handler, *create_log_handlers(log_path)], force=True)
    logging.raiseExceptions = False  # on a full disk, each record would print a traceback
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)


def limit_threads(thread_count: str) -> None:
    """Call before importing NumPy or torch, or concurrent jobs will each use every core."""
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = thread_count


def main(arguments: list[str]) -> int:
    root, invocation_id, thread_count, *key = arguments
    limit_threads(thread_count)
    exit_with_main_process()
    start_time = time.monotonic()
    try:
        _configure_logging(StudyPaths(Path(root)).get_log_file(*key), " ".join(key))
        run_job(get_job_by_key(load_study(Path(root), invocation_id), key))
    except Exception as error:
        is_expected = isinstance(error, ParafoveaError) or is_storage_error(error)
        log.error("Error: %s", describe_error(error), exc_info=not is_expected)
        return 1
    log.info(
        "done in %.1f s, with %.1f s of CPU time",
        time.monotonic() - start_time,
        time.process_time(),
    )
    return 0


def exit_without_teardown(exit_code: int) -> NoReturn:
    """Skip interpreter teardown, which takes 0.5 s with torch. Outputs are already synced."""
    sys.stdout.flush()
    logging.shutdown()
    os._exit(exit_code)


if __name__ == "__main__":
    exit_without_teardown(main(sys.argv[1:]))
