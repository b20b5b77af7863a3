"""The stages that present results: tables, figures and the report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

from parafovea.io.files import hash_json
from parafovea.jobs.base import Artifact, ArtifactsByName, CachePolicy, Job
from parafovea.jobs.evaluation import list_prediction_artifacts
from parafovea.jobs.figure_specs import (
    FigureSpec,
    list_figures,
    list_fit_artifacts,
    list_quality_artifacts,
)
from parafovea.jobs.headline_results import list_headline_results
from parafovea.jobs.hypotheses import list_hypothesis_inputs, list_hypothesis_settings
from parafovea.jobs.images import list_shard_artifacts
from parafovea.jobs.models import list_model_descriptions
from parafovea.jobs.sources import list_manifest_artifacts
from parafovea.jobs.training import list_history_artifacts
from parafovea.schema import to_config
from parafovea.study.model import Study

TABLE_NAMES = ("sigmas", "image_quality", "learning", "accuracy")
STATISTICS_TABLE_NAMES = ("measures", "tests", "claims")


class PresentationJob(Job):
    """The cache key holds only presentation settings. Results are tracked as inputs."""

    revision = 2
    display_name = "tables, figures and reports"
    is_target = True
    is_local = True  # hundreds of jobs that take seconds would flood a cluster's queue
    cache_policy = CachePolicy.DERIVED
    tracked_input_names: ClassVar[tuple[str, ...]] = ("results",)

    def list_output_paths(self) -> list[Path]:
        raise NotImplementedError

    def get_presentation_settings(self) -> Any:
        """Return the settings that affect the outputs, apart from the systems."""
        return None

    def list_outputs(self) -> list[Artifact]:
        study = self.study
        systems = [
            [name, rendering, study.build_transform_key(name), spec.augment, to_config(spec.swept)]
            for (name, rendering), spec in zip(
                study.rendering_by_system.items(), study.settings.systems.values(), strict=True
            )
        ]
        cache_key = {"presentation": hash_json(systems, self.get_presentation_settings())[:16]}
        return [Artifact(self, path, cache_key, path.name) for path in self.list_output_paths()]


def _list_for_all_experiments(
    list_artifacts: Callable[[Study, str, str], list[Artifact]], study: Study
) -> list[Artifact]:
    pairs = product(study.settings.experiments, study.settings.backbones)
    return list(
        dict.fromkeys(artifact for pair in pairs for artifact in list_artifacts(study, *pair))
    )


def _list_all_histories(study: Study) -> list[Artifact]:
    return [
        artifact
        for backbone in study.trained_backbones
        for artifact in list_history_artifacts(study, backbone)
    ]


def _list_backbone_and_experiment_names(study: Study) -> list[list[str]]:
    return [list(study.settings.backbones), list(study.settings.experiments)]


@dataclass(frozen=True, eq=False)
class TableJob(PresentationJob, stage="table"):
    name: str

    entry_point = "table:write_table"
    requires_current_revision = True

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return [(name,) for name in TABLE_NAMES]

    def list_output_paths(self) -> list[Path]:
        return [self.study.paths.get_table_file(self.name)]

    def get_presentation_settings(self) -> Any:
        return {
            "learning": list(self.study.trained_backbones),
            "accuracy": _list_backbone_and_experiment_names(self.study),
        }.get(self.name)

    def list_inputs(self) -> ArtifactsByName:
        list_results: dict[str, Callable[[Study], list[Artifact]]] = {
            "sigmas": list_fit_artifacts,
            "image_quality": list_quality_artifacts,
            "learning": _list_all_histories,
            "accuracy": partial(_list_for_all_experiments, list_prediction_artifacts),
        }
        return {"results": list_results[self.name](self.study)}


class StatisticsJob(PresentationJob, stage="statistics"):
    entry_point = "statistics:write_statistics"
    revision = 3
    startup_seconds = 2  # it imports pingouin
    requires_current_revision = True

    def list_output_paths(self) -> list[Path]:
        return [self.study.paths.get_table_file(name) for name in STATISTICS_TABLE_NAMES]

    def get_presentation_settings(self) -> Any:
        study = self.study
        settings = self.study.settings
        headline_epochs = [study.get_headline_epoch(backbone) for backbone in settings.backbones]
        experiment_settings = [
            (spec.stimuli_from, spec.x_unit) for spec in settings.experiments.values()
        ]
        return [
            _list_backbone_and_experiment_names(study),
            headline_epochs,
            experiment_settings,
            settings.paper,
        ]

    def list_inputs(self) -> ArtifactsByName:
        return {
            "results": [
                *_list_for_all_experiments(list_headline_results, self.study),
                *list_quality_artifacts(self.study),
            ]
        }


class HypothesisJob(PresentationJob, stage="hypotheses"):
    """Separate from the other statistics, so that it depends only on the tested systems."""

    entry_point = "statistics:write_hypotheses"
    revision = 3
    requires_current_revision = True

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return [()] if study.has_hypotheses else []

    def list_output_paths(self) -> list[Path]:
        return [self.study.paths.get_table_file("hypotheses")]

    def get_presentation_settings(self) -> Any:
        return list_hypothesis_settings(self.study)

    def list_inputs(self) -> ArtifactsByName:
        return {"results": list_hypothesis_inputs(self.study)}


@dataclass(frozen=True, eq=False)
class FigureJob(PresentationJob, stage="figure"):
    name: str

    entry_point = "figure:write_figure"
    revision = 3
    startup_seconds = 1.5

    @classmethod
    def list_wildcards(cls, study: Study) -> Iterable[tuple[Any, ...]]:
        return [(spec.name,) for spec in list_figures(study)]

    @cached_property
    def figure_spec(self) -> FigureSpec:
        return next(spec for spec in list_figures(self.study) if spec.name == self.name)

    @property
    def is_target(self) -> bool:  # type: ignore[override]
        return not self.figure_spec.is_supplement

    @property
    def requires_current_revision(self) -> bool:  # type: ignore[override]
        """Images may have been deleted, and a new layout does not justify rendering them again."""
        return not self.figure_spec.shows_images

    def list_output_paths(self) -> list[Path]:
        return [self.study.paths.get_figure_file(self.name, suffix) for suffix in ("pdf", "png")]

    def get_presentation_settings(self) -> Any:
        study = self.study
        subject = self.figure_spec.subject
        experiment = study.settings.experiments.get(subject.get("experiment", ""))
        return [
            subject,
            experiment and [experiment.x_label, experiment.x_unit, experiment.stimuli_from],
            study.get_headline_epoch(subject.get("backbone", "")),
            study.build_images_key(study.reference_rendering) | study.geometry_key,
            study.build_record_key(study.settings.figures),
            self.figure_spec.get_presentation_settings(),
        ]

    def list_inputs(self) -> ArtifactsByName:
        study = self.study
        spec = self.figure_spec
        images = [
            *list_manifest_artifacts(study),
            *list_shard_artifacts(study, *study.settings.systems),
        ]
        return {"results": spec.list_results(), "images": images if spec.shows_images else []}


class ReportJob(PresentationJob, stage="report"):
    entry_point = "report:write_report"
    startup_seconds = 4
    tracked_input_names = ("tables", "figures")

    def list_output_paths(self) -> list[Path]:
        return [self.study.paths.report_file]

    def get_presentation_settings(self) -> Any:
        """Identify files by content, so that moving the study does not make the report stale."""
        study = self.study
        settings = self.study.settings
        configs = [*settings.backbones.values(), *settings.experiments.values()]
        displayed_settings = [settings.name, settings.paper, settings.runs, settings.quality_images]
        return [*displayed_settings, *map(study.build_record_key, configs), study.dataset_key]

    def list_inputs(self) -> ArtifactsByName:
        study = self.study
        tables = [
            *(TableJob.get_or_create(study, name) for name in TABLE_NAMES),
            StatisticsJob.get_or_create(study),
        ]
        tables += [HypothesisJob.get_or_create(study) for _ in HypothesisJob.list_wildcards(study)]
        figures = [
            FigureJob.get_or_create(study, *name) for name in FigureJob.list_wildcards(study)
        ]
        return {
            "manifest": list_manifest_artifacts(study),
            "models": [
                artifact
                for name in study.settings.backbones
                for artifact in list_model_descriptions(study, name)
            ],
            "tables": [artifact for job in tables for artifact in job.outputs],
            "figures": [job.outputs[1] for job in figures if job.is_target],
            "supplements": [job.outputs[1] for job in figures if not job.is_target],
        }
