"""Reject a hypothesis that its study could not evaluate, before any job runs."""

from collections.abc import Mapping
from typing import Protocol

from parafovea.analysis import names
from parafovea.analysis.hypothesis import Hypothesis
from parafovea.errors import ParafoveaError, format_choice_error
from parafovea.experiments.registry import Experiment
from parafovea.models.settings import BackboneConfig, CheckpointConfig
from parafovea.schema import ErrorCollector, SettingsError

MAX_HYPOTHESES = 100


class StudySections(Protocol):
    """The sections of a study's settings that hypotheses refer to."""

    @property
    def systems(self) -> Mapping[str, object]: ...
    @property
    def backbones(self) -> Mapping[str, BackboneConfig]: ...
    @property
    def experiments(self) -> Mapping[str, Experiment]: ...


def list_applicable_backbones(hypothesis: Hypothesis, settings: StudySections) -> list[str]:
    """Return the backbones that `hypothesis` applies to and that have networks for its systems."""
    systems = set(hypothesis.list_systems(settings.systems))
    return [
        name
        for name, backbone in settings.backbones.items()
        if hypothesis.backbone in (None, name)
        and not (isinstance(backbone, CheckpointConfig) and systems - backbone.weights.keys())
    ]


def check_hypotheses(hypotheses: Mapping[str, Hypothesis], settings: StudySections) -> None:
    errors = ErrorCollector()
    for name, hypothesis in hypotheses.items():
        errors.collect_errors(name, _check_hypothesis, hypothesis, settings)
    errors.raise_errors()


def _check_hypothesis(hypothesis: Hypothesis, settings: StudySections) -> None:
    if hypothesis.experiment not in settings.experiments:
        raise SettingsError(
            ("experiment", format_choice_error(hypothesis.experiment, settings.experiments))
        )
    if hypothesis.backbone not in (None, *settings.backbones):
        raise SettingsError(
            ("backbone", format_choice_error(hypothesis.backbone, settings.backbones))
        )
    experiment = settings.experiments[hypothesis.experiment]
    kind = experiment.kind
    measures = kind.targets and names.list_curve_measures(kind.targets, experiment.x_unit)
    try:
        hypothesis.check_against_study(
            settings.systems, names.GENERALIZATION_MEASURES if kind.across_systems else measures
        )
    except ParafoveaError as error:
        raise SettingsError(("", str(error))) from None
    if not list_applicable_backbones(hypothesis, settings):
        raise SettingsError(("", "no backbone has networks for all of its systems"))
    magnitudes = (
        2 * hypothesis.margin,
        hypothesis.effect or 0,
        hypothesis.parse_contrast(settings.systems).null_value,
    )
    if (hypothesis.measure, experiment.x_unit) == ("crossover", names.AREA) and max(
        map(abs, magnitudes)
    ) >= 1:
        raise SettingsError(
            ("", "a cross-over is a fraction of the image's area: write 0.02 for 2%")
        )
