"""Write weight files, and read them without executing pickled code."""

import logging
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from parafovea.errors import ParafoveaError, format_bullet_list
from parafovea.io.files import write_atomically
from parafovea.io.legacy_weights import read_legacy_checkpoint

log = logging.getLogger(__name__)
WRAPPER_NAMES = ("module", "_orig_mod")  # DataParallel and torch.compile add these, at any depth
STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model")  # in order of preference


def _load_pickle(path: Path) -> object:
    with path.open("rb") as file:
        if not file.peek().startswith(b"PK"):  # the format since torch 1.6 is a zip file
            return read_legacy_checkpoint(file)
    with torch.serialization.safe_globals([Namespace]):  # training scripts save their options
        return torch.load(path, map_location="cpu", weights_only=True)


def _is_state_dict(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(item, Tensor) for item in value.values())


def _select_by_prefix[T](entries: Mapping[str, T], prefix: str) -> dict[str, T]:
    return {k.removeprefix(prefix): v for k, v in entries.items() if k.startswith(prefix)}


def _select_state_dict(path: Path, checkpoint: dict[Any, Any], key: str | None) -> object:
    """Return the entry `key`, or the tensors whose names start with it. None selects by default."""
    nested_keys = [name for name, value in checkpoint.items() if _is_state_dict(value) and value]
    if key is None:
        default_keys = [name for name in STATE_DICT_KEYS if isinstance(checkpoint.get(name), dict)]
        if not default_keys:
            return checkpoint
        key = default_keys[0]
        if key in nested_keys and len(nested_keys) > 1:
            log.warning(
                "%s has the state dicts %s. Using %r; set state_dict_key to select another.",
                path,
                nested_keys,
                key,
            )
        return checkpoint[key]
    if key in nested_keys:  # torch's AveragedModel adds a counter beside the weights
        return {name: value for name, value in checkpoint[key].items() if name != "n_averaged"}
    state = _select_state_dict(path, checkpoint, None)
    tensors = state if isinstance(state, dict) and _is_state_dict(state) else {}
    prefix = f"{key}."
    if selected := _select_by_prefix(tensors, prefix):
        return selected
    available_keys = dict.fromkeys([*nested_keys, *(name.partition(".")[0] for name in tensors)])
    raise ParafoveaError(
        f"{path} has no state_dict_key {key!r}. "
        f"Its keys are:{format_bullet_list(available_keys, 10)}"
    )


def _read_state_dict(path: Path, state_dict_key: str | None = None) -> dict[str, Tensor]:
    try:
        state = load_file(path) if path.suffix == ".safetensors" else _load_pickle(path)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ParafoveaError(
            f"{path} is damaged, or holds more than tensors ({type(error).__name__}). Pickled "
            "code is never run: save the weights with torch.save(model.state_dict(), path)."
        ) from error
    if isinstance(state, dict):
        state = _select_state_dict(path, state, state_dict_key)
    if not (isinstance(state, dict) and _is_state_dict(state)):
        raise ParafoveaError(
            f"{path} holds no state dict (names with tensors), either at its top level or under "
            f"{', '.join(STATE_DICT_KEYS)}. For existing networks, set state_dict_key to its key."
        )
    return state


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the state dict in a .safetensors or `torch.save` file, without `module.` prefixes."""
    return {key.removeprefix("module."): value for key, value in _read_state_dict(path).items()}


def write_weights(
    path: Path, state: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    # Clone, because safetensors rejects tied and channels-last tensors.
    weights = {key: value.cpu().contiguous().clone() for key, value in state.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(weights, metadata))


def _index_by_unwrapped_name(keys: Collection[str]) -> dict[str, str]:
    """Map names without WRAPPER_NAMES to their keys, unless that makes two names collide."""
    index = {".".join(p for p in key.split(".") if p not in WRAPPER_NAMES): key for key in keys}
    return index if len(index) == len(keys) else {key: key for key in keys}


def _match_model_keys(
    path: Path, file_state: dict[str, Tensor], model_state: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Return the tensors under the one prefix that matches `model_state`, with the model's keys."""
    file_keys = _index_by_unwrapped_name(file_state)
    model_keys = _index_by_unwrapped_name(model_state)
    required_shapes = {
        name: model_state[key].shape
        for name, key in model_keys.items()
        if not is_batch_counter(key)
    }
    first_name = next(iter(required_shapes))
    prefixes = sorted(
        name.removesuffix(first_name) for name in file_keys if f".{name}".endswith(f".{first_name}")
    )

    def has_all_names(prefix: str) -> bool:
        return all(prefix + name in file_keys for name in required_shapes)

    def has_all_shapes(prefix: str) -> bool:
        return all(
            file_state[file_keys[prefix + name]].shape == shape
            for name, shape in required_shapes.items()
        )

    name_matches = list(filter(has_all_names, prefixes))
    shape_matches = list(filter(has_all_shapes, name_matches))
    if len(shape_matches) > 1:
        raise ParafoveaError(
            f"{path} holds several networks that fit the model, whose names start with "
            f"{' and '.join(map(repr, shape_matches))}. Set state_dict_key to one of these "
            "prefixes, without the dot, or save that network's state dict alone."
        )
    # Without a full match, the closest prefix gives the clearest error from `load_state_dict`.
    prefix = [*shape_matches, *name_matches, *prefixes, ""][0]
    if unused_keys := [key for name, key in file_keys.items() if not name.startswith(prefix)]:
        log.warning(
            "%s: not part of the model, and left out:%s", path, format_bullet_list(unused_keys, 10)
        )
    selected_keys = _select_by_prefix(file_keys, prefix)
    return {model_keys.get(name, name): file_state[key] for name, key in selected_keys.items()}


def is_batch_counter(key: str) -> bool:
    """Return whether `key` is BatchNorm's counter, which old files lack and torch does not need."""
    return key.endswith("num_batches_tracked")


def assign_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Call `load_state_dict` with the layer versions that safetensors files do not store.

    MNASNet refuses a state dict without them. One with other names than the model's gets none,
    so that its layers still convert legacy names.
    """
    model_state: Any = model.state_dict()
    counters = {k: v for k, v in model_state.items() if is_batch_counter(k)}
    state: Any = OrderedDict(counters | dict(weights))
    if state.keys() == model_state.keys():
        state._metadata = model_state._metadata
    model.load_state_dict(state)


def load_checkpoint_into(model: nn.Module, path: Path, state_dict_key: str | None = None) -> None:
    """Load every tensor of `model` from `path`, whose keys may have wrapper prefixes."""
    file_state = _read_state_dict(path, state_dict_key)
    model_state = model.state_dict()
    if model_state and file_state.keys() != model_state.keys():
        file_state = _match_model_keys(path, file_state, model_state)
    try:
        assign_weights(model, file_state)
    except (RuntimeError, AssertionError, ValueError) as error:  # layers may add their own checks
        raise ParafoveaError(f"{path} does not fit the model and its classes: {error}") from error
