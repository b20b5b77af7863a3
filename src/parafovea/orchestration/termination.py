"""End the processes of a run when its main process is terminated or killed."""

import os
import signal
import threading
import time
from contextlib import suppress
from typing import Any

import psutil

MAIN_PID_VARIABLE = "PARAFOVEA_MAIN_PID"
POLL_INTERVAL_SECONDS = 0.2
_TERMINATION_SIGNALS = (signal.SIGHUP, signal.SIGTERM)


def handle_termination_signals() -> None:
    """Make SIGHUP and SIGTERM act as Ctrl-C does, on which Snakemake cancels its cluster jobs."""
    if threading.current_thread() is threading.main_thread():
        for signal_number in _TERMINATION_SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
                signal.signal(signal_number, _interrupt_run)


def _interrupt_run(*arguments: Any) -> None:
    for signal_number in _TERMINATION_SIGNALS:  # a terminal that closes may send SIGHUP twice
        signal.signal(signal_number, signal.SIG_IGN)
    _kill_descendants()
    if callable(signal.getsignal(signal.SIGINT)):
        signal.raise_signal(signal.SIGINT)
    else:
        raise KeyboardInterrupt


def exit_with_main_process() -> None:
    """In a local job, start a thread that kills the job once the run's main process has ended."""
    if pid := os.environ.pop(MAIN_PID_VARIABLE, None):
        threading.Thread(target=_monitor_process, args=(int(pid),), daemon=True).start()


def _monitor_process(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_INTERVAL_SECONDS)
    _kill_descendants()
    os._exit(1)


def _kill_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
