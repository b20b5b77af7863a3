"""The hypothesis tests of a study, and the artifacts that they read."""

from dataclasses import dataclass
from typing import Any

from parafovea.analysis.hypothesis import Hypothesis
from parafovea.io.files import hash_json
from parafovea.jobs.base import Artifact
from parafovea.jobs.headline_results import list_headline_results
from parafovea.schema import to_config
from parafovea.study.hypothesis_checks import list_applicable_backbones
from parafovea.study.model import Study


@dataclass(frozen=True)
class HypothesisTest:
    """One hypothesis applied to one backbone. All tests of a study form one family."""

    study: Study
    name: str
    hypothesis: Hypothesis
    backbone: str

    @property
    def system_names(self) -> list[str]:
        return self.hypothesis.list_systems(self.study.settings.systems)

    @property
    def table_cells(self) -> dict[str, Any]:
        """The cells of hypotheses.csv that say what is tested."""
        return {
            "hypothesis": self.name,
            "backbone": self.backbone,
            "experiment": self.hypothesis.experiment,
            "measure": self.hypothesis.measure,
            "expect": self.hypothesis.expect,
            "margin": self.hypothesis.margin,
        }

    @property
    def content_key(self) -> str:
        """A hash of what is tested, independent of the hypothesis's name and the run count."""
        study = self.study
        hypothesis = self.hypothesis
        terms, against = hypothesis.parse_contrast(study.settings.systems)
        experiment = study.settings.experiments[hypothesis.experiment]
        compared_terms = [
            [
                sign,
                study.build_network_key(self.backbone, system),
                study.build_rendering_key(experiment.stimuli_from or stimulus_system),
            ]
            for sign, system, stimulus_system in terms
        ]
        test_parameters = (
            hypothesis.measure,
            hypothesis.relation,
            against,
            hypothesis.margin,
            study.get_headline_epoch(self.backbone),
        )
        return hash_json(study.build_record_key(experiment), compared_terms, test_parameters)[:16]


def list_hypothesis_tests(study: Study) -> list[HypothesisTest]:
    return [
        HypothesisTest(study, name, hypothesis, backbone)
        for name, hypothesis in study.settings.hypotheses.items()
        for backbone in list_applicable_backbones(hypothesis, study.settings)
    ]


def count_hypothesis_tests(study: Study) -> int:
    """Return the size of the corrected family, which includes the withdrawn tests."""
    return len(list_hypothesis_tests(study)) + len(study.invocation.withdrawn_hypotheses)


def list_hypothesis_settings(study: Study) -> list[Any]:
    """Return the settings that the table of hypotheses depends on."""
    units = {name: spec.x_unit for name, spec in study.settings.experiments.items()}
    stated_tests = [
        [
            test.name,
            test.backbone,
            to_config(test.hypothesis),
            test.content_key,
            units[test.hypothesis.experiment],
        ]
        for test in list_hypothesis_tests(study)
    ]
    return [*stated_tests, *study.invocation.withdrawn_hypotheses]


def list_hypothesis_inputs(study: Study) -> list[Artifact]:
    artifacts = []
    for test in list_hypothesis_tests(study):
        artifacts += list_headline_results(
            study, test.hypothesis.experiment, test.backbone, test.system_names
        )
    return list(dict.fromkeys(artifacts))
