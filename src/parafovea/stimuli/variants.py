"""Expand transform names and lists of setting values into variants."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from parafovea.errors import ParafoveaError
from parafovea.field_schemas import Unquoted
from parafovea.schema import list_keys
from parafovea.stimuli.specs import Variant, get_transform_label
from parafovea.transforms.kinds import (
    KINDS,
    REFERENCE,
    PluginTransform,
    Source,
    Transform,
    read_transform,
)

DEFAULT_TRANSFORM = "texture"
MAX_VARIANT_COUNT = 10_000
SettingGrid = Mapping[str, Sequence[str]]  # the unparsed values of each dotted key


def build_variants(
    transform_names: Sequence[str],
    settings: SettingGrid,
    seeds: Sequence[int],
    control_names: Sequence[str],
    control_settings: SettingGrid,
) -> list[Variant]:
    """Return a variant for each transform, combination of its `settings`, and seed.

    Each variant that distorts the image gets every control under every combination of
    `control_settings`. A key applies to the transforms that declare it.
    """
    if control_settings and not control_names:
        raise ParafoveaError("--control-set needs a --control.")
    unique_seeds = list(dict.fromkeys(seeds))
    variants: list[Variant] = []
    names = transform_names or [DEFAULT_TRANSFORM]
    for name, config, settings_tag in _expand_grid(names, settings, "source"):
        if config.match_target or config.input_type == "files":
            reason = "name it with --control" if config.match_target else "it is for studies"
            raise ParafoveaError(f"--transform cannot take {name} with these settings: {reason}.")
        name_tag = "" if name == DEFAULT_TRANSFORM else f"_{get_transform_label(config)}"
        for seed in unique_seeds:
            transform = config.resolve_defaults(seed, None)
            seed_tag = f"_seed{seed}" if len(unique_seeds) > 1 else ""
            controls = _build_controls(control_names, control_settings, name, transform, seed)
            variants.append(Variant(transform, seed, name_tag + settings_tag + seed_tag, controls))
        if len(variants) > MAX_VARIANT_COUNT:
            raise ParafoveaError(f"The settings have over {MAX_VARIANT_COUNT:,} combinations.")
    if control_names and not any(variant.controls for variant in variants):
        raise ParafoveaError("--blur and --control need a distortion to match: a --scale above 0.")
    return variants


def _build_controls(
    names: Sequence[str], grid: SettingGrid, target_name: str, target: Transform, seed: int
) -> dict[str, Transform]:
    if target == REFERENCE or isinstance(target, Source):
        return {}
    default_input = "reference" if target.is_encoded else "source"
    return {
        f"_{get_transform_label(config)}{tag}": config.resolve_defaults(seed, target)
        for _, config, tag in _expand_grid(names, grid, default_input, match=target_name)
    }


def _expand_grid(
    names: Sequence[str], grid: SettingGrid, default_input: str, **fixed_settings: str
) -> Iterator[tuple[str, Transform, str]]:
    """Yield (name, config, tag) for each combination. The tag names the keys that vary."""
    # Keys that no transform declares go to all, so that validation rejects them by name.
    unknown_keys = {key for key in grid if not any(_has_key(name, key) for name in names)}
    for name in dict.fromkeys(names):
        keys = [key for key in grid if _has_key(name, key) or key in unknown_keys]
        for values in itertools.product(*(grid[key] for key in keys)):
            raw_config: dict[str, Any] = {"input": default_input} if _has_key(name, "input") else {}
            tag = ""
            for key, value in zip(keys, values, strict=True):
                _set_nested(raw_config, key, _parse_value(value))
                if len(grid[key]) > 1:
                    tag += f"_{key.rpartition('.')[2]}{value}"
            config = read_transform({**raw_config, **fixed_settings, "transform": name})
            yield name, config, re.sub(r"[^\w.+-]+", "-", tag)


def _has_key(transform_name: str, dotted_key: str) -> bool:
    return dotted_key.partition(".")[0] in list_keys(KINDS.get(transform_name, PluginTransform))


def _set_nested(mapping: dict[str, Any], dotted_key: str, value: Any) -> None:
    *parent_keys, last_key = dotted_key.split(".")
    for key in parent_keys:
        mapping = mapping.setdefault(key, {})
        if not isinstance(mapping, dict):
            raise ParafoveaError(f"{dotted_key} cannot be set, because {key} is not a mapping.")
    mapping[last_key] = value


def _parse_value(text: str) -> Any:
    """Scalars stay strings, as in a study file, until the setting's type converts them."""
    if not text.startswith(("[", "{")):
        return Unquoted(text)
    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        raise ParafoveaError(
            f"{text} is not a list like [0, 5] or a mapping like {{a: 1}}."
        ) from None
