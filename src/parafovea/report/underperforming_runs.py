"""The networks that were tested well below their own best, or below their system's other runs."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from parafovea.analysis.validation import find_underperforming_runs, select_best_epochs
from parafovea.data.manifest import Manifest
from parafovea.readers.tables import read_rows
from parafovea.study.model import Study


def describe_underperforming_runs(study: Study) -> Iterator[str]:
    """Yield a line per run. This reads learning.csv, as the history files may be deleted."""
    curves: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    image_count = len(Manifest.read(study.paths.manifest_file).get_split_indices("val"))
    for row in read_rows(study, "learning"):
        curves[row["backbone"], row["system"]][row["run"]].append(row["val_accuracy"])
    for (backbone, system), curve_by_run in curves.items():
        accuracies = np.array(list(curve_by_run.values()))
        tested_epochs = select_best_epochs(accuracies, study.list_headline_candidates(backbone))
        for run, reason in find_underperforming_runs(accuracies, tested_epochs, image_count):
            yield f"{backbone}, {system}, run {run}: {reason}."
