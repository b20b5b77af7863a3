"""Convert the cache keys of format 1, each called `old_key` here, to current ones."""

from collections.abc import Mapping
from typing import Any

from parafovea.migrations.format1_fingerprints import convert_codec_hash, read_file_hashes
from parafovea.migrations.format1_study import Format1Study
from parafovea.study.fingerprints import DatasetSummary, hash_named_images
from parafovea.study.model import CacheKey


def _drop_empty_values(entries: Mapping[str, Any]) -> CacheKey:
    return {key: value for key, value in entries.items() if value not in ({}, None)}


def convert_dataset_key(stored: Format1Study, old_key: CacheKey) -> CacheKey:
    old_dataset = old_key["dataset"]
    old_fingerprint = old_dataset["images"]
    summary = stored.datasets.get(old_fingerprint) or DatasetSummary(old_fingerprint, [], {})
    dataset = {
        "source": old_dataset["source"],
        "classes": old_dataset["classes"] or summary.classes,
        "per_class": _drop_empty_values(old_dataset["per_class"]),
        "images": summary.fingerprint,
    }
    return {"dataset": dataset, "seed": old_key["seed"], "image_size": old_key["image_size"]}


def _convert_transform_key(stored: Format1Study, old_key: CacheKey) -> CacheKey:
    key = _drop_empty_values(
        old_key | {"revision": None, "augment": old_key.get("augment") or None}
    )
    if "match" in old_key:
        key["match"] = _convert_transform_key(stored, old_key["match"])
    if "path" in old_key:
        old_fingerprint = old_key["path"].split()[1]
        for system in stored.settings["systems"]:
            if hashes := read_file_hashes(stored.study_paths, f"systems.{system}", old_fingerprint):
                key["path"] = hash_named_images(hashes)
    return key


def convert_rendering_key(stored: Format1Study, old_key: CacheKey) -> CacheKey:
    key: CacheKey = {"system": _convert_transform_key(stored, old_key["system"])}
    if codec_hash := old_key.get("codec"):
        key["codec"] = convert_codec_hash(codec_hash)
    return key


def convert_images_key(stored: Format1Study, old_key: CacheKey) -> CacheKey:
    return convert_dataset_key(stored, old_key) | convert_rendering_key(stored, old_key)


def convert_network_key(stored: Format1Study, old_key: CacheKey) -> CacheKey:
    backbone = _drop_empty_values(old_key["backbone"] | {"revision": None})
    if "milestones" in backbone:
        backbone["milestones"] = sorted(backbone["milestones"])
    run = _drop_empty_values({"run": old_key.get("run")})
    return convert_images_key(stored, old_key) | {"backbone": backbone} | run


def convert_predictions_key(stored: Format1Study, old_key: CacheKey) -> CacheKey:
    key: CacheKey = {}
    experiment = {name: old_key[name] for name in ("experiment", "params", "levels")}
    if old_key["experiment"] == "generalization":
        key["systems"] = experiment.pop("levels")
    if old_key["experiment"] == "window_conflict" and old_key["params"] == {"scale": 0.4}:
        del experiment["params"]  # the default
    return _drop_empty_values(key) | {
        "experiment": _drop_empty_values(experiment),
        "stimuli": [convert_rendering_key(stored, stimuli) for stimuli in old_key["stimuli"]],
        "networks": convert_network_key(stored, old_key["networks"]),
        "epochs": old_key["epochs"],
        "runs": old_key["runs"],
    }
