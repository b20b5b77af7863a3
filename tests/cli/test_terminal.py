"""What `parafovea run` prints, and how it estimates the remaining time."""

import logging
import math
import os
import pty
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml
from support.helpers import PLUGIN_CONFIG, PLUGIN_SOURCE, plan_study, run_command

from parafovea import __version__, progress
from parafovea.orchestration.job_logs import JobStatusReader, create_log_handlers
from parafovea.orchestration.runtime_estimator import Machine, RuntimeEstimator

COMMAND = [sys.executable, "-c", "from parafovea.cli.main import main; main()"]
FAULTY_PLUGINS = """
import logging, os, time
def raises(images):
    logging.warning("[red]mind the gap")
    return 1 / 0
def dies(images):
    os._exit(9)
def waits(images):
    open("waiting", "w")
    time.sleep(60)
"""


@contextmanager
def log_to_files(log_path):
    handlers = create_log_handlers(log_path)
    for handler in handlers:
        progress.log.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            progress.log.removeHandler(handler)
            handler.close()


def run_cli(*arguments, status=0):
    return run_command(*COMMAND, *arguments, status=status)


def write_study(**changes):
    Path("study.yaml").write_text(yaml.safe_dump(PLUGIN_CONFIG | changes, sort_keys=False))


def write_faulty_study(*names):
    Path("faulty.py").write_text(PLUGIN_SOURCE + FAULTY_PLUGINS)
    systems = {name: {"transform": f"faulty.py:{name}", "input": "source"} for name in names}
    write_study(systems=PLUGIN_CONFIG["systems"] | systems)


def test_run_prints_results_and_clears_display(study_directory):
    hypothesis = {"experiment": "generalization", "measure": "iid", "expect": "same > dim"}
    write_study(hypotheses={"brighter": hypothesis})
    controller, terminal = pty.openpty()
    streams = dict.fromkeys(("stdout", "stderr"), terminal)
    output = b""
    with subprocess.Popen(
        [*COMMAND, "run"], env=os.environ | {"TERM": "xterm"}, **streams
    ) as process:
        os.close(terminal)
        with suppress(OSError), os.fdopen(controller, "rb", 0) as reader:
            while chunk := reader.read(4096):
                output += chunk
    output = output.decode()
    assert process.returncode == 0 and re.search(r"of 3 jobs in \d+ s, about \d+ s left", output)
    assert output.count("\n") - output.count("\x1b[1A") == 15  # minus the erased lines
    final_lines = output.rpartition("\x1b")[2].splitlines()
    assert (
        "Finished 3 jobs" in final_lines[0]
        and final_lines[-1] == "Report: results/plain/report.html"
    )
    assert re.search(r"brighter +inconclusive, added late", final_lines[-3])
    assert run_cli("run").splitlines() == ["Nothing is left to do.", *final_lines[1:]]
    assert "Nothing to be done" in run_cli("run", "--verbose")


def test_failure_shows_message_and_log_path(study_directory):
    write_faulty_study("raises", "dies")
    output = run_cli("run", "study.yaml", "--keep-going", status=1)
    assert "division by zero" in output and output.count("[red]mind the gap") == 1
    assert "Log: results/plain/logs/render/raises/0.log" in output
    assert "`render dies 0` failed.\nThe job left no message" in output and "2 failed" in output
    assert "Report:" not in output and not re.search("snakemake|Exception", output, re.I)


def test_sigint_stops_run_without_reporting_failure(study_directory):
    write_faulty_study("waits")
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    sigint_options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*COMMAND, "run"], **options, **sigint_options) as process:
        while not Path("waiting").exists():
            assert process.poll() is None
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate()[1]
    assert process.returncode == 130 and "Stopped after" in output and "failed" not in output


def test_commands_without_jobs_keep_snakemake_output(study_directory):
    write_study()
    assert "Unlocked" in run_cli("run", "--unlock")
    assert run_cli("run", "--bogus", status=2).endswith("unrecognized arguments: --bogus\n")
    assert run_cli("run", "no.txt", status=1).count("No rule to produce no.txt") == 1
    assert run_cli("--version") == f"parafovea {__version__}\n"


@pytest.mark.parametrize("core_count", [1, 2, 64])
def test_remaining_time_follows_observed_speed(tmp_path, core_count):
    config = {"runs": 8, "experiments": [], "backbones": {"small": {"epochs": 2000}}}
    planner, _ = plan_study(config, tmp_path)
    jobs = [job for job in planner.jobs if job.stage == "train"]
    estimator = RuntimeEstimator(planner.study, jobs, Machine(core_count))
    prior_seconds = estimator.prior_seconds[jobs[0]]
    concurrency = core_count // estimator._thread_counts[jobs[0]]
    round_count = math.ceil(32 / concurrency)
    assert estimator.estimate_remaining_seconds() == pytest.approx(prior_seconds * round_count)
    for job in jobs[:concurrency]:
        estimator.record_start(job, 0)
        estimator.record_progress(job, 0.5, 1.5 * prior_seconds)  # three times as slow
    remaining = estimator.estimate_remaining_seconds(1.5 * prior_seconds)
    assert remaining == pytest.approx(
        3 * prior_seconds * round_count - 1.5 * prior_seconds, rel=0.01
    )


def test_remaining_time_respects_dependencies(tmp_path):
    planner, _ = plan_study({"runs": 1, "experiments": ["generalization"]}, tmp_path)
    chain = [
        next(job for job in planner.jobs if job.stage == stage) for stage in ("train", "evaluate")
    ]
    estimator = RuntimeEstimator(planner.study, chain, Machine(16))
    assert estimator.estimate_remaining_seconds() == pytest.approx(
        sum(estimator.prior_seconds.values())
    )


def test_status_file_reports_progress_warnings_and_errors(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", -1)
    caplog.set_level(logging.INFO)
    log_path = tmp_path / "job.log"
    reader = JobStatusReader(log_path)
    with log_to_files(log_path):
        list(progress.track_progress(range(1), 4, "a: b"))
        progress.log.warning("first line\n2027-01-01 10:00:00,000 ERROR second line")
        progress.log.info("epoch 7/8: only text")
        assert reader.read_updates() == ["first line\n2027-01-01 10:00:00,000 ERROR second line"]
        assert (reader.progress, reader.last_error) == (0.25, None)
        progress.log.error("failed", exc_info=ValueError("cause"))
    assert reader.read_updates() == []
    assert reader.last_error.message == "failed"
    assert reader.last_error.traceback == "ValueError: cause"
    assert "INFO a: b: 25%, about 0 s left" in log_path.read_text()

    log_path.unlink()  # as Snakemake does before a second attempt
    assert reader.read_updates() == []
    assert (reader.progress, reader.last_error) == (0, None)
    with log_to_files(log_path):
        progress.log_progress(0.125, "epoch 1/8")
    assert reader.read_updates() == []
    assert reader.progress == 0.125


def test_status_reader_waits_for_complete_lines(tmp_path):
    log_path = tmp_path / "job.log"
    with log_to_files(log_path):
        progress.log.warning("first")
        progress.log.warning("second")
    status_path = tmp_path / "job.jsonl"
    content = status_path.read_bytes()
    reader = JobStatusReader(log_path)
    status_path.write_bytes(content[:-5])
    assert reader.read_updates() == ["first"]
    status_path.write_bytes(content)
    assert reader.read_updates() == ["second"]
