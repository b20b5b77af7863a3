"""Exclusive locks between processes, which a killed owner does not keep.

On a cluster's file system flock may be unsupported, or may cover only one host. So each owner also
writes a claim file, `<lock>+<token>+<pid>+<host>`, and updates its modification time.
"""

import errno
import fcntl
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from parafovea.errors import ParafoveaError

HEARTBEAT_SECONDS = 10.0
EXPIRY_SECONDS = 60.0  # of another host's claim, after its last heartbeat
POLL_SECONDS = 0.2
_UNSUPPORTED_ERRNOS = {errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS}


class LockHeldError(ParafoveaError):
    """Another process holds the lock."""


@contextmanager
def hold_lock(path: Path, busy_message: str | None = None) -> Iterator[None]:
    """Wait for the lock at `path` or, given a `busy_message`, raise LockHeldError with it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(_acquire_lock(path, busy_message or ""))
                break
            except LockHeldError:
                if busy_message:
                    raise
            # A random delay separates two contenders that withdrew for each other.
            time.sleep(random.SystemRandom().uniform(0, POLL_SECONDS))
        yield


def lock_beside(target: Path, busy_message: str | None = None) -> AbstractContextManager[None]:
    return hold_lock(target.with_name(f".{target.name}.lock"), busy_message)


@contextmanager
def _acquire_lock(path: Path, busy_message: str) -> Iterator[None]:
    prefix = f"{path.name}+"
    claim = path.with_name(f"{prefix}{secrets.token_hex(4)}+{os.getpid()}+{socket.gethostname()}")
    with path.open("a") as file, ExitStack() as stack:
        has_flock = _try_flock(file, busy_message)
        # Each contender writes before it reads, so the later of two always sees the earlier.
        claim.touch()
        stack.callback(claim.unlink, missing_ok=True)
        now = claim.stat().st_mtime  # by the file server's clock
        for other in list(path.parent.iterdir()):
            if other != claim and other.name.startswith(prefix):
                with suppress(FileNotFoundError):
                    if owner := _describe_live_owner(other, now, has_flock):
                        raise LockHeldError(f"{busy_message} The lock is held by {owner}.")
                    other.unlink()
        released = threading.Event()
        stack.callback(released.set)
        threading.Thread(target=_send_heartbeats, args=(claim, released), daemon=True).start()
        yield


def _try_flock(file: IO[str], busy_message: str) -> bool:
    """Lock `file`, and return False if its file system does not support flock."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise LockHeldError(busy_message) from None
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise
        return False
    return True


def _describe_live_owner(claim: Path, now: float, has_flock: bool) -> str | None:
    """Name the process that wrote `claim`, or return None if it has ended."""
    _, pid, host = claim.name.rsplit("+", 2)
    with claim.open("rb") as file:  # opening it refreshes the attribute cache of NFS
        expiry_time = os.fstat(file.fileno()).st_mtime + EXPIRY_SECONDS
    if host != socket.gethostname():
        if now > expiry_time:
            return None
        return f"process {pid} on {host}. If that has ended, retry in {EXPIRY_SECONDS:.0f} s"
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(pid))
        is_pid_reused = process.create_time() > expiry_time
        if not (has_flock or is_pid_reused or process.status() == psutil.STATUS_ZOMBIE):
            return f"process {pid}"
    return None


def _send_heartbeats(claim: Path, released: threading.Event) -> None:
    while not released.wait(HEARTBEAT_SECONDS):
        with suppress(OSError):
            os.utime(claim)
