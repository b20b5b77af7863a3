"""Write the tables that list results without testing them."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from parafovea.analysis.results import StoredMatch, select_finite
from parafovea.jobs.presentation import TableJob
from parafovea.quality.registry import METRICS
from parafovea.readers.comparisons import read_quality_comparison
from parafovea.readers.results import read_histories, read_system_predictions
from parafovea.readers.tables import write_rows
from parafovea.study.model import Study

type Rows = Iterator[tuple[Any, ...]]


def _iter_match_rows(study: Study) -> Rows:
    for system, rendering in study.rendering_by_system.items():
        if rendering not in study.matched_renderings:
            continue
        fit = StoredMatch.read(study.paths.get_match_file(rendering))
        regions = zip(
            fit.regions, fit.fitted_values, fit.target_scores, fit.matched_scores, strict=True
        )
        rows = [(fit.setting, *region) for region in regions]
        if fit.applied_values != fit.fitted_values.tolist():  # one factor set the σ of all rings
            for ring_number, applied_sigma in enumerate(fit.applied_values, 1):
                rows.append(("sigma", str(ring_number), applied_sigma, None, None))
        for setting, ring, value, *scores in rows:
            sigma = value if setting == "sigma" else None
            ssim_scores = scores if fit.metric == "ssim" else (None, None)
            yield system, ring, sigma, *ssim_scores, fit.metric, setting, value, *scores


def _iter_quality_rows(study: Study) -> Rows:
    scores = read_quality_comparison(study).systems
    if not scores:
        return
    for system, rendering in (
        {study.reference_rendering: study.reference_rendering} | study.rendering_by_system
    ).items():
        for metric in METRICS:
            values = select_finite(scores[rendering][metric])
            mean = values.mean() if len(values) else math.nan
            sd = values.std(ddof=1) if len(values) > 1 else math.nan
            yield system, metric, mean, sd, len(values)


def _iter_learning_rows(study: Study) -> Rows:
    for backbone, system in product(study.trained_backbones, study.settings.systems):
        for run, history in enumerate(read_histories(study, backbone, system).transpose(1, 2, 0)):
            for epoch, values in enumerate(history):
                yield backbone, system, run, epoch, *values


def _iter_accuracy_rows(study: Study) -> Rows:
    for backbone, experiment in product(study.settings.backbones, study.settings.experiments):
        for system, results in read_system_predictions(study, experiment, backbone).items():
            for epoch, target in product(results.epochs, results.targets):
                for run, curve in enumerate(results.compute_accuracy(target, epoch).tolist()):
                    for name, x, accuracy in zip(results.levels, results.x, curve, strict=True):
                        level = name if math.isnan(x) else float(name)
                        yield backbone, system, run, epoch, experiment, level, x, target, accuracy


ROW_GENERATORS = {
    "sigmas": _iter_match_rows,
    "image_quality": _iter_quality_rows,
    "learning": _iter_learning_rows,
    "accuracy": _iter_accuracy_rows,
}


def write_table(job: TableJob) -> None:
    write_rows(job.study, job.name, ROW_GENERATORS[job.name](job.study))
