"""A stored study keeps the defaults that it started with, whatever a later release prefers."""

from collections.abc import Mapping
from typing import Any

from parafovea.io.files import to_canonical_json
from parafovea.schema import to_config
from parafovea.training.settings import AnyBackboneConfig, TrainingConfig, read_backbone

# `codec`, and the training defaults of each kind of backbone by its `get_defaults_key`.
RecordedDefaults = Mapping[str, Any]
TEST_ONLY = "test_only"  # recorded as false once the study has a training split
WITHOUT_RESAMPLES = {"resample_count": 0}  # as recorded defaults, it applies to every backbone
SELECTOR_KEYS = ("model", "pretrained", "train", "optimizer")
TRAINING_KEYS = ("epochs", "batch_size", "lr", "schedule", "gamma", "momentum", "weight_decay")


def get_defaults_key(backbone: Mapping[str, Any], paper: int) -> str:
    """Identify the settings that select a backbone's defaults."""
    return to_canonical_json([paper, *(backbone[key] for key in SELECTOR_KEYS)])


def get_size_multiple_key(model: str) -> str:
    """Identify a model's default `size_multiple`, which existing networks also have."""
    return f"size_multiple of {model}"


def get_training_defaults(backbone: TrainingConfig, paper: int) -> tuple[str, dict[str, Any]]:
    """Return the key and the values of this release's defaults for `backbone`."""
    selectors = {key: getattr(backbone, key) for key in SELECTOR_KEYS}
    defaults = to_config(read_backbone("", selectors, paper))
    return get_defaults_key(selectors, paper), {key: defaults[key] for key in TRAINING_KEYS}


def read_stored_backbone(
    recorded: RecordedDefaults, paper: int, name: str, config: Mapping[str, Any]
) -> AnyBackboneConfig:
    backbone = read_backbone(name, config, paper)
    if (size_key := get_size_multiple_key(backbone.model)) in recorded:
        config = {"size_multiple": recorded[size_key], **config}
        backbone = read_backbone(name, config, paper)
    if not isinstance(backbone, TrainingConfig):
        return backbone
    defaults_key, defaults = get_training_defaults(backbone, paper)
    changed = {
        key: value
        for key, value in recorded.get(defaults_key, {}).items()
        if value != defaults[key]
    }
    if "resample_count" in recorded:
        changed["resample_count"] = recorded["resample_count"]
    return read_backbone(name, {**changed, **config}, paper) if changed else backbone
