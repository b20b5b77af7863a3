"""Use validation accuracy to select checkpoints and to detect underperforming runs."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from parafovea.analysis.curves import Floats

MIN_SHORTFALL_POINTS = 5.0  # a large validation set detects smaller ones, which matter little
# In standard errors. A run's best is the maximum of many noisy epochs, so its threshold is higher.
OWN_BEST_THRESHOLD = 3
OTHER_RUNS_THRESHOLD = 2


class UnderperformingRun(NamedTuple):
    run: int
    reason: str


def select_best_epochs(accuracies: Floats, checkpoints: Sequence[int]) -> list[int]:
    """Return each run's best checkpoint by `accuracies` (run, epoch). Ties go to the latest."""
    latest_first = np.array(sorted(checkpoints, reverse=True))
    return [int(epoch) for epoch in latest_first[accuracies[:, latest_first].argmax(1)]]


def find_underperforming_runs(
    accuracies: Floats, tested_epochs: Sequence[int], image_count: int
) -> Iterator[UnderperformingRun]:
    """Yield one system's runs that were tested well below their own best or the other runs.

    `accuracies` is (run, epoch) in percent of `image_count`. `tested_epochs` has one entry per run.
    """
    tested_accuracies = accuracies[np.arange(len(tested_epochs)), tested_epochs]

    def is_below(accuracy: float, baseline: float, threshold: float) -> bool:
        midpoint = (accuracy + baseline) / 2
        standard_error = math.sqrt(midpoint * (100 - midpoint) / image_count)
        return baseline - accuracy > max(MIN_SHORTFALL_POINTS, threshold * standard_error)

    for run, accuracy in enumerate(tested_accuracies):
        baselines = []
        own_best = accuracies[run, : tested_epochs[run] + 1].max()
        if is_below(accuracy, own_best, OWN_BEST_THRESHOLD):
            baselines.append(f"its own best of {own_best:.1f}%")
        if len(tested_accuracies) > 1:
            median = float(np.median(np.delete(tested_accuracies, run)))
            if is_below(accuracy, median, OTHER_RUNS_THRESHOLD):
                baselines.append(f"the other runs' median of {median:.1f}%")
        if baselines:
            reason = f"{accuracy:.1f}% on validation, against {' and '.join(baselines)}"
            yield UnderperformingRun(run, reason)
