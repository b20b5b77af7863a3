"""A backbone's training settings and their defaults. No torch: the Snakefile imports this."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from parafovea.models.architectures import get_size_multiple, is_plain_convnet
from parafovea.models.settings import (
    BackboneConfig,
    CheckpointConfig,
    UntrainedConfig,
    get_model_kind,
)
from parafovea.project import PROJECT, read_yaml
from parafovea.schema import ErrorCollector, SettingsError, parse_field, parse_settings, setting

ADAM_BETA2 = 0.999  # AdamW's β₂; `momentum` is its β₁


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(BackboneConfig):
    """Trained here, once per system and run. config/backbones.yaml has the defaults."""

    pretrained: bool = False
    train: Literal["all", "head", "none"] = "all"  # "none" selects UntrainedConfig instead
    optimizer: Literal["sgd", "adamw"] = "sgd"
    epochs: int = setting(ge=1, le=100_000)
    checkpoints: tuple[int, ...] = setting(ge=0, in_cache_key="never")
    headline: int | Literal["best"] = setting(-1, ge=0, in_cache_key="never")
    batch_size: int = setting(ge=2)
    lr: float = setting(gt=0)
    schedule: Literal["steps", "one_cycle"]
    milestones: tuple[int, ...] = setting(ge=0)
    gamma: float = setting(gt=0)
    momentum: float = setting(ge=0, lt=1)
    nesterov: bool
    weight_decay: float = setting(ge=0)
    resample_count: int = setting(0, ge=0, le=1000, in_cache_key="never")

    @property
    def has_shared_extractor(self) -> bool:
        """Whether all runs share the initial weights of every layer but the last."""
        return self.pretrained or self.train == "head"

    @property
    def saved_epochs(self) -> list[int]:
        return sorted({0, *self.checkpoints})


AnyBackboneConfig = TrainingConfig | CheckpointConfig | UntrainedConfig


@cache
def _load_defaults_table() -> Mapping[Any, Any]:
    return dict(read_yaml(PROJECT / "config/backbones.yaml"))


def _select_defaults(config: Mapping[str, Any], paper: int) -> dict[str, Any]:
    def read_selector(key: str, default: Any) -> Any:
        return parse_field(TrainingConfig, key, config.get(key, default))

    table = _load_defaults_table()
    model = read_selector("model", None)
    regime = ""  # from scratch
    if read_selector("train", "all") == "head":
        regime = "head"
    elif read_selector("pretrained", False):
        regime = "pretrained" if is_plain_convnet(model) else "delicate"
    optimizer = read_selector("optimizer", "adamw" if regime else "sgd")
    row = get_model_kind(model).defaults
    defaults = table.get(regime or row) or table[paper]["every"] | table[paper][row]
    if optimizer == "adamw":
        defaults = defaults | table["adamw"]["every"] | table["adamw"].get(regime, {})
    return {**table["every"], **defaults, "optimizer": optimizer}


def _check_pretrained(backbone: TrainingConfig | UntrainedConfig, errors: ErrorCollector) -> None:
    if backbone.pretrained and not backbone.kind.get_weights_path:
        errors.add_error(
            "pretrained",
            "is for timm's and torchvision's models. Your own function loads its own weights",
        )
    elif backbone.pretrained and backbone.model.startswith("timm/") and "." not in backbone.model:
        errors.add_error("model", "must name its weights too, as timm/resnet18.a1_in1k does")
    if backbone.pretrained:
        for key in sorted(backbone.params.keys() & {"weights", "pretrained"}):
            errors.add_error(f"params.{key}", "cannot be given beside pretrained: true")


def _read_untrained_backbone(config: Mapping[str, Any]) -> UntrainedConfig:
    backbone = parse_settings(UntrainedConfig, config, "train: none")
    if not (backbone.pretrained and backbone.kind.get_weights_path):
        message = (
            "none needs a pretrained timm or torchvision model. Give other networks as `weights`"
        )
        raise SettingsError(("train", message))
    errors = ErrorCollector()
    _check_pretrained(backbone, errors)
    errors.raise_errors()
    class_map = backbone.class_map.items()
    return replace(
        backbone,
        class_map={unicodedata.normalize("NFC", label): entries for label, entries in class_map},
    )


def read_backbone(name: str, config: Mapping[str, Any], paper: int) -> AnyBackboneConfig:
    """Validate the entry `name` of `backbones`, with the training defaults of `paper`."""
    config = {"model": name, **config}
    model_kind = get_model_kind(parse_field(BackboneConfig, "model", config["model"]))
    config.setdefault("size_multiple", get_size_multiple(config["model"]))
    if config["size_multiple"] is not None and not model_kind.may_resize:
        raise SettingsError(("size_multiple", "is supported only for timm's models"))
    if "weights" in config:
        return parse_settings(CheckpointConfig, config, "existing weights")
    if parse_field(TrainingConfig, "train", config.get("train", "all")) == "none":
        return _read_untrained_backbone(config)
    backbone = parse_settings(
        TrainingConfig, _select_defaults(config, paper) | config, "a backbone without weights"
    )
    errors = ErrorCollector()
    _check_pretrained(backbone, errors)
    if backbone.resample_count == 1:
        errors.add_error("resample_count", "must be 0 or at least 2, as one sample has no variance")
    if backbone.optimizer == "adamw" and backbone.nesterov:
        errors.add_error("nesterov", "needs optimizer: sgd")
    if "checkpoints" in config and max(backbone.checkpoints, default=0) > backbone.epochs:
        errors.add_error("checkpoints", f"training ends at epoch {backbone.epochs}")
    checkpoints = sorted(
        {epoch for epoch in backbone.checkpoints if epoch < backbone.epochs} | {backbone.epochs}
    )
    if "headline" in config and backbone.headline not in (*checkpoints, "best"):
        errors.add_error("headline", f"must be best, or one of the checkpoints {checkpoints}")
    if backbone.schedule == "one_cycle" and "milestones" in config and backbone.milestones:
        errors.add_error("milestones", "need schedule: steps")
    errors.raise_errors()
    return replace(
        backbone,
        checkpoints=tuple(checkpoints),
        headline=backbone.headline
        if backbone.headline in (*checkpoints, "best")
        else backbone.epochs,
        milestones=tuple(sorted(backbone.milestones)) if backbone.schedule == "steps" else (),
        nesterov=backbone.nesterov and backbone.momentum > 0,
    )
