"""After a run is killed no process is left, and the same command continues."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml
from support.helpers import PLUGIN_CONFIG, run_command

from parafovea.project import PROJECT

TARGET = "results/plain/images/slow/shard-0.h5"
PLUGIN = """
import os, subprocess

def transform(images):
    if not os.path.exists("finish"):
        subprocess.run("touch started; sleep 600", shell=True)
    return images
"""
PARAFOVEA = "from parafovea.cli.main import main; sys.argv.insert(1, 'run'); main()"
SNAKEMAKE = (
    "from snakemake.cli import main; "
    f"main([*sys.argv[1:], '-c1', '-s', {str(PROJECT / 'Snakefile')!r}, '--configfile=study.yaml'])"
)
NO_FORK_SERVER = (
    "from parafovea.orchestration import fork_server; fork_server.IS_SUPPORTED = False\n"
)
NO_FLOCK = "def fail(*_): raise OSError(errno.ENOLCK, 'No locks')\nfcntl.flock = fail\n"
OWN_TERMINAL = "fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"


def build_command(program):
    return [sys.executable, "-c", f"import errno, fcntl, sys, termios\n{program}", TARGET]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def start_job(program, **streams):
    """Start a run, and return it with all its processes once its job is running."""
    Path("started").unlink(missing_ok=True)
    main = psutil.Popen(build_command(program), start_new_session=True, **streams)
    wait_until(lambda: Path("started").exists() or main.poll() is not None)
    assert main.poll() is None
    return main, [main, *main.children(recursive=True)]


def assert_all_end(processes):
    try:
        wait_until(lambda: all(map(has_ended, processes)))
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    processes[0].wait()


def test_signals_leave_no_process_and_no_lock(study_directory):
    Path("slow.py").write_text(PLUGIN)
    systems = PLUGIN_CONFIG["systems"] | {
        "slow": {"transform": "slow.py:transform", "input": "source"}
    }
    Path("study.yaml").write_text(yaml.safe_dump(PLUGIN_CONFIG | {"systems": systems}))

    for program, signal_number in [
        (PARAFOVEA, signal.SIGKILL),
        (SNAKEMAKE, signal.SIGTERM),
        (NO_FORK_SERVER + NO_FLOCK + SNAKEMAKE, signal.SIGKILL),
    ]:
        main, processes = start_job(program)
        try:
            if NO_FLOCK in program:
                assert "in use by another run" in run_command(*build_command(program), status=1)
        finally:
            main.send_signal(signal_number)
            assert_all_end(processes)

    controller, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    _, processes = start_job(OWN_TERMINAL + NO_FLOCK + PARAFOVEA, **streams)
    os.close(terminal)
    os.close(controller)  # the kernel sends SIGHUP to the main process alone
    assert_all_end(processes)

    Path("finish").touch()
    subprocess.run(build_command(PARAFOVEA), check=True)
    assert Path(TARGET).exists()
