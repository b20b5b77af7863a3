"""The display of `parafovea run`: a row per stage, the remaining time, warnings and failures."""

import os
from collections import Counter
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from parafovea.jobs import Job
from parafovea.orchestration.job_logs import JobStatusReader
from parafovea.orchestration.plan_text import describe_study
from parafovea.orchestration.runtime_estimator import RuntimeEstimator, format_duration

MAX_WARNING_COUNT = 5  # distinct ones; the logs have all
MAX_FAILURE_COUNT = 3
MAX_WARNING_LINES = 4
MAX_TRACEBACK_LINES = 6
ESTIMATE_INTERVAL_SECONDS = 2
STATUS_LINE_COUNT = 10  # per run, if the output is not a terminal
NO_ERROR_MESSAGE = (
    "The job left no message. That happens when the system stops it, as for lack of memory, "
    "or when a library crashes."
)


def format_path(path: Path) -> str:
    """Return `path` relative to the working directory if it is inside it."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


class MessagePrinter:
    """Prints the lines that stay on the screen, deduplicated: hundreds of jobs may repeat one."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self._warnings: set[str] = set()
        self._jobs_by_error: dict[tuple[str, str], Job] = {}

    def print_text(self, text: str, style: str = "") -> None:
        self.console.print(Text(text, style), soft_wrap=True)

    def print_warning(self, text: str) -> None:
        if text in self._warnings or len(self._warnings) > MAX_WARNING_COUNT:
            return
        self._warnings.add(text)
        lines = text.splitlines()
        if len(self._warnings) > MAX_WARNING_COUNT:
            lines = ["There are more warnings in the logs."]
        elif len(lines) > MAX_WARNING_LINES:
            lines[MAX_WARNING_LINES - 1 :] = ["  (the log has the rest)"]
        self.print_text("\n".join(lines), "yellow")

    def print_failure(self, job: Job, message: str, traceback: str, log_paths: list[Path]) -> None:
        error = (message, traceback)
        if error in self._jobs_by_error or len(self._jobs_by_error) == MAX_FAILURE_COUNT:
            return
        self._jobs_by_error[error] = job
        traceback_lines = traceback.splitlines()[-MAX_TRACEBACK_LINES:]
        self.print_text(f"The job `{job}` failed.", "bold red")
        self.print_text("\n".join([message or NO_ERROR_MESSAGE, *traceback_lines]))
        self.print_text("\n".join(f"Log: {format_path(path)}" for path in log_paths))

    def print_retry(self, job: Job) -> None:
        if job in self._jobs_by_error.values():
            self.print_text(f"Trying `{job}` again.")


class ProgressDisplay:
    def __init__(
        self, estimator: RuntimeEstimator, printer: MessagePrinter, output_path: Path, now: float
    ) -> None:
        """`output_path` is the file that receives the jobs' stdout and stderr."""
        self.estimator = estimator
        self.output_path = output_path
        self.start_time = now
        self.failed_jobs: set[Job] = set()
        self._printer = printer
        self._status_readers: dict[Job, JobStatusReader] = {}
        self._last_estimate_time = float("-inf")
        self._remaining_seconds = 0.0
        self._last_step = 0
        self._live = Live(
            console=printer.console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        printer.print_text(describe_study(estimator))
        if printer.console.is_interactive:
            self._live.start()

    def start_job(self, job: Job, now: float) -> None:
        self.estimator.record_start(job, now)
        if job in self.failed_jobs:
            self.failed_jobs.remove(job)
            self._printer.print_retry(job)
        self._status_readers[job] = JobStatusReader(
            job.study.paths.get_log_file(*job.key).absolute()
        )

    def finish_job(self, job: Job, now: float) -> None:
        self._read_status(job, now)
        self.estimator.record_end(job, now)

    def fail_job(self, job: Job, now: float, cause: str, log_paths: list[Path]) -> None:
        """`cause` is the executor's message, shown if the job recorded no error itself."""
        self._read_status(job, now)
        self.estimator.record_end(job, now, failed=True)
        self.failed_jobs.add(job)
        if error := self._status_readers[job].last_error:
            self._printer.print_failure(job, error.message, error.traceback, log_paths)
        else:
            self._printer.print_failure(job, cause, "", [*log_paths, self.output_path])

    def _read_status(self, job: Job, now: float) -> None:
        reader = self._status_readers[job]
        for warning in reader.read_updates():
            self._printer.print_warning(warning)
        self.estimator.record_progress(job, reader.progress, now)

    def refresh_status(self, now: float, footer: str) -> None:
        estimator = self.estimator
        for job in estimator.start_times:
            self._read_status(job, now)
        if now - self._last_estimate_time >= ESTIMATE_INTERVAL_SECONDS:
            self._last_estimate_time = now
            self._remaining_seconds = estimator.estimate_remaining_seconds(now)
        elapsed = now - self.start_time
        done_count = len(estimator.durations)
        status = f"{done_count:,} of {len(estimator.jobs):,} jobs in {format_duration(elapsed)}"
        if estimator.machine.is_cluster or self.failed_jobs:  # the end cannot be predicted
            fraction = done_count / len(estimator.jobs)
        else:
            fraction = elapsed / (elapsed + self._remaining_seconds + 1)
            status += f", about {format_duration(self._remaining_seconds)} left"
        if self._live.is_started:
            footer_text = Text(footer, "dim", no_wrap=True, overflow="ellipsis")
            group = Group(self._build_stage_table(), Text(status), footer_text)
            self._live.update(group, refresh=True)
            return
        step = int(STATUS_LINE_COUNT * fraction)
        if self._last_step < step < STATUS_LINE_COUNT:
            self._last_step = step
            stages = ", ".join(dict.fromkeys(job.stage for job in estimator.start_times))
            self._printer.print_text(f"{status} ({stages})" if stages else status)

    def _build_stage_table(self) -> Table:
        estimator = self.estimator
        done_counts = Counter(job.stage for job in estimator.durations)
        failed_counts = Counter(job.stage for job in self.failed_jobs)
        table = Table.grid(padding=(0, 2))
        for alignment in ("left", "left", "right", "left"):
            table.add_column(justify=alignment, no_wrap=True)
        for stage, total_count in Counter(job.stage for job in estimator.jobs).items():
            running_jobs = [job for job in estimator.start_times if job.stage == stage]
            completed = done_counts[stage] + sum(map(estimator.get_progress, running_jobs))
            state_counts = {"running": len(running_jobs), "failed": failed_counts[stage]}
            table.add_row(
                stage,
                ProgressBar(total_count, completed, width=24, complete_style="cyan"),
                f"{done_counts[stage]:,}/{total_count:,}",
                ", ".join(f"{count} {state}" for state, count in state_counts.items() if count),
            )
        return table

    def close(self) -> None:
        self._live.stop()
