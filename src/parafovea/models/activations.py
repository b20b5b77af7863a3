"""Record the outputs of a network's layers, for representational similarity analysis."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from parafovea.compute.arithmetic import exact_arithmetic
from parafovea.compute.memory import get_memory_limit_mb
from parafovea.errors import ParafoveaError, format_suggestion

MAX_MEMORY_FRACTION = 0.8


@torch.no_grad()
@exact_arithmetic()
def collect_activations(
    network: nn.Module, layer_names: Sequence[str], batches: Iterable[Tensor], image_count: int
) -> dict[str, NDArray[np.float32]]:
    """Return (image_count, features) for each layer. `batches` are inputs of `network`."""
    layers = {name: _get_layer(network, name) for name in layer_names}
    activations: dict[str, NDArray[np.float32]] = {}
    start = 0
    for images in batches:
        if not activations:
            # With one image, no other axis can be mistaken for the batch axis.
            activations = _allocate_arrays(_run_network(network, layers, images[:1]), image_count)
        for name, output in _run_network(network, layers, images).items():
            activations[name][start : start + len(images)] = output.numpy()
        start += len(images)
    return activations


def _get_layer(network: nn.Module, name: str) -> nn.Module:
    layers = dict(network.named_modules(remove_duplicate=False))
    if name not in layers:
        raise ParafoveaError(
            f"layers: the network has no layer {name!r}.{format_suggestion(str(name), layers)} "
            "Names are the strings that `study.network(...).named_modules()` yields."
        )
    return layers[name]


def _allocate_arrays(
    outputs: dict[str, Tensor], image_count: int
) -> dict[str, NDArray[np.float32]]:
    required_mb = image_count * sum(output[0].nbytes for output in outputs.values()) / 2**20
    if required_mb > (limit_mb := MAX_MEMORY_FRACTION * get_memory_limit_mb()):
        raise ParafoveaError(
            f"The features of {image_count:,} images need {required_mb:,.0f} MiB, and the limit "
            f"is {limit_mb:,.0f} MiB. Request fewer or later `layers`."
        )
    return {
        name: np.empty((image_count, output.shape[1]), np.float32)
        for name, output in outputs.items()
    }


def _run_network(
    network: nn.Module, layers: dict[str, nn.Module], images: Tensor
) -> dict[str, Tensor]:
    """Return each layer's output as (N, features). Unlike torch.fx, hooks work on any model."""
    outputs_by_layer: dict[str, list[Tensor]] = {name: [] for name in layers}

    def record_output(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        if not (isinstance(output, Tensor) and output.shape[:1] == images.shape[:1]):
            raise ParafoveaError(
                f"layers: {name!r} does not return a tensor with one row per image. "
                "Choose a module that contains it."
            )
        # A copy, because the next layer may be an in-place ReLU.
        flattened = output.reshape(len(images), -1).to("cpu", torch.float32, copy=True)
        outputs_by_layer[name].append(flattened)

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(partial(record_output, name)))
        network(images)
    for name, outputs in outputs_by_layer.items():
        if len(outputs) != 1:
            raise ParafoveaError(
                f"layers: {name!r} is called {len(outputs)} times in a forward pass, not once. "
                "Choose another module."
            )
    return {name: outputs[0] for name, outputs in outputs_by_layer.items()}
