"""Forked jobs behave as processes of their own, and exit with the main process."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.helpers import PLUGIN_CONFIG, run_snakemake_command

from parafovea.orchestration import fork_server

pytestmark = pytest.mark.skipif(not fork_server.IS_SUPPORTED, reason="jobs are not forked here")
PROGRAM = """
import os, subprocess, sys
from parafovea.orchestration import fork_server

def run_code(arguments):
    exec(arguments[0])
    os._exit(0)

role, *programs = sys.argv[1:]
if role == "server":
    process_type = "fork"
    fork_server.serve_requests(lambda arguments: "declined" not in arguments[0], run_code)
elif role == "job":
    process_type = "standalone"
    if "other user" in programs[0]:
        os.geteuid = lambda: os.getuid() + 1
    exit_code = fork_server.run_in_worker(programs)
    sys.exit(run_code(programs) if exit_code is None else exit_code)
else:
    fork_server.launch_server([sys.executable, __file__, "server"])
    for code in programs:
        job = subprocess.Popen(
            [sys.executable, __file__, "job", code],
            env=os.environ | {"CLIENT": "set"},
            cwd="..",
        )
        open("client.pid", "w").write(str(job.pid))
        print("ended with", job.wait(), flush=True)
"""
SLEEP_CODE = """
import time
try:
    print("asleep", flush=True)
    time.sleep(600)
except KeyboardInterrupt:
    time.sleep(0.2)
    print("cleaned up", flush=True)
"""


def start_launcher(directory, *jobs):
    """Its output ends only when every process that it started has ended."""
    (directory / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-u", directory / "program.py", "launcher", *jobs]
    return subprocess.Popen(
        command,
        cwd=directory,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def read_output_lines(process):
    return process.communicate(timeout=60)[0].splitlines()


def test_worker_inherits_client_context_and_returns_exit_code(tmp_path):
    jobs = {
        "print(process_type, os.environ['CLIENT'], os.getcwd(), flush=True); os._exit(3)": [
            f"fork set {tmp_path.parent}",
            "ended with 3",
        ],
        "os.kill(os.getpid(), 9)": ["ended with 137"],
        "print(process_type, flush=True)  # declined": ["standalone", "ended with 0"],
        "print(process_type, flush=True)  # other user": ["standalone", "ended with 0"],
        "print(process_type, flush=True)": ["fork", "ended with 0"],
    }
    expected = [line for lines in jobs.values() for line in lines]
    assert read_output_lines(start_launcher(tmp_path, *jobs)) == expected


def test_jobs_run_standalone_after_server_dies(tmp_path):
    kill_server = "os.kill(int(open(f'/proc/{os.getppid()}/stat').read().split()[3]), 9)"
    lines = read_output_lines(
        start_launcher(tmp_path, kill_server, "print(process_type, flush=True)")
    )
    assert lines == ["ended with 0", "standalone", "ended with 0"]


@pytest.mark.parametrize("kill_launcher", [False, True])
def test_worker_exits_with_client_and_server_with_launcher(tmp_path, kill_launcher):
    process = start_launcher(tmp_path, SLEEP_CODE)
    assert process.stdout.readline() == "asleep\n"
    pid_path = tmp_path / "client.pid"
    while not (pid_path.exists() and pid_path.read_text()):
        time.sleep(0.01)
    if kill_launcher:
        process.kill()
    os.kill(int(pid_path.read_text()), signal.SIGKILL)
    assert read_output_lines(process) == ([] if kill_launcher else ["ended with -9"])


def test_sigint_lets_worker_clean_up(tmp_path):
    process = start_launcher(tmp_path, SLEEP_CODE)
    assert process.stdout.readline() == "asleep\n"
    time.sleep(0.2)
    os.killpg(process.pid, signal.SIGINT)
    assert read_output_lines(process) == ["cleaned up"]


RECORDING_PLUGIN = """
import json, os, sys
import numpy as np, threadpoolctl, torch

def first(images):
    pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    threads = sorted(pools | {torch.get_num_threads()})
    torch.ones(10**6).sin()  # would hang with a pool of threads from before the fork
    with open(f"record-{os.getpid()}.json", "w") as file:
        json.dump({"argv": sys.argv[1:], "threads": threads, "draw": np.random.rand()}, file)
    return images

second = first
"""


def test_forked_jobs_have_own_threads_and_logs(study_directory):
    Path("recorder.py").write_text(RECORDING_PLUGIN)
    systems = {
        name: {"transform": f"recorder.py:{name}", "input": "source"}
        for name in ("first", "second")
    }
    config = PLUGIN_CONFIG | {"name": "forked", "systems": systems}
    shards = [f"results/forked/images/{name}/shard-0.h5" for name in systems]
    run_snakemake_command(config, study_directory, *shards, "--set-threads", "render_1=2")
    first, second = (json.loads(path.read_text()) for path in study_directory.glob("record-*.json"))
    assert first["argv"] == second["argv"] == ["--serve"]
    assert first["draw"] == second["draw"]  # a plug-in's seed does not depend on the process
    assert sorted([first["threads"], second["threads"]]) == [[1], [2]]
    logs = list(study_directory.glob("results/forked/logs/render/**/*.log"))
    assert [log.read_text().count("done in") for log in logs] == [1, 1]
