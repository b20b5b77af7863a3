"""Check forecasts from 5 runs against 20 real ones.

parafovea run benchmarks/forecast.yaml
python benchmarks/forecast.py results/forecast

Each set of five consecutive runs is a pilot, which forecasts the interval of all twenty, and
whether runs or images add more to it.
"""

import sys
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import numpy as np

from parafovea.analysis.forecast import project_estimate
from parafovea.analysis.sampling import PAIRED, Measure, Runs
from parafovea.planner.study_state import load_study
from parafovea.readers.comparisons import read_comparison

PILOT_RUN_COUNT = 5
MEASURES = [
    ("generalization", "iid"),
    ("scotoma", "auc"),
    ("scotoma", "retention"),
    ("square_conflict", "crossover"),
]


def evaluate_pilots(difference: Measure) -> np.ndarray:
    """Return a row per pilot: its own and its projected half-width, relative to that of all runs.

    The third column is whether it predicted which of runs and images adds more variance.
    """
    full = difference.compute_estimate()
    runs = difference.groups[PAIRED]
    rows = []
    for start in range(0, len(runs.values), PILOT_RUN_COUNT):
        indices = slice(start, start + PILOT_RUN_COUNT)
        pilot_runs = Runs(runs.values[indices], runs.influences[indices])
        pilot = replace(difference, groups={PAIRED: pilot_runs}).compute_estimate()
        projection = project_estimate(pilot, len(runs.values), full.image_count)
        ratios = (
            np.array([pilot.compute_half_width(), projection.compute_half_width()])
            / full.compute_half_width()
        )
        is_image_limited = [
            estimate.image_variance > estimate.run_variances[0].total
            for estimate in (projection, full)
        ]
        rows.append((*ratios, np.equal(*is_image_limited)))
    return np.array(rows)


if __name__ == "__main__":
    study = load_study(Path(sys.argv[1]))
    tables = []
    for (experiment, name), (a, b) in product(MEASURES, combinations(study.settings.systems, 2)):
        comparison = read_comparison(study, experiment, "small")
        difference = comparison.get_measure(name, a) - comparison.get_measure(name, b)
        table = evaluate_pilots(difference)
        tables.append(table)
        width = difference.compute_estimate().compute_half_width()
        print(f"{experiment} {name}, {a} − {b}: ±{width:.3g};", end=" ")
        print("forecast / real", table[:, 1].round(2))
    *ratios, agrees = np.concatenate(tables).T
    print(f"The larger source of variance was foreseen in {agrees.sum():.0f} of {len(agrees)}.")
    for label, values in zip(("pilot", "forecast"), ratios, strict=True):
        print(f"{label} / real, percentiles 0, 10, 50, 90, 100 of {len(values)}:", end=" ")
        print(np.percentile(values, [0, 10, 50, 90, 100]).round(2))
