"""Compare systems within one experiment and backbone: pairwise tests and hypotheses."""

import operator
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from math import isnan

from parafovea.analysis.curves import Floats
from parafovea.analysis.hypothesis import Hypothesis, Term
from parafovea.analysis.measures import SystemMeasures
from parafovea.analysis.names import CROSS_SYSTEM_MEASURES, GENERALIZATION_MEASURES
from parafovea.analysis.sampling import ImageMeasure, Measure
from parafovea.analysis.t_tests import TTest, apply_holm_correction, compute_t_test
from parafovea.analysis.verdicts import (
    CONSISTENT,
    DIFFERS,
    INCONCLUSIVE,
    Expectation,
    HypothesisResult,
    evaluate_expectation,
)

PAIRWISE_VERDICT_NAMES = {DIFFERS: "clear", CONSISTENT: INCONCLUSIVE}
UNPAIRED_NOTE = "not paired: Welch's test"
NO_T_TEST_NOTE = "no variance between runs, so no t-test"


@dataclass(frozen=True)
class PairwiseTest:
    """The difference between systems `a` and `b` in one measure."""

    measure: str
    a: str
    b: str
    result: HypothesisResult
    p_holm: float
    t_test: TTest
    t_test_p_holm: float


@dataclass(frozen=True)
class SystemComparison:
    """The measures of every system in one experiment, at one checkpoint."""

    systems: Mapping[str, SystemMeasures]
    rendering_by_system: Mapping[str, str]
    is_generalization: bool

    @property
    def measure_names(self) -> list[str]:
        if self.is_generalization:
            return list(GENERALIZATION_MEASURES)
        return list(next(iter(self.systems.values())).curve_measures)

    def select_epoch(self, epoch: int) -> SystemComparison:
        systems = {name: measures.select_epoch(epoch) for name, measures in self.systems.items()}
        return replace(self, systems=systems)

    def get_measure(self, name: str, system: str, test_system: str = "") -> Measure:
        """Return a measure of `system`. `ood` and `cost` use the images of `test_system`."""
        measures = self.systems[system]
        if not self.is_generalization:
            return measures.curve_measures[name]
        if name == "cost":
            return measures.get_accuracy_on(system) - measures.get_accuracy_on(test_system)
        return measures.get_accuracy_on(system if name == "iid" else test_system)

    def sum_terms(self, name: str, terms: Collection[Term]) -> Measure | str:
        """Return the signed sum of measure `name` over `terms`, or why it is meaningless."""
        renderings = self.rendering_by_system
        if name in CROSS_SYSTEM_MEASURES and all(
            renderings[term.system] == renderings[term.other] for term in terms
        ):
            return "the two systems share their test images"
        summands = []
        for term in terms:
            measure = self.get_measure(name, term.system, term.other)
            summands.append(measure if term.sign > 0 else -measure)
        return reduce(operator.add, summands)

    def compare_all_pairs(self) -> Iterator[PairwiseTest]:
        pairs = list(combinations(self.systems, 2))
        for name in self.measure_names:
            if name == "crossover_degrees" or not pairs:  # redundant with the test of `crossover`
                continue
            tests = [self._compare_pair(name, *pair) for pair in pairs]
            p_holm = apply_holm_correction([result.p for result, _ in tests])
            t_test_p_holm = apply_holm_correction([t_test.p for _, t_test in tests])
            for i, (result, t_test) in enumerate(tests):
                yield PairwiseTest(name, *pairs[i], result, p_holm[i], t_test, t_test_p_holm[i])

    def _compare_pair(self, name: str, a: str, b: str) -> tuple[HypothesisResult, TTest]:
        difference = self.sum_terms(name, (Term(1, a, b), Term(-1, b, a)))
        result = evaluate_expectation(difference, Expectation("="))
        result = result.rename_verdicts(PAIRWISE_VERDICT_NAMES)
        if isinstance(difference, str) or isnan(result.p):
            return result, TTest()
        t_test = compute_t_test(difference)
        if isnan(t_test.p):
            result = replace(result, note=NO_T_TEST_NOTE)
        elif len(difference.groups) > 1:
            result = replace(result, note=UNPAIRED_NOTE)
        return result, t_test


@dataclass(frozen=True)
class QualityComparison:
    """By system and metric, a score for each of the same test images."""

    systems: Mapping[str, Mapping[str, Floats]]

    @property
    def measure_names(self) -> list[str]:
        return list(next(iter(self.systems.values())))

    def sum_terms(self, name: str, terms: Collection[Term]) -> ImageMeasure:
        summands = (term.sign * self.systems[term.system][name] for term in terms)
        return ImageMeasure(reduce(operator.add, summands))


def evaluate_hypothesis(
    hypothesis: Hypothesis,
    comparison: SystemComparison | QualityComparison,
    system_by_name: Mapping[str, str],
    family_size: int = 1,
) -> HypothesisResult:
    """Test `hypothesis`. `system_by_name` maps each name in it to a system of `comparison`."""
    if hypothesis.measure not in comparison.measure_names:
        return HypothesisResult(note=hypothesis.describe_missing_measure(comparison.measure_names))
    terms, null_value = hypothesis.parse_contrast(system_by_name)
    resolved_terms = [
        Term(term.sign, system_by_name[term.system], system_by_name[term.other]) for term in terms
    ]
    measure = comparison.sum_terms(hypothesis.measure, resolved_terms)
    expectation = Expectation(hypothesis.relation, null_value, hypothesis.margin, hypothesis.effect)
    return evaluate_expectation(measure, expectation, family_size)
