"""Render scenes as peripheral vision encodes them, and study networks trained on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from parafovea.loading import load
    from parafovea.transforms.foveation import Foveation, build_transform
    from parafovea.transforms.random_foveation import RandomFoveation

__all__ = ["Foveation", "RandomFoveation", "build_transform", "load"]
__version__ = "0.3.0"
_MODULES_BY_NAME = {
    "Foveation": "transforms.foveation",
    "RandomFoveation": "transforms.random_foveation",
    "build_transform": "transforms.foveation",
    "load": "loading",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use: the Snakefile, the figures and --help must not import torch.
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"parafovea.{_MODULES_BY_NAME[name]}"), name)
