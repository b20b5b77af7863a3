"""A server that imports the libraries once, and forks a worker for each short program.

The program that was started remains as a client. The worker gets the client's arguments,
environment, working directory and standard streams, returns its exit code, and dies with it. The
server's socket has an abstract address, which any user can reach, so each end checks the other's
user ID. This module imports nothing heavy.
"""

import fcntl
import gc
import json
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

ADDRESS_VARIABLE = "PARAFOVEA_FORK_SERVER"
LISTENER_VARIABLE = "PARAFOVEA_FORK_SERVER_FD"
STANDARD_DESCRIPTORS = (0, 1, 2)
STARTED_REPLY = b"\n"
IS_SUPPORTED = sys.platform == "linux"  # the system libraries of macOS are not fork-safe

type Worker = Callable[[list[str]], NoReturn]


def _is_same_user(connection: socket.socket) -> bool:
    credentials = struct.Struct("iII")
    data = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    _pid, user_id, _group_id = credentials.unpack(data)
    return bool(user_id == os.geteuid())


def launch_server(command: list[Any]) -> int:
    """Start `command`, which calls `serve_requests`, and return its PID. It exits with us."""
    import atexit
    import subprocess

    address = f"parafovea-{os.urandom(16).hex()}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{address}")
        listener.listen(socket.SOMAXCONN)
        server = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=os.environ | {LISTENER_VARIABLE: str(listener.fileno())},
        )
    atexit.register(server.communicate)  # closes its standard input, and waits
    os.environ[ADDRESS_VARIABLE] = address
    return server.pid


def run_in_worker(arguments: list[str]) -> int | None:
    """Return the worker's exit code, or None if the server is absent or declines the request."""
    if not (address := os.environ.pop(ADDRESS_VARIABLE, None)):
        return None
    liveness_pipe, _ = os.pipe()  # the write end stays open until this process exits
    request = {"arguments": arguments, "environment": dict(os.environ), "cwd": os.getcwd()}  # noqa: PTH109
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
        try:
            connection.connect(f"\0{address}")
            if not _is_same_user(connection):
                return None
            socket.send_fds(connection, [b"-"], [liveness_pipe, *STANDARD_DESCRIPTORS])
            connection.sendall(json.dumps(request).encode() + b"\n")
            if replies.readline() != STARTED_REPLY:
                return None
        except OSError:  # the server has exited
            return None
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the worker gets Ctrl-C too, and cleans up
        exit_code = int(replies.readline() or -signal.SIGKILL)
    return exit_code if exit_code >= 0 else 128 - exit_code  # as a shell reports a signal


def serve_requests(preload: Callable[[list[str]], bool], worker: Worker) -> None:
    """Call `worker(arguments)` in a fork for each request, until standard input closes.

    `preload(arguments)` runs first, in the server, and returns False to decline the request. It
    must start no thread.
    """
    listener = socket.socket(fileno=int(os.environ.pop(LISTENER_VARIABLE)))
    with suppress(KeyboardInterrupt), listener:
        # Standard input becomes readable when the launching process exits.
        while 0 not in select.select([0, listener.fileno()], [], [])[0]:
            with listener.accept()[0] as connection, connection.makefile("rb") as reader:
                if not _is_same_user(connection):
                    continue
                descriptors = socket.recv_fds(connection, 1, 1 + len(STANDARD_DESCRIPTORS))[1]
                line = reader.readline()
                request = json.loads(line) if line.endswith(b"\n") else None
                if request and preload(request["arguments"]):
                    gc.freeze()  # a collection would copy every page that holds an object
                    if not os.fork():
                        listener.close()
                        _supervise_worker(connection, descriptors, request, worker)
            for descriptor in descriptors:
                os.close(descriptor)
            _reap_children(os.WNOHANG)
    with suppress(KeyboardInterrupt):
        _reap_children(0)


def _reap_children(wait_options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, wait_options)[0]:
            pass


def _supervise_worker(
    connection: socket.socket, descriptors: list[int], request: Any, worker: Worker
) -> NoReturn:
    """Fork the worker and report its exit code, which the server cannot do while it imports."""
    try:
        if not (worker_pid := os.fork()):
            _exit_with_client(descriptors[0])
            _adopt_client_context(descriptors[1:], request)
            connection.sendall(STARTED_REPLY)
            worker(request["arguments"])
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(worker_pid, 0)[1]))
    finally:
        os._exit(1)  # never return to the server's loop


def _exit_with_client(liveness_pipe: int) -> None:
    """The kernel sends SIGKILL when the pipe's write end closes, so no thread has to poll."""
    fcntl.fcntl(liveness_pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(liveness_pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(liveness_pipe, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(liveness_pipe, 1)
        os._exit(1)  # it had closed already


def _adopt_client_context(descriptors: list[int], request: Any) -> None:
    for source, target in zip(descriptors, STANDARD_DESCRIPTORS, strict=True):
        os.dup2(source, target)
        os.close(source)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["environment"])
