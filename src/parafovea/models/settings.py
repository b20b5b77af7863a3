"""The kinds of model, and the settings that select one. No torch: the Snakefile imports this."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from parafovea.errors import format_choice_error
from parafovea.io.cache import get_cache_directory, get_hub_path
from parafovea.schema import Params, SettingsError, setting


@dataclass(frozen=True)
class ModelSize:
    parameters: float
    gmacs: float  # billions of multiply-adds per image at 256 px
    training_mb: float  # per image of a batch at 256 px, on a CPU


@dataclass(frozen=True)
class ModelKind:
    """A kind of model. Its module has `build_model(config, class_count, image_size)`.

    A pretrained library also has `fetch_weights`, `count_published_outputs` and
    `load_pretrained`; see timm_models.py.
    """

    name: str
    pattern: str  # matches the values of `model` that select this kind
    module: str
    size: ModelSize = ModelSize(11.2e6, 2.4, 60)  # ResNet18's is the estimate for any other model
    defaults: str = "resnet18"  # its row in config/backbones.yaml
    get_weights_path: Callable[[str], Path] | None = (
        None  # the path of a model's pretrained weights
    )
    takes_any_size: bool = False
    may_resize: bool = False  # its input, to a whole number of patches


def _get_timm_weights_path(model: str) -> Path:
    """The published file is stored here, whichever its source and format."""
    return get_hub_path(model, "model.safetensors")


def _get_torchvision_weights_path(model: str) -> Path:
    return get_cache_directory() / f"torchvision/{model}.pth"


TORCHVISION = ModelKind(
    "any torchvision classifier",  # which sizes of a family exist is checked when it is built
    r"googlenet|inception_v3|(wide_)?resnet\d+(_2)?|vgg\d+(_bn)?|densenet\d+"
    r"|(convnext|efficientnet|maxvit|mobilenet|regnet|shufflenet|swin|vit)_\w+"
    r"|(mnasnet|resnext|squeezenet)\d\w+",
    "torchvision_models",
    get_weights_path=_get_torchvision_weights_path,
)
MODEL_KINDS = (
    ModelKind("small", "small", "small", ModelSize(0.3e6, 0.15, 10), "small", takes_any_size=True),
    replace(
        TORCHVISION,
        name="alexnet",
        pattern="alexnet",
        size=ModelSize(57e6, 1.0, 15),
        defaults="alexnet",
    ),
    ModelKind("file.py:name", ".*:.*", "plugin_models"),
    ModelKind(
        "timm/NAME",
        r"timm/\w[\w.-]*",
        "timm_models",
        get_weights_path=_get_timm_weights_path,
        may_resize=True,
    ),
    TORCHVISION,
)


@cache
def get_model_kind(name: str) -> ModelKind:
    for model in MODEL_KINDS:
        if re.fullmatch(model.pattern, name):
            return model
    raise SettingsError(
        ("model", format_choice_error(name, ["resnet18", *(m.name for m in MODEL_KINDS)]))
    )


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    model: str = setting(path_type="code")
    params: Params = setting({})
    watch: tuple[str, ...] = setting((), path_type="file")
    size_multiple: int | None = setting(None, ge=1, le=64)  # None means the patch size

    @property
    def kind(self) -> ModelKind:
        return get_model_kind(self.model)


@dataclass(frozen=True, kw_only=True)
class UntrainedConfig(BackboneConfig):
    """A published classifier that is evaluated as it is: one network for all systems."""

    pretrained: bool = True
    train: Literal["none"] = setting("none", in_cache_key="always")
    # By the study's class, the ImageNet names or indices that count as that class.
    class_map: Mapping[str, tuple[str, ...]] = setting(min_length=1, max_length=30_000)
    class_pooling: Literal["mean", "max"] = "mean"


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig(BackboneConfig):
    """Networks that were trained elsewhere: for each system, a file per run."""

    weights: Mapping[str, tuple[str, ...]] = setting(
        path_type="file", min_length=1, max_length=1000
    )
    classes: tuple[str, ...] = setting(min_length=2, max_length=100_000)
    mean: tuple[float, ...] = setting(min_length=3, max_length=3, unique=False)
    std: tuple[float, ...] = setting(min_length=3, max_length=3, unique=False, gt=0)
    state_dict_key: str | None = None  # selects among a checkpoint's state dicts, such as its EMA
