"""Run Snakemake in this process, with a progress display in place of its own output."""

import logging
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr
from io import StringIO
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from rich.console import Console

from parafovea.cli.display import MessagePrinter, ProgressDisplay, format_path
from parafovea.jobs import Job
from parafovea.jobs.presentation import ReportJob
from parafovea.orchestration import pipeline
from parafovea.orchestration.runtime_estimator import RuntimeEstimator, format_duration
from parafovea.orchestration.snakemake_adapter import run_snakemake
from parafovea.orchestration.snakemake_events import EventType, SnakemakeEvent, subscribe_to_events
from parafovea.planner.study_state import load_study

REFRESH_INTERVAL_SECONDS = 0.5
INTERRUPTED_STATUS = 128 + signal.SIGINT


def _read_last_line(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 1000))
        text = file.read().decode(errors="replace").strip()
    return "".join(filter(str.isprintable, re.split(r"[\r\n]", text)[-1]))


class RunMonitor(logging.Handler):
    """Snakemake's threads enqueue events, and a display thread consumes them."""

    def __init__(self, exit_stack: ExitStack) -> None:
        super().__init__(logging.WARNING)
        self.snakemake_errors: list[str] = []
        self.display: ProgressDisplay | None = None
        self.study_directory: Path | None = None  # set when execution starts
        self.has_report = False
        self.is_interrupted = False
        self._exit_stack = exit_stack
        terminal = exit_stack.enter_context(os.fdopen(os.dup(2), "w", errors="replace"))
        self._printer = MessagePrinter(Console(file=terminal))
        self._events: SimpleQueue[tuple[float, SnakemakeEvent]] = SimpleQueue()
        self._jobs_by_log_path: dict[str, Job] = {}
        self._jobs_by_id: dict[int, Job] = {}  # by Snakemake's job ID
        self._last_info = ""

    def emit(self, record: logging.LogRecord) -> None:
        """Print Parafovea's own warnings, such as which artifacts a run replaces."""
        self._printer.print_text(record.getMessage(), "yellow")

    def enqueue_event(self, event: SnakemakeEvent) -> None:
        if event.event_type is EventType.ERROR:
            self.snakemake_errors.append(event.message)
        else:
            self._events.put((time.monotonic(), event))

    def handle_sigint(self, *_: Any) -> None:
        self.is_interrupted = True
        raise KeyboardInterrupt

    def start_display(self, estimator: RuntimeEstimator, pending_jobs: set[Job]) -> None:
        study = estimator.study
        self.study_directory = study.paths.root.absolute()
        self.has_report = ReportJob.get_or_create(study) not in pending_jobs.difference(
            estimator.jobs
        )
        if not estimator.jobs:
            return
        self._jobs_by_log_path = {
            str(study.paths.get_log_file(*job.key)): job for job in estimator.jobs
        }
        output_path = study.paths.get_log_file("output", study.invocation.invocation_id).absolute()
        self._redirect_output(output_path)
        self.display = ProgressDisplay(estimator, self._printer, output_path, time.monotonic())
        self._exit_stack.callback(self.display.close)
        stop_event = threading.Event()
        thread = threading.Thread(target=self._run_display_loop, args=(self.display, stop_event))
        thread.start()
        self._exit_stack.callback(thread.join)
        self._exit_stack.callback(stop_event.set)

    def _redirect_output(self, path: Path) -> None:
        """Redirect the descriptors of stdout and stderr, which the jobs inherit."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            for descriptor in (1, 2):
                self._exit_stack.callback(os.dup2, os.dup(descriptor), descriptor)
                os.dup2(file.fileno(), descriptor)
        self._exit_stack.callback(sys.stdout.flush)

    def _run_display_loop(self, display: ProgressDisplay, stop_event: threading.Event) -> None:
        while not stop_event.wait(REFRESH_INTERVAL_SECONDS):
            self._process_events(display)
            has_running_jobs = bool(display.estimator.start_times)
            last_output = _read_last_line(display.output_path) if has_running_jobs else ""
            display.refresh_status(time.monotonic(), last_output or self._last_info)
        self._process_events(display)

    def _process_events(self, display: ProgressDisplay) -> None:
        while not self._events.empty():
            timestamp, event = self._events.get()
            if event.log_paths:
                job = self._jobs_by_log_path.get(event.log_paths[0])
            else:
                job = self._jobs_by_id.get(event.job_id)
            match event.event_type:
                case EventType.WARNING:
                    self._printer.print_warning(event.message)
                case EventType.INFO:
                    self._last_info = event.message.strip().partition("\n")[0]
                case EventType.JOB_STARTED if job:
                    display.start_job(self._jobs_by_id.setdefault(event.job_id, job), timestamp)
                case EventType.JOB_FINISHED if job:
                    display.finish_job(job, timestamp)
                case EventType.JOB_FAILED if job and not self.is_interrupted:
                    log_paths = [Path(path).absolute() for path in event.log_paths]
                    display.fail_job(job, timestamp, event.message, log_paths)

    def format_outcome(self, succeeded: bool) -> str:
        """Return the closing line of a run whose execution has started."""
        if not (display := self.display):
            return "Nothing is left to do."
        done_count = len(display.estimator.durations)
        duration = format_duration(time.monotonic() - display.start_time)
        if succeeded:
            return f"Finished {done_count:,} {'job' if done_count == 1 else 'jobs'} in {duration}."
        counts = f"{done_count:,} of {len(display.estimator.jobs):,} jobs are done"
        if display.failed_jobs:
            counts += f", and {len(display.failed_jobs):,} failed"
        return (
            f"Stopped after {duration}: {counts}. "
            "Finished work is kept, and the same command goes on from there."
        )


def _format_results(study_directory: Path) -> str:
    from parafovea.report.summary import format_summary

    study = load_study(study_directory)
    return "\n".join(
        ["", *format_summary(study), "", f"Report: {format_path(study.paths.report_file)}"]
    )


def run_with_display(arguments: Sequence[str]) -> int | str:
    """Run Snakemake with `arguments`, and return the exit status or an error message."""
    captured_stderr = StringIO()
    logger = logging.getLogger("parafovea")
    with ExitStack() as exit_stack:
        monitor = RunMonitor(exit_stack)
        logging.getLogger().handlers.clear()
        logger.addHandler(monitor)
        exit_stack.callback(logger.removeHandler, monitor)
        pipeline.EXECUTION_CALLBACKS.append(monitor.start_display)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, monitor.handle_sigint)
        with subscribe_to_events(monitor.enqueue_event), redirect_stderr(captured_stderr):
            try:
                status = run_snakemake(arguments)
            except KeyboardInterrupt:
                status = INTERRUPTED_STATUS
    if isinstance(status, str):
        return status
    is_explained = monitor.is_interrupted or (monitor.display and monitor.display.failed_jobs)
    if status and not is_explained and monitor.snakemake_errors:
        print("Error:", "\n".join(monitor.snakemake_errors), file=sys.stderr)
    elif not (monitor.study_directory or monitor.is_interrupted):  # --unlock, --dag, a bad option
        sys.stderr.write(re.sub(r"^usage: .*\n( .*\n)*", "", captured_stderr.getvalue()))
    if monitor.study_directory:
        print(monitor.format_outcome(succeeded=not status), file=sys.stderr)
        if monitor.has_report and not status:
            print(_format_results(monitor.study_directory))
    return INTERRUPTED_STATUS if monitor.is_interrupted else status
