"""Locks exclude each other and end with their owner, with and without flock."""

import errno
import fcntl
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from parafovea.io import locks
from parafovea.io.locks import LockHeldError, hold_lock

OWNER = """
import fcntl, pathlib, sys
from parafovea.io.locks import hold_lock

def fail_flock(*_):
    raise OSError(int(sys.argv[2]), "unsupported")

if int(sys.argv[2]):
    fcntl.flock = fail_flock
with hold_lock(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.fixture(params=[0, errno.ENOLCK, errno.ENOTSUP], ids=["flock", "ENOLCK", "ENOTSUP"])
def flock_errno(request, monkeypatch):
    def fail_flock(*_):
        raise OSError(request.param, "unsupported")

    if request.param:
        monkeypatch.setattr(fcntl, "flock", fail_flock)
    return request.param


def test_a_live_owner_excludes_others_and_a_killed_one_does_not(tmp_path, flock_errno):
    path = tmp_path / "lock"
    command = [sys.executable, "-c", OWNER, path, str(flock_errno)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        with pytest.raises(LockHeldError, match="Busy"), hold_lock(path, "Busy."):
            pass
        owner.kill()
    with hold_lock(path, "Busy."):
        pass
    assert list(tmp_path.iterdir()) == [path]


def test_waiting_contenders_lose_no_update(tmp_path, flock_errno, monkeypatch):
    monkeypatch.setattr(locks, "POLL_SECONDS", 0.02)
    counter = tmp_path / "counter"
    counter.write_text("0")

    def increment_counter(_):
        with hold_lock(tmp_path / "lock"):
            value = int(counter.read_text())
            time.sleep(0.002)
            counter.write_text(str(value + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(20)))
    assert counter.read_text() == "20"


def test_the_claim_of_another_host_counts_until_it_expires(tmp_path, flock_errno):
    claim = tmp_path / "lock+0000+12+node7"
    claim.touch()
    with pytest.raises(LockHeldError, match="12 on node7"), hold_lock(tmp_path / "lock", "Busy."):
        pass
    os.utime(claim, (0, time.time() - 2 * locks.EXPIRY_SECONDS))
    with hold_lock(tmp_path / "lock", "Busy."):
        assert not claim.exists()


def test_a_reused_pid_does_not_keep_the_lock(tmp_path, flock_errno):
    claim = tmp_path / f"lock+0000+{os.getpid()}+{socket.gethostname()}"
    claim.touch()
    os.utime(claim, (0, 0))
    with hold_lock(tmp_path / "lock", "Busy."):
        assert not claim.exists()


def test_the_owner_renews_its_claim(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.01)
    with hold_lock(tmp_path / "lock"):
        (claim,) = tmp_path.glob("lock+*")
        os.utime(claim, (0, 0))
        deadline = time.monotonic() + 60
        while claim.stat().st_mtime == 0:
            assert time.monotonic() < deadline
            time.sleep(0.01)
