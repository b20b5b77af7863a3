"""Compare models/architectures.json with the installed timm and torchvision.

With --write, regenerate the table. It builds every architecture without weights.
"""

import json
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import timm
import torch
import torchvision
from torch import nn

from parafovea.compute.fast_layers import needs_subsampling
from parafovea.models.architectures import TABLE_PATH

# These match the classes of layers. timm has no common base class for attention.
ATTENTION_OR_LAYER_NORM = re.compile(
    "Attention|Attn|MHSA|SHMA|SHSA|LiteMLA|LayerNorm|RmsNorm|SimpleNorm|GroupNorm1|^Affine$"
)
CHANNEL_GATES = ("SplitAttn", "SelectiveKernelAttn")  # they do not mix positions
INITIALISERS = ("normal_", "uniform_", "erfinv_", "mul_", "add_", "clamp_", "fill_", "zero_")


def build_models() -> Iterator[tuple[str, nn.Module]]:
    for name in torchvision.models.list_models(torchvision.models):
        # RegNet computes its widths with tensors, which have no values on the meta device.
        with torch.device("cpu" if name.startswith("regnet") else "meta"):
            model = torchvision.models.get_model(name)
        yield name, model
    for name in timm.list_models():
        with torch.device("meta"):
            model = timm.create_model(name)
        yield f"timm/{name}", model


def is_plain_convnet(model: nn.Module) -> bool:
    layer_types = {type(layer).__name__ for layer in model.modules()}.difference(CHANNEL_GATES)
    # RepViT and FastViT have a transformer's blocks, with a convolution as the token mixer.
    has_token_mixer = any(hasattr(layer, "token_mixer") for layer in model.modules())
    return not has_token_mixer and not any(map(ATTENTION_OR_LAYER_NORM.search, layer_types))


def has_narrow_strided_convolution(model: nn.Module) -> bool:
    """Return whether a layer reaches oneDNN's faulty kernel. Grouped convolutions do not."""
    return any(
        layer.groups == 1 and needs_subsampling(layer.weight, layer.stride, layer.padding)
        for layer in model.modules()
        if isinstance(layer, nn.Conv2d)
    )


def get_size_multiple(model: nn.Module) -> int | None:
    """Return the multiple at which overlapping patches cover an image; None without overlap."""
    embedding = getattr(model, "patch_embed", None)
    if not isinstance(getattr(embedding, "patch_size", None), tuple):
        return None
    layers = [layer for layer in embedding.modules() if isinstance(layer, nn.Conv2d)]
    if len(layers) != 1 or layers[0].stride == layers[0].kernel_size:
        return None
    stride = layers[0].stride[0]
    return 1 if layers[0].padding[0] >= stride - 1 else stride


def build_table() -> dict[str, Any]:
    table: dict[str, Any] = {"plain_convnets": [], "narrow_strided": [], "size_multiples": {}}
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for initialiser in INITIALISERS:  # they take most of the time, even on the meta device
            stack.enter_context(patch.object(torch.Tensor, initialiser, lambda t, *_, **__: t))
        stack.enter_context(patch.object(nn.init, "trunc_normal_"))
        for name, model in build_models():
            if is_plain_convnet(model):
                table["plain_convnets"].append(name)
            if has_narrow_strided_convolution(model):
                table["narrow_strided"].append(name)
            if size_multiple := get_size_multiple(model):
                table["size_multiples"][name] = size_multiple
    return table


if __name__ == "__main__":
    text = json.dumps(build_table(), indent=1) + "\n"
    if sys.argv[1:] == ["--write"]:
        TABLE_PATH.write_text(text)
    elif text != TABLE_PATH.read_text():
        sys.exit(f"{TABLE_PATH} does not match the installed libraries. Pass --write to update it.")
