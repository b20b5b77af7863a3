"""Select the device, precision and memory format of all tensor computation."""

import ctypes
import platform
import re
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from parafovea.compute.gpu_selection import select_working_gpu
from parafovea.errors import ParafoveaError, format_choice_error

_M_TRIM_THRESHOLD = -1  # parameters of mallopt, from glibc's malloc.h
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
PRECISIONS = ("auto", "float32", "bfloat16")
_AMD_BFLOAT16_ARCHITECTURES = re.compile(r"gfx(908|90a|9[45]|1[1-9])")  # CDNA, and RDNA from 3 on


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has hardware bfloat16. Emulation is slower than float32."""
    if device.type == "cuda" and torch.version.hip:  # AMD's capability is only a generation number
        architecture = torch.cuda.get_device_properties(device).gcnArchName
        return bool(_AMD_BFLOAT16_ARCHITECTURES.match(architecture))
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return (
        device.type == "cpu"
        and torch.cpu._is_avx512_bf16_supported()
        and torch.backends.mkldnn.is_available()
    )


def _resolve_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device("cuda" if name == "auto" else name)
    except RuntimeError:
        raise ParafoveaError(f"device must be auto, cpu, cuda or the like, not {name!r}.") from None
    if device.type != "cuda":
        return device
    with select_working_gpu(required=name != "auto", index=device.index) as index:
        return torch.device("cpu") if index is None else torch.device("cuda", index)


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def from_options(cls, device: str | torch.device = "auto", precision: str = "auto") -> Runtime:
        if precision not in PRECISIONS:
            raise ParafoveaError(f"precision: {format_choice_error(precision, PRECISIONS)}")
        device = _resolve_device(device)
        if precision == "auto":
            precision = "bfloat16" if has_fast_bfloat16(device) else "float32"
        return cls(device, getattr(torch, precision))

    def move_module[Module: nn.Module](self, module: Module) -> Module:
        """Move `module` to `device` with channels-last weights, without changing their dtype."""
        module.to(self.device)
        for parameter in module.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        return module

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        # The cast cache would freeze weights inside a CUDA graph.
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def describe(self) -> str:
        name = (
            torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device
        )
        return f"{name}, {self.precision}, torch {torch.__version__}"


def to_channels_last(images: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return images.to(dtype or images.dtype).contiguous(memory_format=torch.channels_last)


def retain_freed_memory(max_block_bytes: int | None = None) -> None:
    """Make glibc reuse freed blocks: page faults on every activation halve convolution speed.

    This affects the whole process, so only Parafovea's entry points call it. Blocks larger than
    `max_block_bytes` are still returned to the system, as fragmentation would raise peak memory.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # An old glibc may reject the threshold.
        is_limited = max_block_bytes and libc.mallopt(_M_MMAP_THRESHOLD, max_block_bytes)
        libc.mallopt(_M_MMAP_MAX, 2**16 if is_limited else 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
