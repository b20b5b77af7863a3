"""The stages that render images, fit controls to them and score them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

from parafovea.jobs.base import Artifact, ArtifactsByName, Job, ResourceEstimate
from parafovea.jobs.models import list_check_artifacts
from parafovea.jobs.sources import (
    READING_GMACS,
    CounterpartJob,
    Vgg16DownloadJob,
    count_images,
    get_image_bytes,
    list_codec_artifacts,
    list_dataset_paths,
    list_manifest_artifacts,
    list_unpacked_artifacts,
)
from parafovea.quality.registry import LEARNED_METRICS
from parafovea.study.artifact_metadata import Lineage
from parafovea.study.model import Study
from parafovea.transforms.codec.files import get_codec_revision, get_safetensors_path
from parafovea.transforms.geometry import OFF_CENTRE
from parafovea.transforms.kinds import KINDS, Adjustable

RENDERING_REVISION = 1  # of the steps that all transforms share: cropping, resizing and rounding
SCORING_GMACS = 200
MATCHING_GMACS = 20


def get_relative_area(study: Study) -> float:
    """Return the image area relative to 256 x 256 px."""
    return (study.settings.image_size / 256) ** 2


@dataclass(frozen=True)
class RenderPlan:
    """The inputs and cost of one rendering, from the stored Reference or from source images."""

    study: Study
    name: str
    from_sources: bool = False

    @property
    def reads_source_files(self) -> bool:
        return self.from_sources or self.study.renderings[self.name].input_type != "reference"

    @property
    def uses_codec(self) -> bool:
        transform = self.study.renderings[self.name]
        return transform.needs_codec or (self.from_sources and transform.input_type == "reference")

    def list_inputs(self) -> ArtifactsByName:
        study = self.study
        transform = self.study.renderings[self.name]
        return {
            "sources": list_unpacked_artifacts(study) if self.reads_dataset else [],
            "codec": list_codec_artifacts(study) if self.uses_codec else [],
            "fit": MatchJob.get_or_create(study, self.name).outputs
            if transform.match_target
            else [],
        }

    @property
    def reads_dataset(self) -> bool:
        return self.reads_source_files and not self.study.renderings[self.name].image_directory

    def list_user_paths(self) -> list[str]:
        user_paths = list_dataset_paths(self.study) if self.reads_dataset else []
        if self.uses_codec:
            user_paths.append(self.study.settings.codec)
        return user_paths

    def get_method_revisions(self) -> Lineage:
        study = self.study
        transform = self.study.renderings[self.name]
        revisions: Lineage = {"rendering": RENDERING_REVISION}
        if transform.transform in KINDS:
            revisions[f"transform {transform.transform}"] = transform.revision
        if self.uses_codec:
            revisions |= get_codec_revision(study.settings.codec)
        if self.reads_source_files and (
            transform.image_directory or not study.settings.dataset.is_generated
        ):
            revisions["image reading"] = study.fingerprints.dataset.reading_revision
        return revisions

    def estimate_gmacs(self) -> float:
        """Return the GMACs per image. A plug-in's cost is unknown, so assume the codec's."""
        if not self.uses_codec and self.study.renderings[self.name].transform in KINDS:
            reading_gmacs = READING_GMACS / 4 if self.reads_source_files else 0
            return 2 * get_relative_area(self.study) + reading_gmacs
        return get_relative_area(self.study) * (
            80 if get_safetensors_path(self.study.settings.codec) else 250
        )


def get_render_groups(study: Study) -> dict[str, list[str]]:
    """Return the groups of renderings that one job writes, keyed by their first member."""
    group_by_rendering = {
        name: group for group in study.invocation.encoding_groups for name in group
    }
    groups = (group_by_rendering.get(name, [name]) for name in study.renderings)
    return {group[0]: group for group in groups}


@dataclass(frozen=True, eq=False)
class _ShardJob(Job):
    rendering: str
    shard: int

    display_name = "shards of images"
    writes_images = True
    gmacs_per_second = 145
    uses_device = True

    @property
    def rendering_names(self) -> list[str]:
        return [self.rendering]

    @property
    def part_name(self) -> str:
        return f"shard {self.shard} of {self.study.settings.shards}"

    def list_inputs(self) -> ArtifactsByName:
        study = self.study
        plan = RenderPlan(self.study, self.rendering)
        # Depend on all counterpart tables and model checks, so that a missing pre-rendered image
        # or an invalid model fails the study before any rendering.
        counterpart_tables = [
            CounterpartJob.get_or_create(study, *name).output
            for name in CounterpartJob.list_wildcards(study)
        ]
        reference = (
            []
            if plan.reads_source_files
            else list_shard_artifacts(study, study.reference_rendering)
        )
        return plan.list_inputs() | {
            "manifest": list_manifest_artifacts(study),
            "counterparts": counterpart_tables,
            "checks": list_check_artifacts(study),
            "reference": reference,
        }

    def list_configs(self) -> list[Any]:
        return [self.study.renderings[name] for name in self.rendering_names]

    def list_user_paths(self) -> list[str]:
        return RenderPlan(self.study, self.rendering).list_user_paths()

    def get_method_revisions(self) -> Lineage:
        revisions: Lineage = {}
        for name in self.rendering_names:
            revisions |= RenderPlan(self.study, name).get_method_revisions()
        return revisions

    def _estimate_render_cost(self, total_image_count: float) -> ResourceEstimate:
        study = self.study
        shard_image_count = total_image_count / self.study.settings.shards
        work = shard_image_count * RenderPlan(study, self.rendering).estimate_gmacs()
        if (
            rendering_count := len(self.rendering_names)
        ) > 1:  # one encoding, which takes as long as three decodings
            work *= 0.4 * (rendering_count + 3) / rendering_count
        return ResourceEstimate(shard_image_count * get_image_bytes(study), gmacs=work)


class RenderJob(_ShardJob, stage="render"):
    entry_point = "render:render_shard"

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return product(get_render_groups(study), range(study.settings.shards))

    @property
    def rendering_names(self) -> list[str]:
        return get_render_groups(self.study)[self.rendering]

    def list_outputs(self) -> list[Artifact]:
        study = self.study
        return [
            Artifact(
                self,
                study.paths.get_shard_file(name, self.shard),
                study.build_images_key(name),
                self.part_name,
            )
            for name in self.rendering_names
        ]

    def estimate_cost(self) -> ResourceEstimate:
        return self._estimate_render_cost(len(self.rendering_names) * count_images(self.study))


def list_shard_artifacts(study: Study, *systems: str) -> list[Artifact]:
    """Return the shards of each distinct rendering among `systems`."""
    groups = get_render_groups(study).values()
    artifacts = []
    for name in dict.fromkeys(study.rendering_by_system.get(system, system) for system in systems):
        group = next(group for group in groups if name in group)
        jobs = (
            RenderJob.get_or_create(study, group[0], shard)
            for shard in range(study.settings.shards)
        )
        artifacts += [job.outputs[group.index(name)] for job in jobs]
    return artifacts


class FixationJob(_ShardJob, stage="fixations"):
    """Render the training images at the eight off-centre fixations."""

    entry_point = "render:render_fixation_shard"

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        moving_systems = filter(study.moves_fixation, study.settings.systems)
        names = dict.fromkeys(study.rendering_by_system[system] for system in moving_systems)
        return product(names, range(study.settings.shards))

    def list_outputs(self) -> list[Artifact]:
        study = self.study
        name = self.rendering
        path = study.paths.get_fixation_shard_file(name, self.shard)
        return [Artifact(self, path, study.build_training_images_key(name), self.part_name)]

    def estimate_cost(self) -> ResourceEstimate:
        return self._estimate_render_cost(
            len(OFF_CENTRE) * self.study.fingerprints.dataset.image_counts["train"]
        )


@dataclass(frozen=True, eq=False)
class MatchJob(Job, stage="match"):
    rendering: str

    entry_point = "match:fit_rendering"
    display_name = "fits"
    gmacs_per_second = 120
    uses_device = True

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return [(name,) for name in study.matched_renderings]

    def list_outputs(self) -> list[Artifact]:
        study = self.study
        name = self.rendering
        cache_key = study.build_training_images_key(name)
        return [Artifact(self, study.paths.get_match_file(name), cache_key)]

    @property
    def transform_config(self) -> Adjustable:
        kind = self.study.renderings[self.rendering]
        assert isinstance(kind, Adjustable)
        return kind

    def list_inputs(self) -> ArtifactsByName:
        study = self.study
        takes_sources = self.transform_config.input_type == "source"
        return {
            "manifest": list_manifest_artifacts(study),
            "sources": list_unpacked_artifacts(study) if takes_sources else [],
            "reference": []
            if takes_sources
            else list_shard_artifacts(study, study.reference_rendering),
            "target": list_shard_artifacts(study, str(self.transform_config.match_target)),
            "vgg16": Vgg16DownloadJob.get_or_create(study).outputs
            if self.transform_config.metric in LEARNED_METRICS
            else [],
        }

    def list_configs(self) -> list[Any]:
        return [self.transform_config]

    def list_user_paths(self) -> list[str]:
        return RenderPlan(self.study, self.rendering).list_user_paths()

    def get_method_revisions(self) -> Lineage:
        return {"matching": self.revision} | RenderPlan(
            self.study, self.rendering
        ).get_method_revisions()

    def estimate_cost(self) -> ResourceEstimate:
        counts = self.study.fingerprints.dataset.image_counts
        weighted_image_count = (counts["val"] or counts["test"]) * get_relative_area(self.study)
        if self.transform_config.metric in LEARNED_METRICS:
            return ResourceEstimate(
                memory_mb=3000, gmacs=(weighted_image_count + 20) * SCORING_GMACS
            )
        return ResourceEstimate(gmacs=weighted_image_count * MATCHING_GMACS)


@dataclass(frozen=True, eq=False)
class QualityJob(Job, stage="quality"):
    rendering: str

    entry_point = "quality:score_rendering"
    display_name = "files of quality scores"
    gmacs_per_second = 130
    uses_device = True

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return [(name,) for name in study.scored_renderings]

    def list_outputs(self) -> list[Artifact]:
        study = self.study
        name = self.rendering
        cache_key = study.build_rendering_key(study.reference_rendering) | study.build_images_key(
            name
        )
        cache_key["quality_images"] = study.settings.quality_images
        return [Artifact(self, study.paths.get_quality_file(name), cache_key)]

    def list_inputs(self) -> ArtifactsByName:
        study = self.study
        return {
            "manifest": list_manifest_artifacts(study),
            "reference": list_shard_artifacts(study, study.reference_rendering),
            "images": list_shard_artifacts(study, self.rendering),
            "vgg16": Vgg16DownloadJob.get_or_create(study).outputs,
        }

    def get_comparison_group(self) -> tuple[str, ...]:
        return ()

    def estimate_cost(self) -> ResourceEstimate:
        test_count = self.study.fingerprints.dataset.image_counts["test"]
        scored_count = min(test_count, self.study.settings.quality_images or test_count)
        return ResourceEstimate(gmacs=scored_count * get_relative_area(self.study) * SCORING_GMACS)
