"""Download a timm model's weights as its `pretrained_cfg` directs, and verify them."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import timm
import torch
from huggingface_hub.errors import EntryNotFoundError
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from parafovea.errors import ParafoveaError
from parafovea.io.cache import get_hub_path
from parafovea.io.files import hash_file, write_atomically
from parafovea.io.hub import fetch_from_hub, get_pin_path
from parafovea.models.backbones import download_weights, summarise_error

SAFETENSORS_HEADER_OFFSET = 8  # its JSON header follows a 64-bit length


def _list_hub_filenames(config: Any) -> list[str]:
    """Return the file names that timm tries, in its order: safetensors before a pickle."""
    filename = config.hf_hub_filename or "pytorch_model.bin"
    if not filename.endswith(".bin"):
        return [filename]
    stem = filename.removesuffix(".bin").replace("pytorch_model", "model")
    return [f"{stem}.safetensors", filename]


def _fetch_first_existing(repository: str, filenames: list[str], advice: str) -> Path:
    try:
        return fetch_from_hub(repository, filenames[0], advice=advice)
    except ParafoveaError as error:
        if len(filenames) == 1 or not isinstance(error.__cause__, EntryNotFoundError):
            raise
    return _fetch_first_existing(repository, filenames[1:], advice)


def download_published_weights(name: str, path: Path) -> None:
    """Store the published weights of the timm model `name` at `path`, byte for byte."""
    config: Any = timm.get_pretrained_cfg(name)
    if not config.hf_hub_id:
        download_weights(config.url, path)
        return
    advice = f"Without a network, save that file as {path}."
    source_path = _fetch_first_existing(config.hf_hub_id, _list_hub_filenames(config), advice)
    if source_path != path:
        with write_atomically(path) as temporary_path:
            shutil.copyfile(source_path, temporary_path)


def _verify_checksum(config: Any, path: Path) -> None:
    """Compare with the checksum recorded at the download. A file copied by hand has none."""
    for filename in _list_hub_filenames(config) if config.hf_hub_id else ():
        record_path = get_pin_path(get_hub_path(config.hf_hub_id, filename))
        expected = record_path.exists() and json.loads(record_path.read_bytes())["sha256"]
        if expected and (actual := hash_file(path)) != expected:
            raise ValueError(f"expected SHA-256 {expected}, got {actual}")


def _verify_tensors(name: str, options: dict[str, Any]) -> None:
    """Load the model as published: timm is strict only while its classifier is unchanged.

    Some architectures are never strict, since their files lack a normalisation layer. There, a
    missing tensor is accepted only if its initial value is a constant.
    """
    missing_keys: set[str] = set()

    def record_missing_keys(_: nn.Module, incompatible_keys: Any) -> None:
        missing_keys.update(incompatible_keys.missing_keys)

    def add_load_hook(parent: nn.Module, *_: Any) -> None:
        parent.register_load_state_dict_post_hook(record_missing_keys)

    with register_module_module_registration_hook(add_load_hook), torch.random.fork_rng([]):
        model: Any = timm.create_model(name, **options)
    state = model.state_dict()
    classifier = model.pretrained_cfg.get("classifier") or ()  # a name, or a tuple of names
    extractor_keys = sorted(key for key in missing_keys if not key.startswith(classifier))
    if random_keys := [key for key in extractor_keys if state[key].unique().numel() > 1]:
        raise ValueError(f"{len(random_keys)} tensors are missing, such as {random_keys[0]}")


@contextmanager
def open_weights(name: str, path: Path) -> Iterator[dict[str, Any]]:
    """Verify `path`, and yield the arguments with which `timm.create_model` loads it."""
    with path.open("rb") as file:
        file.seek(SAFETENSORS_HEADER_OFFSET)
        is_safetensors = file.read(1) == b"{"
    with TemporaryDirectory() as directory:
        # timm selects its reader by the suffix.
        link_path = Path(directory, "weights.safetensors" if is_safetensors else "weights.pth")
        link_path.symlink_to(path.absolute())
        overlay = {"file": str(link_path), "custom_load": False}
        options = {"pretrained": True, "pretrained_cfg_overlay": overlay}
        try:
            _verify_checksum(timm.get_pretrained_cfg(name), path)
            _verify_tensors(name, options)
        except Exception as error:  # each architecture's checkpoint filter fails in its own way
            cause = summarise_error(error)
            raise ParafoveaError(
                f"{path} is damaged or holds weights of another model than timm/{name} "
                f"({type(error).__name__}: {cause}). Delete it to download it again."
            ) from error
        yield options
