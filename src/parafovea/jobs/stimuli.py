"""The stage that renders an experiment's stimuli, where that costs more than classifying them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from parafovea.experiments.registry import Experiment
from parafovea.jobs.base import Artifact, ArtifactsByName, Job, ResourceEstimate
from parafovea.jobs.images import RenderJob, RenderPlan, list_shard_artifacts
from parafovea.jobs.sources import get_image_bytes, list_manifest_artifacts
from parafovea.study.artifact_metadata import Lineage
from parafovea.study.model import Study


@dataclass(frozen=True, eq=False)
class StimulusJob(Job, stage="stimuli"):
    """Render stimuli once for all backbones and systems that are tested on one rendering."""

    experiment: str
    rendering: str

    entry_point = "stimuli:store_stimuli"
    display_name = "files of stimuli"
    gmacs_per_second = RenderJob.gmacs_per_second
    uses_device = True

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return []  # created only as dependencies of evaluation jobs

    @property
    def experiment_config(self) -> Experiment:
        return self.study.settings.experiments[self.experiment]

    @property
    def stimulus_arguments(self) -> list[tuple[Any, ...]]:
        return self.experiment_config.list_stimulus_arguments(self.experiment_config.levels or ())

    @property
    def is_per_image(self) -> bool:
        return self.study.renderings[self.rendering].is_per_image

    @property
    def _rendering_plan(self) -> RenderPlan:
        return RenderPlan(self.study, self.rendering, from_sources=True)

    def list_outputs(self) -> list[Artifact]:
        study = self.study
        cache_key = study.geometry_key | study.build_images_key(self.rendering)
        cache_key["experiment"] = study.build_record_key(self.experiment_config)
        return [
            Artifact(self, study.paths.get_stimuli_file(self.experiment, self.rendering), cache_key)
        ]

    def list_inputs(self) -> ArtifactsByName:
        images = list_shard_artifacts(self.study, self.rendering)
        return self._rendering_plan.list_inputs() | {
            "manifest": list_manifest_artifacts(self.study),
            "images": images,
        }

    def list_configs(self) -> list[Any]:
        return [self.experiment_config, self.study.renderings[self.rendering]]

    def list_user_paths(self) -> list[str]:
        return self._rendering_plan.list_user_paths()

    def get_method_revisions(self) -> Lineage:
        return self._rendering_plan.get_method_revisions()

    def estimate_cost(self) -> ResourceEstimate:
        stimulus_count = (
            len(self.stimulus_arguments) * self.study.fingerprints.dataset.image_counts["test"]
        )
        return ResourceEstimate(
            stimulus_count * get_image_bytes(self.study),
            gmacs=stimulus_count * self._rendering_plan.estimate_gmacs(),
        )
