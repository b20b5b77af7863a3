"""The stages that prepare a model: its check, pretrained weights and feature extractor."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parafovea import plugins
from parafovea.io.files import hash_json
from parafovea.jobs.base import Artifact, ArtifactsByName, Job, ResourceEstimate
from parafovea.jobs.sources import DownloadJob
from parafovea.models.settings import BackboneConfig, CheckpointConfig, UntrainedConfig
from parafovea.study.artifact_metadata import Lineage
from parafovea.study.model import Study
from parafovea.training.outputs import FeatureExtractorWeights
from parafovea.training.settings import TrainingConfig


@dataclass(frozen=True, eq=False)
class ModelCheckJob(Job, stage="check"):
    """Run a model on blank images, so that an invalid one fails before any rendering."""

    backbone: str

    entry_point = "models:check_model"
    display_name = "trials of models"

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        backbones = study.settings.backbones.items()
        return [(name,) for name, spec in backbones if not spec.kind.takes_any_size or spec.params]

    @property
    def backbone_config(self) -> BackboneConfig:
        return self.study.settings.backbones[self.backbone]

    def list_outputs(self) -> list[Artifact]:
        study = self.study
        name = self.backbone
        config = self.backbone_config
        classes = config.classes if isinstance(config, CheckpointConfig) else study.classes
        cache_key = study.build_model_key(name) | {
            "outputs": len(classes),
            "head": study.trains_head(name),
        }
        if isinstance(config, UntrainedConfig):
            cache_key["class_map"] = {
                label: list(config.class_map.get(label, ())) for label in classes
            }
        return [Artifact(self, study.paths.get_model_check_file(name), cache_key)]

    def list_configs(self) -> list[Any]:
        return [self.backbone_config]


def list_check_artifacts(study: Study, *backbones: str) -> list[Artifact]:
    """Return the model checks of `backbones`, or of all backbones if none is passed."""
    names = [
        name
        for (name,) in ModelCheckJob.list_wildcards(study)
        if name in backbones or not backbones
    ]
    return [ModelCheckJob.get_or_create(study, name).output for name in names]


def _map_models_to_first_backbone(study: Study) -> dict[str, str]:
    """Map each model to the first backbone that uses its pretrained weights."""
    backbones = reversed(study.extractor_configs.items())
    return {spec.model: name for name, spec in backbones if spec.pretrained}


@dataclass(frozen=True, eq=False)
class WeightsDownloadJob(DownloadJob, stage="download_weights"):
    backbone: str

    entry_point = "models:download_weights"

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return [(name,) for name in _map_models_to_first_backbone(study).values()]

    @property
    def backbone_config(self) -> TrainingConfig | UntrainedConfig:
        return self.study.extractor_configs[self.backbone]

    def list_output_paths(self) -> list[Path]:
        assert self.backbone_config.kind.get_weights_path
        return [self.backbone_config.kind.get_weights_path(self.backbone_config.model)]

    def list_inputs(self) -> ArtifactsByName:
        return {
            "checks": list_check_artifacts(self.study, self.backbone)
        }  # it reports a misspelt model name

    def estimate_cost(self) -> ResourceEstimate:
        return ResourceEstimate(4 * self.backbone_config.kind.size.parameters)


@dataclass(frozen=True, eq=False)
class FeatureExtractorJob(Job, stage="body"):
    """Copy the weights into the study, so that its networks do not depend on the cache."""

    backbone: str

    entry_point = "models:store_feature_extractor"
    display_name = "files of feature extractors"

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return [(name,) for name in dict.fromkeys(study.extractor_by_backbone.values())]

    @property
    def backbone_config(self) -> TrainingConfig | UntrainedConfig:
        return self.study.extractor_configs[self.backbone]

    def list_outputs(self) -> list[Artifact]:
        path = self.study.paths.get_extractor_file(self.backbone)
        cache_key = self.study.build_extractor_key(self.backbone)
        return [
            Artifact(self, output_path, cache_key, output_path.suffix)
            for output_path in (path, path.with_suffix(".json"))
        ]

    def list_inputs(self) -> ArtifactsByName:
        study = self.study
        first_backbone = (
            _map_models_to_first_backbone(study)[self.backbone_config.model]
            if self.backbone_config.pretrained
            else None
        )
        weights = (
            WeightsDownloadJob.get_or_create(study, first_backbone).outputs
            if first_backbone
            else []
        )
        return {"checks": list_check_artifacts(study, self.backbone), "weights": weights}

    def list_configs(self) -> list[Any]:
        return [self.backbone_config]

    def compute_output_lineage(self) -> Lineage:
        model = plugins.get_short_name(self.backbone_config.model)
        name = f"{model} ({hash_json(self.output.cache_key)[:6]})"
        return {f"weights of {name}": FeatureExtractorWeights.read(self.output.path).sha256}

    def estimate_cost(self) -> ResourceEstimate:
        return ResourceEstimate(4 * self.backbone_config.kind.size.parameters)


def list_extractor_artifacts(study: Study, backbone: str) -> list[Artifact]:
    owner = study.extractor_by_backbone.get(backbone)
    return FeatureExtractorJob.get_or_create(study, owner).outputs if owner else []


def read_extractor_weights(study: Study, backbone: str) -> FeatureExtractorWeights | None:
    return (
        FeatureExtractorWeights.read(artifacts[0].path)
        if (artifacts := list_extractor_artifacts(study, backbone))
        else None
    )


def list_model_descriptions(study: Study, backbone: str) -> list[Artifact]:
    """Return the artifacts that the report's Methods section reads about `backbone`."""
    artifacts = list_extractor_artifacts(study, backbone)[1:]
    if study.settings.backbones[backbone].kind.may_resize:
        artifacts += list_check_artifacts(study, backbone)
    return artifacts
