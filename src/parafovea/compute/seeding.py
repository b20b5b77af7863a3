"""Seed every global random generator that a plug-in may draw from."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from parafovea.plugins.isolation import find_calling_namespace

_create_default_rng = np.random.default_rng
_stream_ids: WeakKeyDictionary[np.random.Generator, int] = WeakKeyDictionary()


class _PluginGenerator(np.random.Generator):
    """A subclass, since NumPy's own type takes no weak references."""


def _create_rng(seed: Any = None) -> np.random.Generator:
    """Replace `numpy.random.default_rng`, which would seed a plug-in from the operating system."""
    if seed is not None or not find_calling_namespace(sys._getframe().f_back):
        return _create_default_rng(seed)
    stream_id = random.getrandbits(64)
    generator = _PluginGenerator(np.random.PCG64(stream_id))
    _stream_ids[generator] = stream_id
    return generator


def seed_generators(seed: int) -> None:
    """Seed torch, `random`, `numpy.random` and each plug-in's unseeded `default_rng()`."""
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    np.random.default_rng = _create_rng
    for generator, stream_id in list(_stream_ids.items()):
        generator.bit_generator.state = np.random.PCG64([seed, stream_id]).state


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Undo the effects of `seed_generators` on exit, for code that runs in a user's program."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    create_rng = np.random.default_rng
    # Reading a GPU's state would initialise CUDA, which fails in a forked DataLoader worker.
    gpu_count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    try:
        with torch.random.fork_rng(range(gpu_count), device_type="cuda"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        np.random.default_rng = create_rng
        if not gpu_count:  # replace the seed that `torch.manual_seed` queued for CUDA
            torch.cuda.manual_seed_all(torch.initial_seed())
