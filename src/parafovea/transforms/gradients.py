"""Autograd support for rendering, with no overhead when no gradient is required."""

from collections.abc import Callable
from functools import lru_cache
from typing import cast

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def requires_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def run_checkpointed(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Return `function(*tensors)`. The backward pass recomputes its activations."""
    if requires_gradient(*tensors):
        return cast(Tensor, checkpoint(function, *tensors, use_reentrant=False))
    return function(*tensors)


def cache_tensors[**Arguments, Result](
    max_size: int,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """An `lru_cache` that disables inference mode, whose tensors autograd cannot use later."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        cached = lru_cache(maxsize=max_size)(torch.inference_mode(False)(function))
        return cast(Callable[Arguments, Result], cached)

    return decorate
