"""Select a GPU that can run kernels. torch also lists GPUs that its build does not support."""

import logging
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
import torch.nn.functional as F

from parafovea.errors import ParafoveaError

log = logging.getLogger(__name__)
type GpuSelector = Callable[[Sequence[int]], AbstractContextManager[int]]
BUILD_ADVICE = "Install a build of torch that suits the GPU and its driver (see docs/install.md)"
_BUSY_ERROR_PATTERN = re.compile("out of memory|busy|ALLOC_FAILED")


def _get_first_sentence(error: Exception) -> str:
    return re.split(r"\n|\. ", str(error).strip())[0].rstrip(".")


def _run_kernels(index: int) -> None:
    """Run a kernel each of torch, cuBLAS and cuDNN, since the three are built separately."""
    with torch.no_grad():
        ones = torch.ones(8, 8, 8, 8, device=torch.device("cuda", index))
        F.conv2d(ones @ ones, ones).sum().item()


def _find_driver_error() -> str | None:
    if torch.cuda.is_available():
        return None
    try:
        torch.cuda.init()  # unlike is_available, it raises with the reason
    except AssertionError:
        return "was built without CUDA"
    except RuntimeError as error:
        return f"cannot start CUDA ({_get_first_sentence(error)})"
    return "finds no GPU"


def _find_kernel_error(index: int) -> str | None:
    try:
        _run_kernels(index)
    except RuntimeError as error:
        gpu = f"GPU {index}, {torch.cuda.get_device_name(index)}"
        if _BUSY_ERROR_PATTERN.search(str(error)):  # transient, so do not fall back to the CPU
            raise ParafoveaError(
                f"{gpu}, is occupied ({_get_first_sentence(error)}). Try again later, "
                "lower jobs_per_gpu, or choose other GPUs with CUDA_VISIBLE_DEVICES."
            ) from None
        return f"cannot run on {gpu} ({_get_first_sentence(error)})"
    return None


def _select_first(indices: Sequence[int]) -> AbstractContextManager[int]:
    return nullcontext(indices[0])


@contextmanager
def select_working_gpu(
    required: bool, index: int | None = None, claim: GpuSelector = _select_first
) -> Iterator[int | None]:
    """Yield the index of a GPU that ran test kernels, or None (the CPU) unless `required`.

    `index` restricts the choice to one GPU. `claim` selects one of the candidates and reserves it.
    Only that GPU is tested, because a test allocates memory on it.
    """
    driver_error = _find_driver_error()
    errors = [driver_error] if driver_error else []
    visible_indices = range(0 if errors else torch.cuda.device_count())
    candidates = [candidate for candidate in visible_indices if index in (None, candidate)]
    if not (errors or candidates):
        errors.append(f"finds no GPU {index}, as it sees only {len(visible_indices)}")
    while candidates:
        with claim(candidates) as selected_index:
            kernel_error = _find_kernel_error(selected_index)
            if not kernel_error:
                if errors:
                    log.warning("Using GPU %d, because %s.", selected_index, _format_errors(errors))
                yield selected_index
                return
        errors.append(kernel_error)
        candidates.remove(selected_index)
    if required:
        raise ParafoveaError(
            f"This must run on a GPU, but {_format_errors(errors)}. {BUILD_ADVICE}, "
            "or set device to cpu."
        )
    if visible_indices or shutil.which("nvidia-smi"):
        log.warning("Using the CPU, because %s. %s.", _format_errors(errors), BUILD_ADVICE)
    else:
        log.info("Using the CPU, because no NVIDIA driver is installed.")
    yield None


def _format_errors(errors: list[str]) -> str:
    return f"torch {torch.__version__} {', and '.join(errors)}"
