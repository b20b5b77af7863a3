"""Read a study's results as inputs for the statistics. Imports NumPy, SciPy and h5py."""

from collections.abc import Iterable, Iterator

import numpy as np

from parafovea.analysis.comparisons import QualityComparison, SystemComparison, evaluate_hypothesis
from parafovea.analysis.measures import SystemMeasures
from parafovea.analysis.results import Predictions, read_image_scores
from parafovea.analysis.validation import select_best_epochs
from parafovea.analysis.verdicts import HypothesisResult
from parafovea.jobs.hypotheses import HypothesisTest, count_hypothesis_tests, list_hypothesis_tests
from parafovea.quality.registry import METRICS
from parafovea.readers.results import read_histories
from parafovea.study.model import Study
from parafovea.training.outputs import LEARNING_CURVES


def read_headline_epochs(
    study: Study, backbone: str, system: str, resampled: bool = False
) -> list[int]:
    """Return the epoch of the headline checkpoint of each run, or of each resample."""
    headline = study.get_headline_epoch(backbone)
    if isinstance(headline, int):
        run_count = len(study.list_runs(backbone, system))
        return [headline] * (study.count_resamples(backbone) if resampled else run_count)
    histories = read_histories(study, backbone, system, resampled)
    accuracies = histories[LEARNING_CURVES.index("val_accuracy")]
    return select_best_epochs(accuracies, study.list_headline_candidates(backbone))


def read_comparison(
    study: Study, experiment: str, backbone: str, systems: Iterable[str] = ()
) -> SystemComparison:
    """Read the measures of `systems`, by default all, at the headline checkpoint."""
    spec = study.settings.experiments[experiment]

    def read_measures(system: str, resampled: bool = False) -> SystemMeasures:
        path = study.paths.get_predictions_file(experiment, backbone, system, resampled)
        has_resamples = not resampled and study.count_resamples(backbone)
        return SystemMeasures(
            system,
            Predictions.read(path),
            read_headline_epochs(study, backbone, system, resampled),
            backbone in study.trained_backbones,
            spec.x_unit,
            study.settings.field_of_view,
            is_trained=backbone not in study.untrained_backbones,
            resampled=read_measures(system, resampled=True) if has_resamples else None,
        )

    measures = {system: read_measures(system) for system in systems or study.list_systems(backbone)}
    return SystemComparison(measures, study.rendering_by_system, spec.kind.across_systems)


def read_quality_comparison(study: Study) -> QualityComparison:
    """Read the scores by rendering. Reference scores perfectly, and its `mi` is its entropy."""
    paths = {name: study.paths.get_quality_file(name) for name in study.scored_renderings}
    scores = {name: read_image_scores(path) for name, path in paths.items()}
    if not scores:
        return QualityComparison({})
    image_count = len(next(iter(scores.values()))["mse"])
    reference_scores = {
        key: np.full(image_count, float(metric.higher_is_similar))
        for key, metric in METRICS.items()
    }
    reference_scores["mi"] = np.full(image_count, np.nan)  # undefined unless a file has it
    for path in paths.values():
        reference_scores |= read_image_scores(path, "reference")
    return QualityComparison({study.reference_rendering: reference_scores, **scores})


def evaluate_hypotheses(study: Study) -> Iterator[tuple[HypothesisTest, HypothesisResult]]:
    """Test each hypothesis on each of its backbones, reading only its own systems' files."""
    family_size = count_hypothesis_tests(study)
    system_by_name = {name: name for name in study.settings.systems}
    for test in list_hypothesis_tests(study):
        comparison = read_comparison(
            study, test.hypothesis.experiment, test.backbone, test.system_names
        )
        yield test, evaluate_hypothesis(test.hypothesis, comparison, system_by_name, family_size)
