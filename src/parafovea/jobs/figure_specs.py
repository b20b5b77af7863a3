"""The figures of a study, and the artifacts that each is drawn from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from parafovea.experiments.registry import GENERALIZATION
from parafovea.jobs.base import Artifact
from parafovea.jobs.evaluation import list_prediction_artifacts
from parafovea.jobs.headline_results import list_headline_results
from parafovea.jobs.hypotheses import list_hypothesis_inputs, list_hypothesis_settings
from parafovea.jobs.images import MatchJob, QualityJob
from parafovea.jobs.training import list_history_artifacts
from parafovea.study.model import Study


@dataclass(frozen=True)
class FigureSpec:
    name: str  # path relative to figures/, without a suffix
    entry_point: str  # module:function under parafovea.figures
    list_results: Callable[[], list[Artifact]] = list
    subject: dict[str, str] = field(default_factory=dict)
    shows_images: bool = False  # it reads the image shards
    get_presentation_settings: Callable[[], Any] = list  # settings that affect only this figure
    # Built only as a dependency of the report, from the inputs of another figure, so that a study
    # from an earlier release is complete without it.
    is_supplement: bool = False


def list_fit_artifacts(study: Study) -> list[Artifact]:
    return [MatchJob.get_or_create(study, name).output for name in study.matched_renderings]


def list_quality_artifacts(study: Study) -> list[Artifact]:
    return [QualityJob.get_or_create(study, name).output for name in study.scored_renderings]


def list_figures(study: Study) -> Iterator[FigureSpec]:
    settings = study.settings
    if settings.hypotheses:
        list_results = partial(list_hypothesis_inputs, study)
        yield FigureSpec(
            "hypotheses",
            "hypotheses:intervals",
            list_results,
            get_presentation_settings=partial(list_hypothesis_settings, study),
        )
    if any(transform.window_scale for transform in study.renderings.values()):
        yield FigureSpec("windows", "windows:layout")
    yield FigureSpec("mosaic", "samples:mosaic", shows_images=True)
    if study.matched_renderings:
        yield FigureSpec("rate_distortion", "matching:curves", partial(list_fit_artifacts, study))
    if study.scored_renderings:
        yield FigureSpec("image_quality", "quality:scores", partial(list_quality_artifacts, study))
    widest_backbone = max(
        settings.backbones, key=lambda backbone: len(study.list_systems(backbone))
    )
    for experiment in settings.experiments:
        if experiment != GENERALIZATION:
            list_results = partial(list_prediction_artifacts, study, experiment, widest_backbone)
            subject = {"experiment": experiment, "backbone": widest_backbone}
            yield FigureSpec(f"{experiment}_stimuli", "samples:stimuli", list_results, subject)
    for backbone in settings.backbones:
        yield from _list_backbone_figures(study, backbone)


def _list_backbone_figures(study: Study, backbone: str) -> Iterator[FigureSpec]:
    subject = {"backbone": backbone}
    if backbone in study.trained_backbones:
        list_results = partial(list_history_artifacts, study, backbone)
        drawings = {"learning": "training:learning", "learning_runs": "training:learning_runs"}
        if not study.trains_head(backbone):
            drawings["filters"] = "training:filters"
        for name, drawing in drawings.items():
            yield FigureSpec(f"{backbone}/{name}", drawing, list_results, subject)
    experiments = study.settings.experiments
    systems = study.settings.systems
    if experiments and any(systems[name].swept for name in study.list_systems(backbone)):
        yield FigureSpec(
            f"{backbone}/sweeps",
            "sweeps:measures",
            lambda: [
                artifact
                for name in experiments
                for artifact in list_headline_results(study, name, backbone)
            ],
            subject,
            get_presentation_settings=lambda: [
                (name, spec.x_unit) for name, spec in experiments.items()
            ],
        )
    is_one_network = backbone in study.untrained_backbones
    for experiment in experiments:
        if experiment == GENERALIZATION:
            drawings = {experiment: "generalization:accuracy", "confusion": "confusion:matrices"}
            checkpoint_drawing = "generalization:course"
            figure_subject = subject
        else:
            drawings = {experiment: "curves:headline"}
            if not is_one_network:
                drawings[f"{experiment}_runs"] = "curves:runs"
            checkpoint_drawing = "curves:checkpoints"
            figure_subject = subject | {"experiment": experiment}
        if len(study.list_tested_epochs(experiment, backbone)) > 1:
            drawings[f"{experiment}_checkpoints"] = checkpoint_drawing
        list_results = partial(list_headline_results, study, experiment, backbone)
        for name, drawing in drawings.items():
            yield FigureSpec(f"{backbone}/{name}", drawing, list_results, figure_subject)
        if experiment == GENERALIZATION and not is_one_network:
            name = f"{backbone}/confusion_grid"
            yield FigureSpec(
                name, "confusion:grid", list_results, figure_subject, is_supplement=True
            )
