"""The stages that train networks: the ordinary runs, and the resamples."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar

from parafovea.jobs.base import Artifact, ArtifactsByName, CachePolicy, Job, ResourceEstimate
from parafovea.jobs.features import FEATURE_BYTES, list_feature_artifacts, list_fixation_artifacts
from parafovea.jobs.images import get_relative_area, list_shard_artifacts
from parafovea.jobs.models import list_check_artifacts, list_extractor_artifacts
from parafovea.jobs.sources import (
    count_images,
    list_manifest_artifacts,
)
from parafovea.models.architectures import has_narrow_strided_convolution
from parafovea.study.artifact_metadata import Lineage
from parafovea.study.model import CacheKey, Study
from parafovea.training.outputs import (
    RESUME_FILENAME,
    STAGING_DIRECTORY_NAME,
    get_checkpoint_filename,
)
from parafovea.training.settings import TrainingConfig

GRADIENT_REVISION = 2  # of the models that need `SubsampledConvolutions`


@dataclass(frozen=True, eq=False)
class TrainingJob(Job, stage="train"):
    backbone: str
    system: str
    run: int

    entry_point = "train:run_training"
    display_name = "networks"
    is_target = True
    uses_device = True
    resume_glob = f"{STAGING_DIRECTORY_NAME}/*/{RESUME_FILENAME}"
    cache_policy = CachePolicy.PROTECTED
    is_resampled: ClassVar[bool] = False  # it trains on bootstrap samples, and `run` numbers them

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return product(study.trained_backbones, study.settings.systems, range(study.settings.runs))

    @property
    def training_config(self) -> TrainingConfig:
        return self.study.trained_backbones[self.backbone]

    @property
    def runs(self) -> Sequence[int]:
        """The runs whose networks this job trains."""
        return [self.run]

    def _build_run_key(self, run: int) -> CacheKey:
        return {"resample" if self.is_resampled else "run": run}

    def _list_network_outputs(self, run: int) -> list[Artifact]:
        study_paths = self.study.paths
        network = (self.backbone, self.system, run)
        cache_key = self.study.build_network_key(self.backbone, self.system)
        cache_key |= self._build_run_key(run)
        paths = [
            study_paths.get_checkpoint_file(*network, epoch, self.is_resampled)
            for epoch in self.training_config.saved_epochs
        ]
        return [
            Artifact(self, path, cache_key, path.stem)
            for path in (study_paths.get_history_file(*network, self.is_resampled), *paths)
        ]

    def list_outputs(self) -> list[Artifact]:
        return [artifact for run in self.runs for artifact in self._list_network_outputs(run)]

    @property
    def history_artifacts(self) -> list[Artifact]:
        """The history of each of `runs`."""
        return self.outputs[:: 1 + len(self.training_config.saved_epochs)]

    def list_checkpoint_artifacts(self, epochs: Collection[int]) -> list[Artifact]:
        """Return the checkpoints at `epochs`, by run and then by epoch."""
        names = set(map(get_checkpoint_filename, epochs))
        return [artifact for artifact in self.outputs if artifact.path.name in names]

    @property
    def uses_random_crop(self) -> bool:
        return "crop" in self.study.settings.systems[self.system].augment

    @property
    def trains_on_images(self) -> bool:
        """Whether training batches are images, as opposed to their stored features."""
        return self.training_config.train == "all" or self.uses_random_crop

    def list_inputs(self) -> ArtifactsByName:
        study = self.study
        return {
            "manifest": list_manifest_artifacts(study),
            "checks": list_check_artifacts(study, self.backbone),
            "body": list_extractor_artifacts(study, self.backbone),
            "features": list_feature_artifacts(study, self.backbone, self.system),
            "images": list_shard_artifacts(study, self.system) if self.trains_on_images else [],
            "fixations": list_fixation_artifacts(study, self.system)
            if self.trains_on_images
            else [],
        }

    def list_configs(self) -> list[Any]:
        return [self.training_config]

    def get_method_revisions(self) -> Lineage:
        if self.training_config.train == "all" and has_narrow_strided_convolution(
            self.training_config.model
        ):
            return {f"weight gradient of {self.training_config.model}": GRADIENT_REVISION}
        return {}

    def infer_lineage(self, lineage: Lineage) -> Lineage:
        # oneDNN's bfloat16 kernels gave correct gradients in revision 1 too.
        return (
            dict.fromkeys(self.get_method_revisions(), 1)
            if lineage.get("precision") == "float32"
            else {}
        )

    def get_comparison_group(self) -> tuple[str, ...]:
        return (self.backbone,)

    def estimate_cost(self) -> ResourceEstimate:
        study = self.study
        spec = self.training_config
        model_size = self.training_config.kind.size
        pass_count = 3 * spec.epochs * study.fingerprints.dataset.image_counts["train"]
        if spec.train == "head":
            head_bytes = FEATURE_BYTES * len(study.classes)
            gmacs = (
                pass_count * get_relative_area(study) * model_size.gmacs / 3
                if self.trains_on_images
                else pass_count / 1000
            )
            return ResourceEstimate(
                head_bytes * len(spec.saved_epochs) * len(self.runs),
                1500 + 9 * count_images(study) * FEATURE_BYTES / 1e6,
                gmacs * len(self.runs),
            )
        return ResourceEstimate(
            4 * model_size.parameters * len(spec.saved_epochs),
            get_relative_area(study) * spec.batch_size * model_size.training_mb,
            pass_count * get_relative_area(study) * model_size.gmacs,
        )


class ResampleJob(TrainingJob, stage="resample"):
    """Train a network on one bootstrap sample of the training images."""

    display_name = "resampled networks"
    is_resampled = True

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return [
            (backbone, system, job.run)
            for backbone, system in product(study.trained_backbones, study.settings.systems)
            for job in list_resample_jobs(study, backbone, system)
            if type(job) is cls
        ]


class HeadResampleJob(ResampleJob, stage="resample_heads"):
    """Train the heads of all bootstrap samples on stored features. `run` is 0."""

    display_name = "files of resampled heads"
    cache_policy = CachePolicy.SHARED  # another `resample_count` retrains them, in seconds

    @property
    def runs(self) -> Sequence[int]:
        return range(self.study.count_resamples(self.backbone))

    def _build_run_key(self, run: int) -> CacheKey:
        """The count keeps the files of two jobs, which have two result IDs, from being mixed."""
        return super()._build_run_key(run) | {"resamples": len(self.runs)}


def list_resample_jobs(study: Study, backbone: str, system: str) -> list[TrainingJob]:
    count = study.count_resamples(backbone)
    if count and not TrainingJob.get_or_create(study, backbone, system, 0).trains_on_images:
        return [HeadResampleJob.get_or_create(study, backbone, system, 0)]
    return [ResampleJob.get_or_create(study, backbone, system, run) for run in range(count)]


def list_training_jobs(study: Study, backbone: str, system: str) -> list[TrainingJob]:
    runs = range(study.settings.runs if backbone in study.trained_backbones else 0)
    return [TrainingJob.get_or_create(study, backbone, system, run) for run in runs]


def list_history_artifacts(study: Study, backbone: str) -> list[Artifact]:
    return [
        job.output
        for system in study.settings.systems
        for job in list_training_jobs(study, backbone, system)
    ]
