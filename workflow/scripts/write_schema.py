"""Generate workflow/schemas/study.schema.json, with which editors complete a study file.

Types, limits and defaults come from the settings classes, and descriptions from the manual's
tables. Rules that relate several keys are checked only when a study starts.
"""

import json
import re
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from parafovea.experiments.registry import EXPERIMENT_KINDS, Experiment
from parafovea.field_schemas import BOOLEANS, build_schema
from parafovea.models.settings import CheckpointConfig, UntrainedConfig
from parafovea.project import PROJECT
from parafovea.schema import is_numeric, to_config
from parafovea.study.settings import Settings, System
from parafovea.training.settings import TrainingConfig
from parafovea.transforms.kinds import KINDS, PluginTransform

SCHEMA_PATH = PROJECT / "workflow/schemas/study.schema.json"
type Json = dict[str, Any]

# The keys that the manual explains in prose, and not in a table row.
EXTRA_DESCRIPTIONS = {
    "preset": "the settings that this file overrides",
    "dataset": "which images the study uses",
    "dataset.per_class.train": "training images per class",
    "dataset.per_class.val": "validation images per class",
    "dataset.per_class.test": "test images per class",
    "backbones": "the kinds of network: a list of names, or a mapping from names to their keys",
    "backbones.milestones": "the epochs after which `schedule: steps` lowers the learning rate",
    "backbones.gamma": "the factor on the learning rate at each of the `milestones`",
    "experiments": "a list of names, or a mapping from names to their keys",
    "hypotheses": "your own questions, by name, which the report answers first",
    "decoder.photos": "a directory of photographs to retrain the decoder on",
    "decoder.codec": "which codec to train",
    "decoder.steps": "the number of training steps",
    "decoder.batch_size": "photographs per training step",
    "systems": "by name: a transform of the images, and the networks that are trained on them",
    "systems.transform": "a built-in transform, or your own as `file.py:name`",
    "systems.scale": "the pooling windows' size as a fraction of their eccentricity",
    "systems.noise_seed": "the seed of the texture's noise. Default: the study's seed",
    "systems.input": "whether the transform is applied to Reference or to the source photograph",
    "systems.match": "the system whose distortion this one is fitted to",
    "systems.metric": "the measure of distortion for `match`",
    "systems.fit": "the range that `match` searches, such as `{sigma: [0, 5]}`",
    "systems.kernel": "whether the blur's kernel gains taps whole, as in the papers, or gradually",
    "systems.sigma": "the Gaussian's standard deviation in pixels",
    "systems.strength": "the divisor of every cut-off frequency",
    "systems.samples": "the number of samples in the largest circle that the image holds",
    "systems.a": "in degrees; samples are evenly spaced in ln(eccentricity + a)",
    "systems.path": "the directory of pre-rendered images",
    "systems.params": "keyword arguments for your own transform",
    "systems.watch": "other files that your own transform depends on",
    "systems.sweep": "makes a system of each value of one parameter: `{strength: [1, 2]}`",
    "systems.augment": "augmentation for training only",
    "systems.swept": "marks a member of a sweep in the saved `config.yaml`",
    "systems.swept.group": "the sweep's name in the study file",
    "systems.swept.key": "the swept setting",
    "systems.swept.value": "this system's value of the swept setting",
}


def read_descriptions() -> dict[str, str]:
    """Return the description of each dotted key path."""
    manual = (PROJECT / "config/README.md").read_text("utf-8")
    figures = (PROJECT / "docs/figures.md").read_text("utf-8")
    descriptions = {}
    for section in [*manual.split("\n## "), f"`figures`{figures}"]:
        heading = re.match(r"`(\w+)`", section)
        prefix = f"{heading[1]}." if heading else ""
        for keys, text in re.findall(r"^\| (`[^|]*)\|(?:.*\|)? (.*) \|$", section, re.M):
            for key in re.findall(r"`(\w+)`", keys):
                descriptions[prefix + key] = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", text)
    return descriptions | EXTRA_DESCRIPTIONS


class StudyFileGenerator(GenerateJsonSchema):
    """Widen pydantic's types by the coercions that a YAML editor would otherwise flag."""

    def str_schema(self, schema: Any) -> Json:
        return {"type": ["string", "number"]}

    def bool_schema(self, schema: Any) -> Json:
        return {"enum": [True, False, *(word for word in BOOLEANS if word[0] not in "tf")]}

    def literal_schema(self, schema: Any) -> Json:
        choices = schema["expected"]
        return {
            "enum": [*choices, *(int(c) for c in choices if isinstance(c, str) and c.isdigit())]
        }

    def list_schema(self, schema: Any) -> Json:
        array = super().list_schema(schema)
        return {"anyOf": [array, array["items"]]}

    def dict_schema(self, schema: Any) -> Json:
        return super().dict_schema(schema) | {"type": ["object", "null"]}

    def typed_dict_schema(self, schema: Any) -> Json:
        return super().typed_dict_schema(schema) | {"type": ["object", "null"]}


def build_properties(*settings_classes: Any) -> Json:
    """Merge the fields of `settings_classes`. The first class that has a key defines it."""
    properties: Json = {}
    for settings_class in settings_classes:
        for field in fields(settings_class):
            schema = StudyFileGenerator().generate(build_schema(field.type, field.metadata))
            if settings_class in KINDS.values() and is_numeric(settings_class, field.name):
                schema = {"anyOf": [schema, {"type": "array", "items": schema}]}  # a sweep
            # The defaults of a section's entries depend on their other keys.
            has_default = field.default is not MISSING and not is_dataclass(field.default)
            if settings_class is Settings and has_default:
                schema["default"] = to_config(field.default)
            properties.setdefault(field.name, schema)
    return properties


def add_descriptions(schema: Any, descriptions: dict[str, str], prefix: str = "") -> None:
    if not isinstance(schema, dict):
        return
    for key, member in schema.get("properties", {}).items():
        member["description"] = descriptions[prefix + key]
        add_descriptions(member, descriptions, f"{prefix}{key}.")
    for child in [schema.get("additionalProperties"), *schema.get("anyOf", ())]:
        add_descriptions(child, descriptions, prefix)


def format_schema() -> str:
    plugin = {"type": "string", "pattern": ":"}
    experiment_names = [
        {"const": name, "description": kind.description} for name, kind in EXPERIMENT_KINDS.items()
    ]
    systems = build_properties(*KINDS.values(), PluginTransform, System)
    systems["transform"] = {"anyOf": [{"enum": list(KINDS)}, plugin]}
    systems["sweep"] = {"type": "object", "additionalProperties": {"type": "array"}}
    experiments = build_properties(Experiment)
    experiments["experiment"] = {"anyOf": [*experiment_names, plugin]}
    properties = build_properties(Settings)
    for section, entry_properties, name_schema in [
        ("systems", systems, False),
        (
            "backbones",
            build_properties(TrainingConfig, CheckpointConfig, UntrainedConfig),
            {"type": "string"},
        ),
        ("experiments", experiments, {"anyOf": experiment_names}),
    ]:
        entry = {"type": ["object", "null"], "properties": entry_properties}
        entry["additionalProperties"] = False
        forms = [{"type": "object", "additionalProperties": entry}, name_schema]
        references = [{"$ref": f"#/properties/{section}/anyOf/{index}"} for index in (0, 1)]
        # A mapping from names to entries, one name, or a list of both.
        properties[section] = {"anyOf": [*forms, {"type": "array", "items": {"anyOf": references}}]}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "Generated by `make schema`.",
        "title": "Parafovea study file",
        "type": ["object", "null"],
        "properties": properties,
        "additionalProperties": False,
    }
    add_descriptions(schema, read_descriptions())
    return json.dumps(schema, indent=1, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    SCHEMA_PATH.write_text(format_schema(), "utf-8")
