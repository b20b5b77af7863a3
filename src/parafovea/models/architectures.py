"""Properties of timm's and torchvision's architectures, for code that cannot import torch.

checks/architectures.py generates the table by inspecting the layers of every architecture.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

TABLE_PATH = Path(__file__).with_suffix(".json")


@cache
def _load_table() -> dict[str, Any]:
    return dict(json.loads(TABLE_PATH.read_bytes()))


def _strip_weights_tag(model: str) -> str:
    return model.partition(".")[0]


def is_plain_convnet(model: str) -> bool:
    """Return whether `model` is known to have no attention, token mixer or LayerNorm."""
    return _strip_weights_tag(model) in _load_table()["plain_convnets"]


def has_narrow_strided_convolution(model: str) -> bool:
    """Return whether the gradients of `model` depend on `SubsampledConvolutions`."""
    return _strip_weights_tag(model) in _load_table()["narrow_strided"]


def get_size_multiple(model: str) -> int | None:
    """Return the default `size_multiple` if the patches of `model` overlap, or else None."""
    size_multiples: dict[str, int] = _load_table()["size_multiples"]
    return size_multiples.get(_strip_weights_tag(model))
