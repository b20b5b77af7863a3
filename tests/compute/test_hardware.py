"""GPU selection (with mocks), IEEE float32, and memory limits."""

import logging
import os
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from parafovea import Foveation
from parafovea.cli.main import app
from parafovea.compute import gpu_selection
from parafovea.compute.arithmetic import exact_arithmetic
from parafovea.compute.memory import get_memory_limit_mb
from parafovea.compute.runtime import Runtime
from parafovea.errors import ParafoveaError
from parafovea.stages.hardware import claim_device
from parafovea.transforms.codec.encoder import Encoder

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nSearch for ..."
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update it."
CPU = torch.device("cpu")


@pytest.fixture
def mock_cuda(monkeypatch, tmp_path):
    """Mock CUDA. `kernel_errors` holds, per GPU, the message that its kernels raise, or None."""
    mock_cuda = SimpleNamespace(
        kernel_errors=[], tested_indices=[], start_error=RuntimeError("Found no driver.")
    )

    def run_kernels(index):
        mock_cuda.tested_indices.append(index)
        if mock_cuda.kernel_errors[index]:
            raise RuntimeError(mock_cuda.kernel_errors[index])

    def init():
        raise mock_cuda.start_error

    mocks = {
        "is_available": lambda: bool(mock_cuda.kernel_errors),
        "init": init,
        "device_count": lambda: len(mock_cuda.kernel_errors),
        "get_device_name": lambda index: "Tesla V100",
        "get_device_capability": lambda index: (7, 0),
        "get_device_properties": lambda index: SimpleNamespace(uuid=f"gpu-{index}"),
        "set_device": lambda index: None,
    }
    for name, mock in mocks.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    monkeypatch.setattr(gpu_selection, "_run_kernels", run_kernels)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path)})
    return mock_cuda


def test_auto_skips_unsupported_gpu_and_logs_reason(mock_cuda, caplog):
    mock_cuda.kernel_errors = [NO_KERNEL]
    assert Runtime.from_options().device == CPU
    assert "Using the CPU" in caplog.text and "Tesla V100 (CUDA error: no kernel" in caplog.text
    mock_cuda.kernel_errors = [NO_KERNEL, None]
    assert Runtime.from_options() == Runtime(torch.device("cuda:1"), torch.float32)
    assert "Using GPU 1, because" in caplog.text


def test_old_driver_warns_and_missing_driver_does_not(mock_cuda, caplog, tmp_path):
    caplog.set_level(logging.INFO, "parafovea")
    assert Runtime.from_options().device == CPU
    (tmp_path / "nvidia-smi").touch(0o755)
    mock_cuda.start_error = RuntimeError(OLD_DRIVER)
    assert Runtime.from_options().device == CPU
    mock_cuda.start_error = AssertionError("Torch not compiled with CUDA enabled")
    assert Runtime.from_options().device == CPU
    no_driver_record, old_driver_record, cpu_build_record = caplog.records
    assert no_driver_record.levelname == "INFO" and "no NVIDIA driver" in no_driver_record.message
    assert (
        old_driver_record.levelname == "WARNING"
        and "too old (found version 12040))" in old_driver_record.message
    )
    assert (
        cpu_build_record.levelname == "WARNING" and "built without CUDA" in cpu_build_record.message
    )


@pytest.mark.parametrize(
    ("device", "kernel_errors", "message"),
    [
        ("cuda", [NO_KERNEL], "must run on a GPU.*no kernel image"),
        ("cuda:0", [NO_KERNEL, None], "cannot run on GPU 0"),
        ("cuda:2", [None, None], "finds no GPU 2"),
        ("cuda", [], "cannot start CUDA"),
        ("auto", ["CUDA error: out of memory"], "occupied"),
        ("auto", ["CUDA error: CUDA-capable device(s) is/are busy or unavailable"], "occupied"),
    ],
)
def test_required_or_busy_gpu_does_not_fall_back_to_cpu(mock_cuda, device, kernel_errors, message):
    mock_cuda.kernel_errors = kernel_errors
    with pytest.raises(ParafoveaError, match=message):
        Runtime.from_options(device)


def test_jobs_are_distributed_over_working_gpus(mock_cuda):
    mock_cuda.kernel_errors = [NO_KERNEL, None, None, None]
    with claim_device("auto", 1) as first, claim_device("auto", 1) as second:
        assert (first, second) == ("cuda:1", "cuda:2")
        assert torch.backends.cudnn.deterministic and not torch.backends.cudnn.allow_tf32
    assert mock_cuda.tested_indices == [0, 1, 0, 2]
    mock_cuda.kernel_errors = [NO_KERNEL]
    with claim_device("auto", 1) as device:
        assert device == "cpu"
    os.environ["SLURM_JOB_GPUS"] = "0"
    with pytest.raises(ParafoveaError, match="no kernel image"), claim_device("auto", 1):
        pass


def test_kernel_test_runs_on_requested_gpu(monkeypatch):
    devices = []
    create_ones = torch.ones

    def record_device(*size, device):
        devices.append(device)
        return create_ones(size)

    monkeypatch.setattr(torch, "ones", record_device)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        gpu_selection._run_kernels(3)
    assert devices == [torch.device("cuda:3")]
    assert {"aten::matmul", "aten::conv2d", "aten::item"} <= {e.name for e in profile.events()}


def get_precisions():
    backends = torch.backends
    operations = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul
    return [operation.fp32_precision for operation in operations]


@pytest.mark.parametrize("style", ["defaults", "legacy flags", "fp32_precision flags"])
def test_exact_arithmetic_overrides_and_restores_flags(style):
    initial_precisions = get_precisions()
    with exact_arithmetic():  # which also undoes what this test sets
        torch.backends.cudnn.allow_tf32 = True
        if style == "legacy flags":
            torch.set_float32_matmul_precision("medium")
        elif style == "fp32_precision flags":
            torch.backends.cuda.matmul.fp32_precision = "tf32"
            torch.backends.cudnn.rnn.fp32_precision = "ieee"
        caller_precisions = get_precisions()
        with exact_arithmetic():
            assert get_precisions() == ["ieee"] * 3
            assert (
                not torch.backends.cuda.matmul.allow_tf32
            )  # raises if the two sets of flags disagree
        assert get_precisions() == caller_precisions and caller_precisions[0] == "tf32"
        if style == "legacy flags":
            assert torch.get_float32_matmul_precision() == "medium"
    assert get_precisions() == initial_precisions


def test_foveation_and_render_use_exact_arithmetic(monkeypatch, photos, tmp_path):
    recorded_flags = []
    encode = Encoder.forward

    def record_flags(encoder, images):
        recorded_flags.append([*get_precisions(), torch.backends.cudnn.deterministic])
        return encode(encoder, images)

    monkeypatch.setattr(Encoder, "forward", record_flags)
    Foveation(0, 64, precision="float32")(photos[0])
    photo = tmp_path / "photo.png"
    Image.new("RGB", (64, 64), "teal").save(photo)
    options = ["--out", str(tmp_path / "out"), "--size", "64", "--scale", "0"]
    assert CliRunner().invoke(app, ["render", str(photo), *options]).exit_code == 0
    assert recorded_flags == [["ieee", "ieee", "ieee", True]] * 2


@pytest.fixture
def mock_node(monkeypatch):
    """A machine of 512 GB, outside any allocation."""
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 2**12, "SC_PHYS_PAGES": 2**27}.get)
    monkeypatch.setattr(os, "environ", {})


GB = 2**30
NO_LIMIT = 9223372036854771712  # the value in cgroups v1


@pytest.mark.parametrize(
    ("membership", "filesystem_type", "root", "files", "expected_gb"),
    [
        ("0::/job/step", "cgroup2", "/", {"job": 32 * GB, "job/step": "max"}, 32),
        ("0::/job/step", "cgroup2", "/", {"job": 32 * GB, "job/step": 8 * GB}, 8),
        ("0::/job", "cgroup2", "/", {"job": "max", "other": GB}, 512),
        ("0::/", "cgroup2", "/", {".": 32 * GB}, 32),
        ("5:cpu:/x\n4:memory:/slurm/job", "cgroup", "/", {".": NO_LIMIT, "slurm": 32 * GB}, 32),
        ("4:memory:/docker/a", "cgroup", "/docker/a", {".": 32 * GB}, 32),
        ("4:memory:/", "cgroup", "/", {".": NO_LIMIT}, 512),
    ],
)
def test_memory_limit_follows_cgroup(
    mock_node, tmp_path, membership, filesystem_type, root, files, expected_gb
):
    mount_point = tmp_path / "groups"
    name = "memory.max" if filesystem_type == "cgroup2" else "memory.limit_in_bytes"
    for group, limit in files.items():
        (mount_point / group).mkdir(parents=True, exist_ok=True)
        (mount_point / group / name).write_text(f"{limit}\n")
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    mounts = (
        "1 0 8:1 / / rw - ext4 /dev/a rw\n"
        f"40 36 0:36 {root} {mount_point} rw shared:9 - {filesystem_type} none rw\n"
    )
    (tmp_path / "mountinfo").write_text(mounts)
    assert get_memory_limit_mb(tmp_path) == expected_gb * 1024


def test_memory_limit_follows_slurm_without_cgroup(mock_node, tmp_path):
    os.environ["SLURM_MEM_PER_NODE"] = "0"
    assert get_memory_limit_mb(tmp_path) == 512 * 1024
    os.environ.update(SLURM_MEM_PER_CPU="2000", SLURM_CPUS_ON_NODE="16")
    assert get_memory_limit_mb(tmp_path) == 32000
    os.environ["SLURM_MEM_PER_NODE"] = "9000"
    assert get_memory_limit_mb(tmp_path) == 9000
