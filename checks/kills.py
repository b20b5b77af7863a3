"""Kill the workflow at 20 random moments, restart it each time, and compare with a clean run."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from parafovea.project import PROJECT

KILL_COUNT = 20
RESERVED_FILE_COUNT = 12  # the last ones, so that the study cannot end before its last kill
ROOT = Path("results/kills")
STUDY = {
    "name": ROOT.name,
    "dataset": {"classes": ["coast", "forest"], "per_class": {"train": 8, "val": 2, "test": 4}},
    "image_size": 64,
    "systems": {
        "texture": {"transform": "texture"},
        "blur": {"transform": "uniform_blur", "match": "texture"},
    },
    "backbones": {"small": {"epochs": 12, "batch_size": 8, "checkpoints": [0, 2, 6]}},
    "runs": 2,
    "experiments": ["generalization"],
    "quality_images": 1,
    "shards": 1,
    "device": "cpu",
}


def start_workflow(directory, *options):
    """Each study has its own working directory, as two in one would share artifacts."""
    directory.mkdir(exist_ok=True)
    (directory / "study.json").write_text(json.dumps(STUDY))
    command = [sys.executable, "-m", "snakemake", "-s", PROJECT / "Snakefile", *options]
    command += ["--configfile", "study.json", "--cores", os.environ.get("CORES", "2")]
    with (directory / "log").open("a") as log:
        return subprocess.Popen(
            command, cwd=directory, stdout=log, stderr=log, start_new_session=True
        )


def run_workflow(directory, *options):
    assert start_workflow(directory, *options).wait() == 0, f"Snakemake failed; see {directory}/log"


def count_written_files(directory):
    """Include metadata and partial files, so that kills coincide with writes."""
    count = 0
    for _, subdirectories, files in os.walk(directory / ROOT):
        subdirectories[:] = set(subdirectories) - {"logs", "provenance", "replaced", "sources"}
        count += len(files)
    return count


def wait_for_session(session_id, timeout=60):
    def is_running(process):
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            return os.getsid(process.pid) == session_id and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + timeout
    while survivors := list(filter(is_running, psutil.process_iter())):
        assert time.monotonic() < deadline, f"These processes outlived the run: {survivors}"
        time.sleep(0.1)


def read_results(directory):
    files = [directory / ROOT / "manifest.csv", *(directory / ROOT).glob("tables/[!.]*.csv")]
    return {file.name: file.read_bytes() for file in files}


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a shell's background
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # ignored under nohup
    temporary_directory = Path(tempfile.mkdtemp())
    generator = random.Random(0)
    clean = temporary_directory / "clean"
    killed = temporary_directory / "killed"
    run_workflow(clean)
    max_count = count_written_files(clean) - RESERVED_FILE_COUNT
    threshold = 0
    for index in range(KILL_COUNT):
        file_count = max(count_written_files(killed), threshold)
        max_step = 1.6 * (max_count - file_count) / (KILL_COUNT - index)
        threshold = file_count + 1 + int(generator.uniform(0, max_step))
        workflow = start_workflow(killed)
        while count_written_files(killed) < threshold and workflow.poll() is None:
            time.sleep(0.02)
        time.sleep(generator.choice([0, generator.uniform(0, 1)]))
        assert workflow.poll() is None, f"It ended before kill {index + 1}; see {killed}/log"
        signal_number = generator.choice(
            [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT]
        )
        is_group_signal = signal_number == signal.SIGINT or generator.random() < 0.5
        (os.killpg if is_group_signal else os.kill)(workflow.pid, signal_number)
        workflow.wait()
        wait_for_session(workflow.pid)
        file_count = count_written_files(killed)
        print(f"Kill {index + 1}, by {signal_number.name}, at {file_count} files.", flush=True)
    run_workflow(killed)
    expected = read_results(clean)
    assert {"learning.csv", "accuracy.csv", "tests.csv"} < expected.keys(), list(expected)
    assert read_results(killed) == expected, f"The results differ in {temporary_directory}."
    assert (killed / ROOT / "report.html").exists()
    archived_networks = list(killed.glob(f"{ROOT}/replaced/*/networks/**/history.h5"))
    assert not archived_networks, archived_networks
    table_count = len(expected) - 1
    print(f"After {KILL_COUNT} kills the manifest and {table_count} tables equal the clean run's.")
    shutil.rmtree(temporary_directory)


if __name__ == "__main__":
    main()
