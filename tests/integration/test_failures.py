import contextlib
import errno
import os
import re
import resource
import subprocess
import sys
import threading
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from support.helpers import (
    PLUGIN_CONFIG,
    REFERENCE_ONLY,
    TINY_CONFIG,
    build_snakemake_command,
    create_image_set,
    list_pending_jobs,
    plan_study,
    run_command,
    run_study,
)

from parafovea.compute import gpu_slots, runtime
from parafovea.errors import ParafoveaError
from parafovea.io import hdf5
from parafovea.io.files import describe_error, write_atomically
from parafovea.jobs import get_job_by_key
from parafovea.stages.hardware import claim_device
from parafovea.stages.runner import run_job

CONFIG = TINY_CONFIG | REFERENCE_ONLY | {"runs": 1, "shards": 1}


@pytest.mark.parametrize(
    ("last_stage", "key"), [("select", "render reference 0"), ("render", "train small reference 0")]
)
def test_full_disk_leaves_no_partial_output(tmp_path, last_stage, key):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    study = run_study(CONFIG, tmp_path, last_stage)
    prefix = [sys.executable, "-m", "parafovea.stages.main", study.paths.root]
    command = [*prefix, study.invocation.invocation_id, "1", *key.split()]
    result = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert result.returncode and "Traceback" not in result.stderr
    assert re.search(rf"Error: {re.escape(str(tmp_path))}\S+: File too large", result.stderr)
    job = get_job_by_key(study, key.split())
    assert not any(artifact.path.exists() for artifact in job.outputs)
    assert tuple(key.split()) in list_pending_jobs(CONFIG, tmp_path)


def test_full_disk_at_fsync_names_the_file(tmp_path, monkeypatch):
    def fail_fsync(descriptor):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(OSError) as error_info, write_atomically(tmp_path / "table.csv"):
        pass
    assert describe_error(error_info.value) == f"{tmp_path}/table.csv: No space left on device."


def test_read_only_results_report_path_and_cause(study_directory):
    program = """
import errno, os, sys
from snakemake.cli import main

def reject_writes(event, arguments):  # root ignores permissions
    if event == "open" and "results/plain" in str(arguments[0]) and arguments[2] & os.O_CREAT:
        raise OSError(errno.EROFS, "", arguments[0])

sys.addaudithook(reject_writes)
main()
"""
    output = run_command(
        sys.executable,
        "-c",
        program,
        *build_snakemake_command(PLUGIN_CONFIG, study_directory)[3:],
        status=1,
    )
    assert "Error: results/plain/provenance/lock: Read-only file system." in output
    assert "Traceback" not in output


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("locking", [None, True, False, "best-effort"])
def test_reads_hdf5_file_that_user_has_open(tmp_path, mode, locking):
    path = tmp_path / "result.h5"
    with hdf5.create_file(path, {}) as file:
        file["values"] = [1, 2]
    with h5py.File(path, mode, locking=locking) as users_file:
        with hdf5.open_file(path) as file:
            assert list(file["values"]) == [1, 2]
        assert list(users_file["values"]) == [1, 2]


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        *((name, False) for name in ("gfx906", "gfx90c", "gfx1010:xnack-", "gfx1030")),
        *((name, True) for name in ("gfx90a:sramecc+", "gfx942", "gfx1100", "gfx1201")),
    ],
)
def test_bfloat16_requires_supported_amd_architecture(monkeypatch, architecture, expected):
    properties = SimpleNamespace(gcnArchName=architecture)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    assert runtime.has_fast_bfloat16(torch.device("cuda")) == expected


def test_failed_write_keeps_old_file(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")
    with pytest.raises(OSError), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise OSError
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("table.csv", "old")]


def test_superseded_writer_publishes_nothing(tmp_path):
    with contextlib.ExitStack() as exit_stack:
        with pytest.raises(OSError, match="another process"), write_atomically(tmp_path / "a"):
            exit_stack.enter_context(write_atomically(tmp_path / "a")).write_text("second")
        assert not (tmp_path / "a").exists()
    assert (tmp_path / "a").read_text() == "second"


def test_job_rejects_stale_images_and_changed_sources(tmp_path):
    study = run_study(CONFIG, tmp_path, "render")
    with pytest.raises(ParafoveaError, match="missing or outdated"):
        other_study = plan_study(CONFIG | {"seed": 1}, tmp_path)[0].study
        run_job(get_job_by_key(other_study, ("train", "small", "reference", "0")))
    next(study.paths.source_directory.rglob("*.png")).write_text("other")
    with pytest.raises(ParafoveaError, match="has changed since"):
        run_job(get_job_by_key(study, ("render", "reference", "0")))


def test_image_store_reads_valid_rows_and_rejects_others(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(9, 8, 8, 3), dtype=np.uint8)
    store = create_image_set(tmp_path / "a.h5", pixels).store
    assert np.array_equal(store.read([8, 0, 3, 3]), pixels[[8, 0, 3, 3]])
    with pytest.raises(IndexError):
        store.read([9])


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_gpu_job_does_not_fall_back_to_cpu(monkeypatch, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(ParafoveaError, match="must run on a GPU"), claim_device(device, 1):
        pass


def test_jobs_spread_over_gpus_and_wait_for_slot(tmp_path):
    gpus = [f"{tmp_path.name}-{index}" for index in range(2)]
    claimed_indices = []

    def claim_slot():
        with gpu_slots.acquire_gpu_slot(gpus, 2) as index:
            claimed_indices.append(index)

    with contextlib.ExitStack() as exit_stack:
        assert [
            exit_stack.enter_context(gpu_slots.acquire_gpu_slot(gpus, 2)) for _ in range(4)
        ] == [
            0,
            1,
            0,
            1,
        ]
        thread = threading.Thread(target=claim_slot)
        thread.start()
        thread.join(0.3)
        assert claimed_indices == []
    thread.join()
    assert len(claimed_indices) == 1
