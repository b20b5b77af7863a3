"""Enforce IEEE float32 on every device, whatever flags the caller has set in torch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Disable TF32 (cuDNN's default, with three digits), and select deterministic kernels."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    mkldnn = backends.mkldnn
    operations = (cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.conv, mkldnn.matmul)
    with ExitStack() as restore_stack:

        def override_attribute(owner: Any, name: str, value: Any) -> None:
            restore_stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for operation in operations:
            restore_stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        # torch also has legacy flags for these settings, and raises if the two sets disagree.
        # Reading a legacy flag raises once the caller has set `fp32_precision`.
        with suppress(RuntimeError):
            override_attribute(cudnn, "allow_tf32", False)
        with suppress(RuntimeError):
            restore_stack.callback(
                torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
            )
            torch.set_float32_matmul_precision("highest")
        for operation in operations:
            operation.fp32_precision = "ieee"
        override_attribute(cudnn, "deterministic", True)
        override_attribute(cudnn, "benchmark", False)
        yield
