"""The papers' t-test, which ignores the sampling of images, and Holm's correction.

pingouin is imported inside the functions: it takes over a second to load, and the figure and
report jobs import this module without calling them.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from parafovea.analysis.sampling import VARIANCE_EPSILON, Measure


@dataclass(frozen=True)
class TTest:
    """The field names are columns of tests.csv."""

    sd: float = math.nan
    t: float = math.nan
    df: float = math.nan
    p: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    dz: float = math.nan


@contextmanager
def _disable_rounding(options: dict[str, Any]) -> Iterator[None]:
    """pingouin's global `options` round an interval to two decimals by default."""
    saved_options = dict(options)
    options.clear()
    options["round"] = None
    try:
        yield
    finally:
        options.update(saved_options)


def compute_t_test(difference: Measure) -> TTest:
    """Run a paired t-test, or Welch's if the runs are unpaired. All NaN if they do not vary."""
    import pingouin

    samples = [runs.values for runs in difference.groups.values()]
    if min(map(len, samples)) < 2:
        return TTest()
    if sum(values.var(ddof=1) / len(values) for values in samples) <= VARIANCE_EPSILON:
        return TTest()
    sd = math.nan
    dz = math.nan
    # The warnings concern the unused Bayes factor and power, or one constant sample of two.
    with _disable_rounding(pingouin.options), warnings.catch_warnings(action="ignore"):
        if len(samples) == 1:  # the runs' differences, whose one-sample test is the paired test
            table = pingouin.ttest(samples[0], 0)
            sd = float(samples[0].std(ddof=1))
            dz = float(pingouin.compute_effsize(samples[0], 0, eftype="cohen_dz"))
        else:
            minuend, negated_subtrahend = samples
            table = pingouin.ttest(minuend, -negated_subtrahend, correction=True)
    row = table.iloc[0]
    low, high = map(float, row["CI95"])
    df = round(float(row["dof"]), 9)
    return TTest(sd, float(row["T"]), df, float(row["p_val"]), low, high, dz)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return the corrected p values. A NaN stays NaN, and does not count towards the family."""
    import pingouin

    _, corrected = pingouin.multicomp(p_values, method="holm")
    return [float(p) for p in corrected]
