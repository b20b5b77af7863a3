"""What the t-tests need of pingouin. test_statistics.py compares their values with SciPy's."""

import subprocess
import sys

import numpy as np
import pingouin
import pytest

from parafovea.analysis.sampling import PAIRED, ImageSample, Measure, Runs
from parafovea.analysis.t_tests import compute_t_test


def test_the_effect_size_is_a_signed_dz_and_no_value_is_rounded(monkeypatch):
    monkeypatch.setitem(pingouin.options, "round", 1)
    options = dict(pingouin.options)
    runs = Runs(np.array([-0.001, -0.002, -0.006]), np.zeros((3, 2)))
    result = compute_t_test(Measure({PAIRED: runs}, ImageSample(np.array([0, 0, 1, 1]))))
    assert result.dz == pytest.approx(-3 / 7**0.5)
    assert result.ci_high == pytest.approx(-0.003 + 4.302653 * 0.001 * (7 / 3) ** 0.5)
    assert pingouin.options == options


def test_no_stage_imports_pingouin_before_it_runs_a_t_test():
    stages = ", ".join(f"parafovea.stages.{name}" for name in ("statistics", "figure", "report"))
    code = f"import sys, {stages}; sys.exit('pingouin' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
