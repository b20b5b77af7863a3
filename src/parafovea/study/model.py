"""A study: its settings, its input fingerprints, and the names and cache keys derived from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from parafovea.experiments.registry import Experiment
from parafovea.io.files import to_canonical_json
from parafovea.io.stored_keys import stored_as
from parafovea.models.settings import CheckpointConfig, UntrainedConfig
from parafovea.schema import build_cache_key
from parafovea.study.fingerprints import InputFingerprints
from parafovea.study.growth import replace_test_sizes
from parafovea.study.paths import StudyPaths
from parafovea.study.settings import Settings
from parafovea.training.settings import TrainingConfig
from parafovea.transforms.kinds import REFERENCE, Transform

HIDDEN_REFERENCE = "_reference"  # no system can have this name
type CacheKey = dict[str, Any]


@dataclass(frozen=True)
class InvocationState:
    """What the planner derived from the stored artifacts. All jobs of the invocation share it."""

    invocation_id: str = field(default="", metadata=stored_as("stamp"))
    # `dataset.per_class` as the manifest's cache key has it, if the settings are equivalent.
    split_sizes: Mapping[str, int] | None = field(default=None, metadata=stored_as("sizes"))
    # The selection revision of the manifest's backup, if the selection job keeps its initial rows.
    base_manifest_revision: int | None = None
    forced_jobs: list[str] = field(default_factory=list)  # these reuse no stored result
    precision: str | None = None  # of the retained artifacts
    # Groups of renderings that one job builds from one encoding.
    encoding_groups: list[list[str]] = field(
        default_factory=list, metadata=stored_as("encoded_together")
    )
    # By job, the path of an artifact that the job extends.
    base_artifact_paths: Mapping[str, str] = field(
        default_factory=dict, metadata=stored_as("earlier")
    )
    lineage: Mapping[str, int | str] = field(default_factory=dict)  # of the retained artifacts
    defaults: Mapping[str, Any] = field(default_factory=dict)  # see recorded_defaults.py
    study_files: list[str] = field(default_factory=list)  # of this and all previous invocations
    file_settings: Mapping[str, Any] | None = None  # the settings without --config, if valid
    # The last rows in hypotheses.csv of the tests that were removed or changed after their results.
    withdrawn_hypotheses: list[dict[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Study:
    settings: Settings
    fingerprints: InputFingerprints
    paths: StudyPaths
    invocation: InvocationState = InvocationState()

    @cached_property
    def job_cache(self) -> dict[tuple[str, ...], Any]:
        """Jobs by key, so that each is instantiated once."""
        return {}

    @property
    def classes(self) -> list[str]:
        return self.fingerprints.dataset.classes

    @property
    def has_hypotheses(self) -> bool:
        return bool(self.settings.hypotheses or self.invocation.withdrawn_hypotheses)

    # Images. Systems with equal transforms share a rendering, named after the first of them.

    @cached_property
    def rendering_by_system(self) -> dict[str, str]:
        name_by_key: dict[str, str] = {}
        return {
            system: name_by_key.setdefault(
                to_canonical_json(self.build_transform_key(system)), system
            )
            for system in self.settings.systems
        }

    @cached_property
    def renderings(self) -> dict[str, Transform]:
        """The reference rendering comes first, even if no system uses it."""
        transforms = {name: self.get_transform(name) for name in self.rendering_by_system.values()}
        reference_names = [name for name, transform in transforms.items() if transform == REFERENCE]
        return {(reference_names or [HIDDEN_REFERENCE])[0]: REFERENCE, **transforms}

    @property
    def reference_rendering(self) -> str:
        return next(iter(self.renderings))

    @property
    def matched_renderings(self) -> list[str]:
        return [name for name, transform in self.renderings.items() if transform.match_target]

    @property
    def scored_renderings(self) -> list[str]:
        return list(self.renderings)[1:] if self.settings.quality_images != 0 else []

    def get_transform(self, system: str) -> Transform:
        """`system` may also be the name of a rendering."""
        return REFERENCE if system == HIDDEN_REFERENCE else self.settings.systems[system].transform

    def list_shard_files(self, system: str) -> list[Path]:
        name = self.rendering_by_system.get(system, system)
        return [self.paths.get_shard_file(name, index) for index in range(self.settings.shards)]

    def list_fixation_shard_files(self, system: str) -> list[Path]:
        name = self.rendering_by_system[system]
        return [
            self.paths.get_fixation_shard_file(name, index) for index in range(self.settings.shards)
        ]

    def moves_fixation(self, system: str) -> bool:
        spec = self.settings.systems[system]
        return "fixations" in spec.augment and spec.transform.follows_fixation

    # Networks

    @cached_property
    def trained_backbones(self) -> dict[str, TrainingConfig]:
        """The backbones whose networks this study trains."""
        backbones = self.settings.backbones.items()
        return {name: spec for name, spec in backbones if isinstance(spec, TrainingConfig)}

    @cached_property
    def untrained_backbones(self) -> dict[str, UntrainedConfig]:
        backbones = self.settings.backbones.items()
        return {name: spec for name, spec in backbones if isinstance(spec, UntrainedConfig)}

    @cached_property
    def extractor_configs(self) -> dict[str, TrainingConfig | UntrainedConfig]:
        """The backbones whose networks all start from one stored file of weights."""
        backbones = self.trained_backbones.items()
        shared = {name: spec for name, spec in backbones if spec.has_shared_extractor}
        return {**shared, **self.untrained_backbones}

    @cached_property
    def extractor_by_backbone(self) -> dict[str, str]:
        """A feature extractor is named after the first backbone that uses it."""
        name_by_key: dict[str, str] = {}
        return {
            name: name_by_key.setdefault(to_canonical_json(self.build_extractor_key(name)), name)
            for name in self.extractor_configs
        }

    def trains_head(self, backbone: str) -> bool:
        return (
            backbone in self.trained_backbones and self.trained_backbones[backbone].train == "head"
        )

    def list_systems(self, backbone: str) -> list[str]:
        return [system for system in self.settings.systems if self.list_runs(backbone, system)]

    def list_runs(self, backbone: str, system: str) -> range:
        if isinstance(spec := self.settings.backbones[backbone], CheckpointConfig):
            return range(len(spec.weights.get(system, ())))
        return range(1 if backbone in self.untrained_backbones else self.settings.runs)

    def count_resamples(self, backbone: str) -> int:
        """One run gives no interval, so it has no resamples."""
        spec = self.trained_backbones.get(backbone)
        return spec.resample_count if spec and self.settings.runs > 1 else 0

    def get_headline_epoch(self, backbone: str) -> int | str:
        """Return the reported epoch, or "best" if each network selects its own."""
        return (
            self.trained_backbones[backbone].headline if backbone in self.trained_backbones else 0
        )

    def list_headline_candidates(self, backbone: str) -> list[int]:
        if isinstance(headline := self.get_headline_epoch(backbone), int):
            return [headline]
        return [epoch for epoch in self.trained_backbones[backbone].checkpoints if epoch]

    def list_tested_epochs(self, experiment: str, backbone: str) -> list[int]:
        checkpoints = self.settings.experiments[experiment].checkpoints
        if checkpoints == "headline" or backbone not in self.trained_backbones:
            return self.list_headline_candidates(backbone)
        if checkpoints == "all":
            return list(self.trained_backbones[backbone].checkpoints)
        return sorted({*checkpoints, *self.list_headline_candidates(backbone)})

    def get_weights_file(self, backbone: str, system: str, run: int, epoch: int) -> Path:
        if isinstance(spec := self.settings.backbones[backbone], CheckpointConfig):
            return Path(spec.weights[system][run])
        if backbone in self.untrained_backbones:
            return self.paths.get_extractor_file(self.extractor_by_backbone[backbone])
        return self.paths.get_checkpoint_file(backbone, system, run, epoch)

    def list_stimulus_systems(self, experiment: Experiment, system: str) -> list[str]:
        """Return the systems whose images `experiment` turns into stimuli for `system`."""
        if experiment.kind.across_systems:
            return list(self.settings.systems)
        return [experiment.stimuli_from or system]

    # Cache keys: all settings that a result depends on, with fingerprints for files and no names.

    def build_record_key(self, record: Any) -> CacheKey:
        return build_cache_key(record, self.fingerprints.by_path)

    @cached_property
    def geometry_key(self) -> CacheKey:
        entries = self.build_record_key(self.settings).items()
        return {name: value for name, value in entries if name == "field_of_view"}

    @cached_property
    def initial_dataset_key(self) -> CacheKey:
        settings = self.settings
        sizes = self.invocation.split_sizes
        dataset = self.build_record_key(settings.dataset) | {
            "classes": self.classes,
            "per_class": settings.dataset.initial.fixed_sizes if sizes is None else dict(sizes),
            "images": self.fingerprints.dataset.fingerprint,
        }
        return {"dataset": dataset, "seed": settings.seed, "image_size": settings.image_size}

    @cached_property
    def dataset_key(self) -> CacheKey:
        return replace_test_sizes(self.initial_dataset_key, self.settings.dataset.test_sizes)

    def build_transform_key(self, system: str) -> CacheKey:
        transform = self.get_transform(system)
        cache_key = self.build_record_key(transform)
        if transform.match_target:
            cache_key["match"] = self.build_transform_key(transform.match_target)
        return cache_key

    def build_rendering_key(self, system: str) -> CacheKey:
        """Return the settings that turn the selected images into those of `system`."""
        transform = self.get_transform(system)
        cache_key: CacheKey = {"system": self.build_transform_key(system)}
        if transform.needs_codec or transform.input_type == "reference" or transform.match_target:
            cache_key["codec"] = self.fingerprints.by_path[self.settings.codec]
        uses_field_of_view = transform.follows_fixation or transform.match_target
        return cache_key | (self.geometry_key if uses_field_of_view else {})

    def build_images_key(self, system: str) -> CacheKey:
        return self.dataset_key | self.build_rendering_key(system)

    def build_training_images_key(self, system: str) -> CacheKey:
        """Return the key of the training and validation images, which growth does not change."""
        return self.initial_dataset_key | self.build_rendering_key(system)

    def build_model_key(self, backbone: str) -> CacheKey:
        cache_key = self.build_record_key(self.settings.backbones[backbone])
        names = ("model", "params", "watch", "size_multiple")
        model = {name: cache_key[name] for name in names if name in cache_key}
        return model | {"image_size": self.settings.image_size}

    def build_extractor_key(self, backbone: str) -> CacheKey:
        if backbone in self.untrained_backbones:
            return self.build_model_key(backbone) | {"head": "published"}
        random_init = {"seed": self.settings.seed, "classes": len(self.classes)}
        return self.build_model_key(backbone) | (
            {} if self.trained_backbones[backbone].pretrained else random_init
        )

    def build_network_key(self, backbone: str, system: str) -> CacheKey:
        """Return the key that all runs share. It omits `checkpoints`, which affects no weights."""
        cache_key = self.build_training_images_key(system)
        cache_key["backbone"] = self.build_record_key(self.settings.backbones[backbone])
        if "weights" in cache_key["backbone"]:
            cache_key["backbone"]["weights"] = cache_key["backbone"]["weights"][system]
        if augment := self.settings.systems[system].augment:
            cache_key["system"]["augment"] = list(augment)
        return cache_key
