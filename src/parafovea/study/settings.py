"""A study's settings, and how a preset and its overrides resolve into them."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from parafovea.analysis.hypothesis import Hypothesis
from parafovea.data.settings import Dataset
from parafovea.errors import format_choice_error
from parafovea.experiments.registry import Experiment, read_experiment
from parafovea.field_schemas import to_absolute_path
from parafovea.models.settings import CheckpointConfig, UntrainedConfig
from parafovea.project import PROJECT, read_yaml
from parafovea.schema import (
    ErrorCollector,
    SettingsError,
    parse_field,
    parse_settings,
    setting,
    to_config,
)
from parafovea.study.config_files import check_size, merge_configs
from parafovea.study.figure_settings import FigureSettings
from parafovea.study.hypothesis_checks import MAX_HYPOTHESES, check_hypotheses
from parafovea.study.recorded_defaults import (
    TEST_ONLY,
    WITHOUT_RESAMPLES,
    RecordedDefaults,
    read_stored_backbone,
)
from parafovea.study.sweeps import SweepMember, expand_sweeps
from parafovea.training.settings import AnyBackboneConfig, TrainingConfig
from parafovea.transforms.geometry import FIELD_OF_VIEW
from parafovea.transforms.kinds import Transform, read_transform

# The maximum entry count of each section. A section replaces the preset's, and is not merged.
SECTION_LIMITS = {"systems": 32, "backbones": 32, "experiments": 200}
FIGURE_SUFFIXES = ("_runs", "_checkpoints", "_stimuli")
OTHER_FIGURES = ("learning", "confusion", "confusion_grid", "filters", "sweeps")
_DIRECTORY_NAME = re.compile(r"[^\W_]([\w .+()-]{0,78}[\w+()-])?")


@dataclass(frozen=True, kw_only=True)
class System:
    transform: Transform
    augment: tuple[Literal["crop", "fixations"], ...] = ()
    swept: SweepMember | None = None

    def to_config(self) -> dict[str, Any]:
        swept = {"swept": to_config(self.swept)} if self.swept else {}
        return {**to_config(self.transform), "augment": list(self.augment), **swept}


@dataclass(frozen=True, kw_only=True)
class DecoderTraining:
    photos: str | None = setting(None, path_type="images")
    codec: Literal["builtin", "distilled"] = "builtin"
    steps: int = setting(20_000, ge=1, in_cache_key="always")
    batch_size: int = setting(15, ge=1, in_cache_key="always")


@dataclass(frozen=True, kw_only=True)
class Settings:
    preset: Literal["demo", "laptop", "paper2021", "paper2020"] = "demo"
    name: str
    paper: Literal[2020, 2021] = 2021
    seed: int = setting(0, ge=0)
    dataset: Dataset = Dataset()
    image_size: int = setting(128, ge=64, le=1024)
    field_of_view: float = setting(FIELD_OF_VIEW, ge=1, le=180)
    codec: str = "builtin"
    systems: Mapping[str, System] = setting({})
    backbones: Mapping[str, AnyBackboneConfig] = setting({})
    runs: int = setting(10, ge=1, le=1000)
    experiments: Mapping[str, Experiment] = setting({})
    hypotheses: Mapping[str, Hypothesis] = setting({}, max_length=MAX_HYPOTHESES)
    figures: FigureSettings = FigureSettings()
    test_checkpoints: Literal["all", "headline"] = "headline"
    stimuli_from: str | None = None
    quality_images: int | None = setting(None, ge=0)
    shards: int = setting(4, ge=1, le=256)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool = False
    jobs_per_gpu: int = setting(2, ge=1)
    decoder: DecoderTraining = DecoderTraining()
    replace: bool = False

    def to_stored_config(self) -> dict[str, Any]:
        """Return plain data to store. `replace` is omitted: it applies to one invocation only."""
        return {key: value for key, value in to_config(self).items() if key != "replace"}


def resolve_settings(
    overrides: Mapping[str, Any], recorded: RecordedDefaults | None = None
) -> Settings:
    """Merge `overrides` into their preset, and validate the result.

    `recorded` holds the defaults that a stored study started with. Raises `SettingsError`.
    """
    recorded = recorded or {}
    check_size(overrides)
    preset = parse_field(Settings, "preset", overrides.get("preset", Settings.preset))
    config: dict[str, Any] = {"name": preset, "codec": recorded.get("codec", Settings.codec)}
    for layer in (*map(_read_packaged_config, ("defaults", f"presets/{preset}")), overrides):
        config = merge_configs(config, layer, tuple(SECTION_LIMITS))
    errors = ErrorCollector()
    entries = {
        key: errors.collect_errors(key, _parse_section, config.pop(key), key)
        for key in SECTION_LIMITS
    }
    settings: Settings = errors.collect_errors("", parse_settings, Settings, config)
    errors.raise_errors()
    errors.collect_errors("name", _check_names, [settings.name])
    entries["systems"] = errors.collect_errors("systems", _expand_systems, entries["systems"]) or {}

    def read_section(key: str, read_entry: Callable[[str, Any], Any]) -> dict[str, Any]:
        return {
            name: errors.collect_errors(f"{key}.{name}", read_entry, name, entry)
            for name, entry in entries[key].items()
        }

    def read_backbone_entry(name: str, entry: Mapping[str, Any]) -> Any:
        # Generated scenes only show that a study runs, so they get no costly resamples by default.
        is_demo = settings.dataset.is_generated and entry.get("train") != "head"
        defaults = {**recorded, **WITHOUT_RESAMPLES} if is_demo else recorded
        return read_stored_backbone(defaults, settings.paper, name, entry)

    is_named_codec = settings.codec in ("builtin", "deza")
    deerrors = (
        settings.paper,
        settings.field_of_view,
        settings.test_checkpoints,
        settings.stimuli_from,
    )
    settings = replace(
        settings,
        codec=settings.codec if is_named_codec else to_absolute_path(settings.codec),
        dataset=errors.collect_errors("dataset", settings.dataset.resolve_defaults),
        systems=read_section("systems", partial(_read_system, entries["systems"], settings.seed)),
        backbones=read_section("backbones", read_backbone_entry),
        experiments=read_section(
            "experiments", lambda name, entry: read_experiment(name, entry, *deerrors)
        ),
    )
    errors.raise_errors()
    if "test_only" not in (config["dataset"] or {}) and recorded.get(TEST_ONLY, True):
        settings = replace(settings, dataset=_infer_test_only(settings))
    _check_references(settings)
    return settings


def _infer_test_only(settings: Settings) -> Dataset:
    dataset = settings.dataset
    is_untrained = all(isinstance(spec, UntrainedConfig) for spec in settings.backbones.values())
    may_omit_training = dataset.source == "folder" and not dataset.per_class.train
    return replace(dataset, test_only=is_untrained and may_omit_training)


def _read_packaged_config(name: str) -> dict[str, Any]:
    return dict(read_yaml(PROJECT / f"config/{name}.yaml"))


def _parse_section(raw_section: Any, section: str) -> dict[str, Mapping[str, Any]]:
    """Accept a name, a list of names and one-entry mappings, or a mapping."""
    pairs: list[tuple[Any, Any]] = []
    for entry in raw_section if isinstance(raw_section, list) else [raw_section]:
        if not isinstance(entry, str | Mapping):
            raise SettingsError(("", f"{entry!r} is not a name, or a name with its settings"))
        pairs += [(entry, None)] if isinstance(entry, str) else entry.items()
    if len(pairs) > SECTION_LIMITS[section] or not (pairs or section == "experiments"):
        raise SettingsError(
            ("", f"must have 1 to {SECTION_LIMITS[section]} entries, not {len(pairs)}")
        )
    _check_names([str(name) for name, _ in pairs])
    for name, entry in pairs:
        if not isinstance(entry or {}, Mapping):
            raise SettingsError((str(name), f"{entry!r} is not a mapping of keys to values"))
    return {str(name): entry or {} for name, entry in pairs}


def _expand_systems(entries: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    return _parse_section([{name: entry} for name, entry in expand_sweeps(entries)], "systems")


def _check_names(names: list[str]) -> None:
    errors = ErrorCollector()
    folded_names = {name: unicodedata.normalize("NFD", name).casefold() for name in names}
    for name in folded_names:
        if not _DIRECTORY_NAME.fullmatch("".join(map(_mask_combining_mark, name))):
            errors.add_error(
                "",
                f"{name!r} cannot be a folder name. Start with a letter or digit, "
                "and use at most 80 letters, digits, spaces and . _ + - ( )",
            )
        elif names.count(name) > 1:
            errors.add_error("", f"{name!r} is listed twice")
        elif list(folded_names.values()).count(folded_names[name]) > 1:
            errors.add_error("", f"{name!r} differs from another name only in case or Unicode form")
    errors.raise_errors()


def _mask_combining_mark(character: str) -> str:
    """Combining marks and the zero-width joiners are parts of words, but not of the regex \\w."""
    is_mark = unicodedata.category(character).startswith("M") or character in "\u200c\u200d"
    return "_" if is_mark else character


def _read_system(
    entries: Mapping[str, Any], seed: int, name: str, config: Mapping[str, Any]
) -> System:
    def read_entry_transform(entry: Mapping[str, Any]) -> Transform:
        return read_transform({key: entry[key] for key in entry if key not in ("augment", "swept")})

    transform = read_entry_transform(config)
    target = None
    augment = tuple(sorted(parse_field(System, "augment", config.get("augment", ()))))
    if transform.match_target:
        unmatched = [other for other, entry in entries.items() if not entry.get("match")]
        if transform.match_target not in unmatched:
            raise SettingsError(("match", format_choice_error(transform.match_target, unmatched)))
        # The target's errors are reported under its own name.
        target = ErrorCollector().collect_errors(
            "", read_entry_transform, entries[transform.match_target]
        )
    if transform.input_type == "files" and "fixations" in augment:
        raise SettingsError(("augment", "pre-rendered images cannot be fixated elsewhere"))
    swept = parse_field(System, "swept", config.get("swept"))
    return System(transform=transform.resolve_defaults(seed, target), augment=augment, swept=swept)


def _check_references(settings: Settings) -> None:
    """Check the names by which one section refers to another."""
    errors = ErrorCollector()
    systems = settings.systems
    errors.collect_errors("hypotheses", check_hypotheses, settings.hypotheses, settings)
    errors.collect_errors("figures", settings.figures.check_references, systems)
    for name, backbone in settings.backbones.items():
        if settings.dataset.test_only and isinstance(backbone, TrainingConfig):
            errors.add_error("dataset.test_only", f"leaves no images to train {name} on")
        for system in backbone.weights if isinstance(backbone, CheckpointConfig) else ():
            if system not in systems:
                errors.add_error(f"backbones.{name}.weights", format_choice_error(system, systems))
    for name, experiment in settings.experiments.items():
        key_path = f"experiments.{name}"
        source = experiment.stimuli_from
        if name in OTHER_FIGURES or name.endswith(FIGURE_SUFFIXES):
            errors.add_error(key_path, "that is the name of a figure; choose another")
        tested_epochs = set(
            experiment.checkpoints if isinstance(experiment.checkpoints, tuple) else ()
        )
        for backbone_name, backbone in settings.backbones.items():
            if isinstance(backbone, TrainingConfig) and (
                missing := sorted(tested_epochs - set(backbone.checkpoints))
            ):
                errors.add_error(
                    f"{key_path}.checkpoints", f"{backbone_name} keeps no checkpoint at {missing}"
                )
        if source and source not in systems:
            errors.add_error(f"{key_path}.stimuli_from", format_choice_error(source, systems))
        elif experiment.kind.renders_sources:
            for shown_system in [source] if source else systems:
                if systems[shown_system].transform.input_type == "files":
                    errors.add_error(
                        key_path,
                        f"{shown_system} is pre-rendered, so its sources cannot be occluded",
                    )
    errors.raise_errors()
