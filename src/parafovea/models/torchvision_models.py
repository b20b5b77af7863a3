"""torchvision's classifiers, with random or their default pretrained weights."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

from torch import nn
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from parafovea.errors import ParafoveaError, format_suggestion
from parafovea.io.weights import read_weights
from parafovea.models.backbones import PretrainedWeights, download_weights
from parafovea.models.settings import BackboneConfig

MODELS_WITH_AUXILIARY_HEADS = (
    "googlenet",
    "inception_v3",
)  # the protocol trains no auxiliary heads
AUXILIARY_HEAD_PREFIXES = ("aux1.", "aux2.", "AuxLogits.")


def _resolve_name(config: BackboneConfig) -> str:
    name = config.model
    valid_names = models.list_models(models)
    if name not in valid_names:
        raise ParafoveaError(
            f"The model {name!r} is not small, a torchvision classifier, timm/NAME or file.py:name."
            + format_suggestion(name, ["small", *valid_names])
        )
    return name


def build_model(config: BackboneConfig, class_count: int, image_size: int) -> nn.Module:
    name = _resolve_name(config)
    params = dict(config.params)
    if name in MODELS_WITH_AUXILIARY_HEADS:
        # Their published weights expect inputs in [-1, 1], which `transform_input` provides.
        is_pretrained = getattr(config, "pretrained", False)  # a CheckpointConfig lacks it
        params = {
            "aux_logits": False,
            "init_weights": True,
            "transform_input": is_pretrained,
            **params,
        }
    if name.startswith("vit_"):
        params = {"image_size": image_size, **params}
    model: nn.Module = models.get_model(name, num_classes=class_count, **params)
    return model


def _get_default_weights(config: BackboneConfig) -> Any:
    return models.get_model_weights(_resolve_name(config)).DEFAULT


def count_published_outputs(config: BackboneConfig) -> int:
    return len(_get_default_weights(config).meta["categories"])


def fetch_weights(config: BackboneConfig, path: Path) -> None:
    download_weights(_get_default_weights(config).url, path)


def _rename_legacy_mlp_key(key: str) -> str:
    """Apply the renaming that torchvision's `MLPBlock` does when it loads a version 1 file."""
    return key.replace(".mlp.linear_1.", ".mlp.0.").replace(".mlp.linear_2.", ".mlp.3.")


def load_pretrained(
    config: BackboneConfig, model: nn.Module, image_size: int, path: Path
) -> PretrainedWeights:
    weights = read_weights(path)
    preprocessing = _get_default_weights(config).transforms()
    if config.model in MODELS_WITH_AUXILIARY_HEADS:
        weights = {k: v for k, v in weights.items() if not k.startswith(AUXILIARY_HEAD_PREFIXES)}
    if config.model.startswith("vit_"):
        weights = {_rename_legacy_mlp_key(key): value for key, value in weights.items()}
        weights = interpolate_embeddings(image_size, model.patch_size, OrderedDict(weights))
    if config.model.startswith("densenet"):  # their files have legacy layer names with dots
        model_keys = {key.replace(".", ""): key for key in model.state_dict()}
        weights = {
            model_keys.get(key.replace(".", ""), key): value for key, value in weights.items()
        }
    return PretrainedWeights(weights, preprocessing.mean, preprocessing.std)
