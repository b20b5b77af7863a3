"""The decision rule shared by hypotheses, the papers' claims and pairwise comparisons."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import nan

from parafovea.analysis.forecast import POWER, Forecast, forecast_sample_size
from parafovea.analysis.interval import ALPHA, Estimate
from parafovea.analysis.sampling import ImageMeasure, Measure

SUPPORTED = "supported"
CONTRADICTED = "contradicted"
INCONCLUSIVE = "inconclusive"
CONSISTENT = "consistent"
DIFFERS = "differs"


@dataclass(frozen=True)
class Expectation:
    """The relation `=` without a margin means "not significant", which claims no equivalence."""

    relation: str
    null_value: float = 0.0
    margin: float = 0.0
    effect: float | None = None

    @property
    def is_equivalence(self) -> bool:
        return self.relation == "=" and self.margin > 0

    def get_threshold(self, value: float) -> float:
        """Return the bound that the interval around `value` must exclude to be conclusive."""
        is_above = value > self.null_value if self.relation == "=" else self.relation == ">"
        return self.null_value + (self.margin if is_above else -self.margin)

    def decide_verdict(self, estimate: Estimate | str, alpha: float) -> str:
        if isinstance(estimate, str):
            return INCONCLUSIVE
        offset = estimate.value - self.get_threshold(estimate.value)
        is_significant = abs(offset) > estimate.compute_half_width(alpha)
        if self.relation == "=" and not self.margin:
            return DIFFERS if is_significant else CONSISTENT
        if not is_significant:
            return INCONCLUSIVE
        is_within_margin = abs(estimate.value - self.null_value) < self.margin
        is_supported = {">": offset > 0, "<": offset < 0, "=": is_within_margin}[self.relation]
        return SUPPORTED if is_supported else CONTRADICTED


@dataclass(frozen=True)
class HypothesisResult:
    """A value that cannot be estimated is NaN, and `note` gives the reason."""

    value: float = nan
    low: float = nan
    high: float = nan
    verdict: str = INCONCLUSIVE
    p: float = nan
    unit: str = ""
    fragile: str = ""  # the verdicts that result from leaving out single runs
    effect: float = nan  # the effect size that `forecast` is for
    forecast: Forecast | None = None
    note: str = ""
    covers: str = ""  # the sources of variance in the interval

    def rename_verdicts(self, new_names: Mapping[str, str]) -> HypothesisResult:
        fragile = self.fragile
        for old_name, new_name in new_names.items():
            fragile = fragile.replace(f"{old_name} without", f"{new_name} without")
        return replace(self, verdict=new_names.get(self.verdict, self.verdict), fragile=fragile)


def evaluate_expectation(
    measure: Measure | ImageMeasure | str, expectation: Expectation, family_size: int = 1
) -> HypothesisResult:
    """Test `measure`, which is a string with the reason if the measure is undefined.

    The interval and p are Bonferroni-corrected for `family_size`. Holm's method has no interval.
    """
    if isinstance(measure, str):
        return HypothesisResult(note=measure)
    alpha = ALPHA / family_size
    estimate = measure.compute_estimate()
    verdict = expectation.decide_verdict(estimate, alpha)
    fragile = _describe_fragility(measure, expectation, alpha, verdict)
    if isinstance(estimate, str):
        return HypothesisResult(measure.value, unit=measure.unit, fragile=fragile, note=estimate)
    effect = nan
    forecast = None
    if verdict == INCONCLUSIVE and expectation.is_equivalence:
        effect = expectation.margin
        beta = (1 - POWER) / 2  # an equivalence test can fail on either side
        forecast = forecast_sample_size(estimate, effect, alpha, beta)
    elif verdict in (INCONCLUSIVE, CONSISTENT):
        effect = expectation.effect or expectation.margin + measure.default_effect
        forecast = forecast_sample_size(estimate, effect - expectation.margin, alpha)
    half_width = estimate.compute_half_width(alpha)
    uncorrected_p = estimate.compute_p_value(expectation.get_threshold(estimate.value))
    return HypothesisResult(
        value=estimate.value,
        low=estimate.value - half_width,
        high=estimate.value + half_width,
        verdict=verdict,
        p=min(1.0, family_size * uncorrected_p),
        unit=measure.unit,
        fragile=fragile,
        effect=effect,
        forecast=forecast,
        covers=estimate.variance_sources,
    )


def _describe_fragility(
    measure: Measure | ImageMeasure, expectation: Expectation, alpha: float, verdict: str
) -> str:
    runs_by_verdict = defaultdict(list)
    run_count = 0
    for run, reduced_measure in measure.iter_leave_one_out():
        run_count += 1
        new_verdict = expectation.decide_verdict(reduced_measure.compute_estimate(), alpha)
        if new_verdict != verdict:
            runs_by_verdict[new_verdict].append(run)

    def format_runs(runs: list[str]) -> str:
        if len(runs) == run_count:
            return "any one run"
        return "run " + " or ".join(filter(None, (", ".join(runs[:-1]), runs[-1])))

    return "; ".join(
        f"{name} without {format_runs(runs)}" for name, runs in runs_by_verdict.items()
    )
