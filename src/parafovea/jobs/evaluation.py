"""The stages that run an experiment on networks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

from parafovea import plugins
from parafovea.experiments.registry import GENERALIZATION, Experiment
from parafovea.io.files import hash_json
from parafovea.jobs.base import Artifact, ArtifactsByName, Job, ResourceEstimate
from parafovea.jobs.features import list_feature_artifacts
from parafovea.jobs.images import get_relative_area, list_shard_artifacts
from parafovea.jobs.models import list_extractor_artifacts
from parafovea.jobs.sources import (
    get_image_bytes,
    list_manifest_artifacts,
)
from parafovea.jobs.stimuli import StimulusJob
from parafovea.jobs.training import TrainingJob, list_resample_jobs, list_training_jobs
from parafovea.study.growth import replace_test_sizes
from parafovea.study.model import CacheKey, Study


@dataclass(frozen=True, eq=False)
class EvaluationJob(Job, stage="evaluate"):
    """Run one experiment on all networks of a backbone and system."""

    experiment: str
    backbone: str
    system: str

    entry_point = "evaluate:run_experiment"
    display_name = "files of predictions"
    gmacs_per_second = 45
    is_target = True
    uses_device = True
    tracked_input_names = ("networks",)
    is_resampled: ClassVar[bool] = False

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        pairs = product(study.settings.experiments, study.settings.backbones)
        return [
            (experiment, backbone, system)
            for experiment, backbone in pairs
            for system in study.list_systems(backbone)
        ]

    @property
    def experiment_config(self) -> Experiment:
        return self.study.settings.experiments[self.experiment]

    @property
    def runs(self) -> range:
        return self.study.list_runs(self.backbone, self.system)

    @property
    def training_jobs(self) -> list[TrainingJob]:
        return list_training_jobs(self.study, self.backbone, self.system)

    @property
    def checkpoint_artifacts(self) -> list[Artifact]:
        """By run and then by epoch."""
        return [
            artifact
            for job in self.training_jobs
            for artifact in job.list_checkpoint_artifacts(self.tested_epochs)
        ]

    def get_weights_file(self, run: int, epoch: int) -> Path:
        network = (self.backbone, self.system, run, epoch)
        if self.is_resampled:
            return self.study.paths.get_checkpoint_file(*network, resampled=True)
        return self.study.get_weights_file(*network)

    @property
    def companion_job(self) -> ResampleEvaluationJob | None:
        """The job whose heads this job evaluates too, so that features are computed once."""
        study = self.study
        has_heads = study.trains_head(self.backbone) and study.count_resamples(self.backbone)
        if self.is_resampled or not has_heads:
            return None
        return ResampleEvaluationJob.get_or_create(study, *self.key[1:])

    @property
    def tested_epochs(self) -> list[int]:
        return self.study.list_tested_epochs(self.experiment, self.backbone)

    @property
    def stimulus_systems(self) -> list[str]:
        return self.study.list_stimulus_systems(self.experiment_config, self.system)

    @property
    def stimulus_arguments(self) -> list[tuple[Any, ...]]:
        return self.experiment_config.list_stimulus_arguments(
            self.experiment_config.levels or self.stimulus_systems
        )

    @property
    def generalization_job(self) -> EvaluationJob | None:
        """The job whose predictions on intact images this job can reuse."""
        if (
            self.experiment == GENERALIZATION
            or GENERALIZATION not in self.study.settings.experiments
        ):
            return None
        return self.get_or_create(self.study, GENERALIZATION, self.backbone, self.system)

    @property
    def stimulus_job(self) -> StimulusJob | None:
        if not self.experiment_config.kind.renders_sources:
            return None
        return StimulusJob.get_or_create(
            self.study, self.experiment, self.study.rendering_by_system[self.stimulus_systems[0]]
        )

    @property
    def is_per_image(self) -> bool:
        """Whether an image's predictions stay the same when the test set grows.

        A plug-in may draw random numbers by batch. Conflict stimuli pair images by their rank in
        a class, which growth preserves.
        """
        backbone = self.study.settings.backbones[self.backbone]
        if any(map(plugins.is_plugin, (self.experiment_config.experiment, backbone.model))):
            return False
        return not self.stimulus_job or self.stimulus_job.is_per_image

    def _build_base_cache_key(self) -> CacheKey:
        study = self.study
        return study.geometry_key | {
            "experiment": study.build_record_key(self.experiment_config),
            "stimuli": [study.build_rendering_key(system) for system in self.stimulus_systems],
            "networks": study.build_network_key(self.backbone, self.system),
            "epochs": self.tested_epochs,
        }

    def list_outputs(self) -> list[Artifact]:
        cache_key = self._build_base_cache_key()
        cache_key["resamples" if self.is_resampled else "runs"] = len(self.runs)
        if self.experiment_config.kind.across_systems:
            cache_key["systems"] = self.stimulus_systems  # the file names its levels after them
        cache_key = replace_test_sizes(cache_key, self.study.settings.dataset.test_sizes)
        path = self.study.paths.get_predictions_file(
            self.experiment, self.backbone, self.system, self.is_resampled
        )
        return [Artifact(self, path, cache_key)]

    def compute_reuse_key(self) -> str:
        return derive_reuse_key(self.output.cache_key)

    def list_inputs(self) -> ArtifactsByName:
        study = self.study
        return {
            "manifest": list_manifest_artifacts(study),
            "networks": self.checkpoint_artifacts,
            "resamples": self.companion_job.checkpoint_artifacts if self.companion_job else [],
            "images": list_shard_artifacts(study, self.system, *self.stimulus_systems),
            "body": list_extractor_artifacts(study, self.backbone),
            "features": list_feature_artifacts(
                study, self.backbone, self.system, *self.stimulus_systems
            ),
            "stimuli": self.stimulus_job.outputs if self.stimulus_job else [],
            "intact": self.generalization_job.outputs if self.generalization_job else [],
        }

    def list_configs(self) -> list[Any]:
        return [self.experiment_config, self.study.settings.backbones[self.backbone]]

    def get_comparison_group(self) -> tuple[str, ...]:
        return self.experiment, self.backbone

    def estimate_cost(self) -> ResourceEstimate:
        study = self.study
        model_size = self.study.settings.backbones[self.backbone].kind.size
        stimulus_count = (
            len(self.stimulus_arguments) * study.fingerprints.dataset.image_counts["test"]
        )
        pass_count = stimulus_count * len(self.runs) * len(self.tested_epochs)
        if not study.trains_head(self.backbone):
            gmacs = pass_count * model_size.gmacs
        elif self.experiment_config.kind.across_systems:
            gmacs = 0  # the features of every system are stored
        else:
            gmacs = stimulus_count * model_size.gmacs
        return ResourceEstimate(
            pass_count + 8 * get_image_bytes(study),
            1000 + min(2500, model_size.parameters / 4000),
            gmacs * get_relative_area(study),
        )


class ResampleEvaluationJob(EvaluationJob, stage="evaluate_resamples"):
    """Run one experiment on the resampled networks of a backbone and system."""

    entry_point = "evaluate:evaluate_resamples"
    is_resampled = True

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return [key for key in super().list_wildcards(study) if study.count_resamples(key[1])]

    @property
    def runs(self) -> range:
        return range(self.study.count_resamples(self.backbone))

    @property
    def training_jobs(self) -> list[TrainingJob]:
        return list_resample_jobs(self.study, self.backbone, self.system)

    @property
    def ordinary_job(self) -> EvaluationJob:
        return EvaluationJob.get_or_create(self.study, *self.key[1:])

    def compute_reuse_key(self) -> str:
        """Stored rows are found by their training job, which resampled heads share."""
        return "" if self.study.trains_head(self.backbone) else super().compute_reuse_key()

    def list_inputs(self) -> ArtifactsByName:
        is_companion = self.ordinary_job.companion_job is self
        return super().list_inputs() | {"runs": self.ordinary_job.outputs if is_companion else []}

    def estimate_cost(self) -> ResourceEstimate:
        cost = super().estimate_cost()
        # Beside stored predictions of the runs, the stimuli pass through the extractor again.
        if self.ordinary_job.companion_job and not self.ordinary_job.output.path.exists():
            return replace(cost, gmacs=0)
        return cost


def derive_reuse_key(cache_key: Mapping[str, Any]) -> str:
    """Hash `cache_key` without the run count and system names, which do not affect a row."""
    ignored = ("runs", "resamples", "systems")
    return hash_json({name: value for name, value in cache_key.items() if name not in ignored})[:16]


def list_prediction_artifacts(study: Study, experiment: str, backbone: str) -> list[Artifact]:
    return [
        EvaluationJob.get_or_create(study, experiment, backbone, system).output
        for system in study.list_systems(backbone)
    ]
