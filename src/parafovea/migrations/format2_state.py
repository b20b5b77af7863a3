"""Infer what formats 1 and 2 did not record in provenance/study.json."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from parafovea.migrations import format2_listing
from parafovea.models.architectures import get_size_multiple
from parafovea.study.fingerprints import InputFingerprints, hash_path
from parafovea.study.recorded_defaults import (
    TEST_ONLY,
    WITHOUT_RESAMPLES,
    get_defaults_key,
    get_size_multiple_key,
)
from parafovea.study.settings import Settings, resolve_settings

FINE_TUNING_RATES = {"adamw": (0.001, 0.00003), "sgd": (0.02, 0.0005)}


def add_missing_keys(state: dict[str, Any]) -> None:
    """Set each missing key of `state` to the value that was in effect before it was recorded."""
    state.setdefault("format", 1)
    if state["format"] > 1:
        state["facts"]["dataset"].setdefault("listing_revision", format2_listing.LISTING_REVISION)


def resolve_stored_settings(config: Mapping[str, Any]) -> Settings:
    """Leave `config` unmodified, because format 1 identifies its report by a digest of it."""
    backbones = {
        name: {"size_multiple": None, **backbone}  # the value in effect before it was recorded
        for name, backbone in config["backbones"].items()
    }
    return resolve_settings({**config, "backbones": backbones}, WITHOUT_RESAMPLES)


def infer_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return those defaults of formats 1 and 2 that have changed since, from saved settings."""
    defaults: dict[str, Any] = {"codec": "builtin", TEST_ONLY: False}
    for backbone in settings["backbones"].values():
        if get_size_multiple(backbone.get("model") or ""):
            defaults[get_size_multiple_key(backbone["model"])] = backbone.get("size_multiple")
        is_fine_tuned = backbone.get("pretrained") and backbone["train"] == "all"
        if is_fine_tuned and backbone["lr"] in FINE_TUNING_RATES[backbone["optimizer"]]:
            defaults[get_defaults_key(backbone, settings["paper"])] = {"lr": backbone["lr"]}
    return defaults


def infer_working_directory(fingerprints: InputFingerprints, study_name: str) -> str:
    """Return the previous invocation's working directory, or "" if the study has since moved."""
    paths = [Path(path) for path in (fingerprints.dataset_path, *fingerprints.by_path) if path]
    parents = [parent for path in paths if path.is_absolute() for parent in path.parents]
    if Path.cwd() in parents:
        return str(Path.cwd())
    return next((str(path) for path in parents if (path / "results" / study_name).is_dir()), "")


def find_alias(
    path: Path, fingerprint: str, previous_fingerprints: Mapping[str, str]
) -> dict[str, str]:
    """Map `fingerprint` to the stored hash of `path`, if format 2 included `__pycache__` in it."""
    if fingerprint in previous_fingerprints.values():
        return {}
    format2_hash = hash_path(path, ignored_names=frozenset())
    return {fingerprint: format2_hash} if format2_hash in previous_fingerprints.values() else {}
