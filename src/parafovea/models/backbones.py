"""Build and inspect a model of any kind."""

import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from parafovea.errors import ParafoveaError
from parafovea.io.download import download_file
from parafovea.io.files import hash_file
from parafovea.models.settings import BackboneConfig, CheckpointConfig, UntrainedConfig


class PretrainedWeights(NamedTuple):
    weights: Mapping[str, torch.Tensor]
    mean: Sequence[float]  # per channel, of the input normalisation in pretraining
    std: Sequence[float]


def summarise_error(error: Exception) -> str:
    """Return the message of a library's `error` as one line of at most 300 characters."""
    return " ".join(str(error).split())[:300]


def download_weights(url: str, path: Path) -> None:
    """Download `url`, and verify the SHA-256 prefix that torch.hub's file names end with."""
    download_file(url, path, advice=f"Without a network, save that file as {path}.")
    hash_match = re.search(r"-([0-9a-f]{8,})\.pth$", url)
    if hash_match and not hash_file(path).startswith(hash_match[1]):
        path.unlink()
        raise ParafoveaError(
            f"{url}: checksum mismatch (expected SHA-256 prefix {hash_match[1]}). "
            "Run the study again."
        )


def import_model_library(config: BackboneConfig) -> Any:
    """Import the module that builds the models of `config.kind`."""
    return import_module(f"parafovea.models.{config.kind.module}")


def build_model(config: BackboneConfig, class_count: int, image_size: int) -> nn.Module:
    model: nn.Module = import_model_library(config).build_model(config, class_count, image_size)
    return model


def count_outputs(config: BackboneConfig, class_count: int) -> int:
    """Return the width of the last layer in a study of `class_count` classes."""
    if isinstance(config, UntrainedConfig):
        return int(import_model_library(config).count_published_outputs(config))
    return len(config.classes) if isinstance(config, CheckpointConfig) else class_count


def check_logits(logits: object, image_count: int, class_count: int) -> None:
    """Raise ParafoveaError unless `logits` is a tensor of shape (image_count, class_count)."""
    if not isinstance(logits, torch.Tensor) or logits.shape != (image_count, class_count):
        actual = tuple(logits.shape) if isinstance(logits, torch.Tensor) else type(logits)
        raise ParafoveaError(
            f"The network must return ({image_count}, {class_count}) logits, not {actual}."
        )


def get_first_layer_filters(model: nn.Module) -> torch.Tensor:
    """Return the first RGB convolution's weights as (filters, 3, H, W); empty if there is none."""
    convs = (
        layer
        for layer in model.modules()
        if isinstance(layer, nn.Conv2d) and layer.weight.shape[1] == 3
    )
    conv = next(convs, None)
    return torch.empty(0, 3, 1, 1) if conv is None else conv.weight.detach().cpu().clone()


def find_frozen_layers(model: nn.Module) -> list[nn.Module]:
    """Return the normalisation and dropout layers of submodules whose parameters are all frozen."""
    parameters = list(model.parameters())
    if not parameters or any(parameter.requires_grad for parameter in parameters):
        return [layer for child in model.children() for layer in find_frozen_layers(child)]
    return [
        layer
        for layer in model.modules()
        if getattr(layer, "track_running_stats", False) or "Drop" in type(layer).__name__
    ]
