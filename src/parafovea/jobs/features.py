"""The stage that passes images through a frozen feature extractor."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

from parafovea.jobs.base import Artifact, ArtifactsByName, Job, ResourceEstimate
from parafovea.jobs.images import FixationJob, get_relative_area, list_shard_artifacts
from parafovea.jobs.models import list_extractor_artifacts
from parafovea.jobs.sources import (
    count_images,
)
from parafovea.study.artifact_metadata import Lineage
from parafovea.study.model import Study
from parafovea.transforms.geometry import OFF_CENTRE

FEATURE_BYTES = 4 * 2048  # per image, for a wide feature extractor


def list_fixation_artifacts(study: Study, system: str) -> list[Artifact]:
    shard_count = study.settings.shards if study.moves_fixation(system) else 0
    return [
        FixationJob.get_or_create(study, study.rendering_by_system[system], shard).output
        for shard in range(shard_count)
    ]


@dataclass(frozen=True, eq=False)
class FeatureJob(Job, stage="features"):
    """Extract the frozen features of a system's images, once for all runs and epochs."""

    backbone: str
    system: str

    entry_point = "features:extract_features"
    display_name = "files of features"
    uses_device = True

    @classmethod
    def get_canonical_wildcards(cls, study: Study, backbone: str, system: str) -> tuple[str, str]:
        """Return the first backbone with this extractor and the first system with these images."""

        def get_image_key(name: str) -> tuple[str, bool]:
            return study.rendering_by_system[name], study.moves_fixation(name)

        equivalent_systems = (
            name for name in study.settings.systems if get_image_key(name) == get_image_key(system)
        )
        return study.extractor_by_backbone[backbone], next(equivalent_systems)

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        pairs = product(filter(study.trains_head, study.trained_backbones), study.settings.systems)
        return dict.fromkeys(cls.get_canonical_wildcards(study, *pair) for pair in pairs)

    def list_outputs(self) -> list[Artifact]:
        study = self.study
        cache_key = study.build_images_key(self.system) | {
            "body": study.build_extractor_key(self.backbone)
        }
        cache_key["fixations"] = study.moves_fixation(self.system)
        return [
            Artifact(self, study.paths.get_features_file(self.backbone, self.system), cache_key)
        ]

    def list_inputs(self) -> ArtifactsByName:
        return {
            "body": list_extractor_artifacts(self.study, self.backbone),
            "images": list_shard_artifacts(self.study, self.system),
            "fixations": list_fixation_artifacts(self.study, self.system),
        }

    def list_configs(self) -> list[Any]:
        return [self.study.trained_backbones[self.backbone]]

    def get_method_revisions(self) -> Lineage:
        return {"features": self.revision}

    def estimate_cost(self) -> ResourceEstimate:
        study = self.study
        model_size = self.study.trained_backbones[self.backbone].kind.size
        total_image_count = count_images(study)
        if study.moves_fixation(self.system):
            total_image_count += len(OFF_CENTRE) * study.fingerprints.dataset.image_counts["train"]
        return ResourceEstimate(
            total_image_count * FEATURE_BYTES,
            1500,
            total_image_count * get_relative_area(study) * model_size.gmacs,
        )


def list_feature_artifacts(study: Study, backbone: str, *systems: str) -> list[Artifact]:
    """Return the feature files of `systems`; empty unless `backbone` trains only its head."""
    owner_pairs = (
        FeatureJob.get_canonical_wildcards(study, backbone, system)
        for system in systems
        if study.trains_head(backbone)
    )
    return [FeatureJob.get_or_create(study, *pair).output for pair in dict.fromkeys(owner_pairs)]
