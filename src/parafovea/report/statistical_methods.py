"""The paragraphs of Methods that describe the statistics."""

from parafovea.migrations.format1_tables import read_upgraded_rows
from parafovea.models.settings import CheckpointConfig
from parafovea.readers.tables import Row
from parafovea.report.formatting import format_list, join_sentences
from parafovea.study.model import Study

# By the first word of a measure's name.
MEASURE_DEFINITIONS = {
    "auc": "Each accuracy curve was summarised by the area under it (AUC; trapezoid rule, with the "
    "x axis scaled from 0 to 1).",
    "retention": "Retention, (AUC − chance) / (accuracy on unchanged images − chance), expresses "
    "this area relative to a network's own accuracy.",
    "crossover": "The cross-over is the size of the centre at which an experiment's two curves "
    "first meet, by linear interpolation.",
}
RUN_AND_IMAGE_METHOD = (
    "Runs and test images were treated as crossed random effects. The half-width of a 95% "
    "confidence interval was √(t₁²A + t₂² max(B − C, 0)), where A, B and C are the mean squares "
    "for runs, images and their interaction, each divided by the number of observations, and t₁ "
    "and t₂ are the critical values of Student's t for the degrees of freedom of runs and images."
)
RESAMPLE_METHOD = (
    "To allow for the sampling of training images, K further networks per condition (K = {}) were "
    "trained on bootstrap samples of the training set, stratified by class, which all conditions "
    "shared and in which groups of related images stayed whole. With A′ and C′ computed from these "
    "networks and R runs, t₃² max(K(A′ − C′) − R(A − C), 0) was added under the root, where t₃ has "
    "K − 1 degrees of freedom. These networks entered no estimate."
)
FIXED_TRAINING_SET_METHOD = "Without resampling, an interval is conditional on the training set."
IMAGE_METHOD = (
    "A 95% confidence interval was based on the variance between test images and on Student's t."
)
UNPAIRED_METHOD = (
    "Unpaired networks contributed a separate term for runs in each condition that had "
    "more than one."
)
IMAGE_SAMPLING_METHOD = (
    "Test images were stratified by class; with classes of equal size, one image of each class "
    "formed a sampling unit. Conditions were compared by the interval of their difference on the "
    "same test images, and a two-sided p value was the level at which that interval reached the "
    "null value."
)
LINEARISATION_METHOD = (
    "Measures that are not means over images were linearised by the delta method."
)
# By the column of hypotheses.csv that marks the hypotheses to name.
HYPOTHESIS_DISCLOSURES = {
    "withdrawn": "These hypotheses were removed or changed after their results existed, and their "
    "earlier tests still count in the correction: {}.",
    "after_results": "These hypotheses were added after their results existed: {}.",
    "sample_grew": "These hypotheses gained runs or test images after their first result: {}.",
}
EXCLUSION_METHOD = (
    "No run was excluded. If a trained network did not exceed chance, its condition was given no "
    "interval."
)
T_TEST_METHOD = (
    "We also computed t-tests over runs (paired, with Cohen's d_z, or Welch's for unpaired "
    "networks) in Pingouin (Vallat, 2018). They ignore the sampling of images, and no conclusion "
    "rests on them."
)


def describe_headline_checkpoint(study: Study, backbone: str) -> str:
    """Return the phrase that follows "Results are for"."""
    headline = study.get_headline_epoch(backbone)
    if headline != "best":
        return f"epoch {headline}"
    epochs = ", ".join(map(str, study.list_headline_candidates(backbone)))
    return f"each network's checkpoint of highest validation accuracy (among epochs {epochs})"


def _describe_measures(study: Study) -> str:
    summaries = {row["measure"].partition("_")[0] for row in read_upgraded_rows(study, "measures")}
    sentences = [text for summary, text in MEASURE_DEFINITIONS.items() if summary in summaries]
    if any(spec.kind.axis.is_index for spec in study.settings.experiments.values()):
        sentences.append("Filter widths were placed at equal steps along the x axis.")
    return join_sentences(*sentences)


def _describe_resamples(study: Study) -> str:
    counts = {name: study.count_resamples(name) for name in study.trained_backbones}
    resampled = [
        f"{count} for “{name}”" if len(counts) > 1 else str(count)
        for name, count in counts.items()
        if count
    ]
    return join_sentences(
        RESAMPLE_METHOD.format(", ".join(resampled)) if resampled else "",
        FIXED_TRAINING_SET_METHOD if len(resampled) < len(counts) else "",
    )


def _describe_intervals(study: Study) -> str:
    backbones = study.settings.backbones.values()
    has_unpaired_runs = any(isinstance(spec, CheckpointConfig) for spec in backbones)
    has_runs = has_unpaired_runs or study.trained_backbones
    has_curves = not all(spec.kind.across_systems for spec in study.settings.experiments.values())
    return join_sentences(
        RUN_AND_IMAGE_METHOD if has_runs else IMAGE_METHOD,
        _describe_resamples(study),
        UNPAIRED_METHOD if has_unpaired_runs else "",
        IMAGE_SAMPLING_METHOD,
        LINEARISATION_METHOD if has_curves else "",
        EXCLUSION_METHOD if has_runs else "",
    )


def _describe_pairwise_tests(study: Study, tests: list[Row]) -> str:
    sentences = []
    if any(row["boot_p"] > 0 for row in tests) and len(study.settings.systems) > 2:
        sentences.append(
            "Exploratory comparisons between all pairs of conditions were computed both "
            "uncorrected and corrected within each measure (Holm, 1979)."
        )
    if any(row["p"] > 0 for row in tests):
        sentences.append(T_TEST_METHOD)
    return join_sentences(*sentences)


def _describe_hypotheses(rows: list[Row]) -> str:
    if not rows:
        return ""
    sentences = [
        "A hypothesis was supported if its interval lay wholly within the predicted range, "
        "contradicted if it lay wholly outside, and inconclusive otherwise."
    ]
    if len(rows) > 1:
        sentences.append(
            f"The {len(rows)} tests of hypotheses were Bonferroni-corrected as one family."
        )
    for column, template in HYPOTHESIS_DISCLOSURES.items():
        if names := dict.fromkeys(f"“{row['hypothesis']}”" for row in rows if row[column]):
            sentences.append(template.format(format_list(names)))
    return join_sentences(*sentences)


def describe_statistics(study: Study) -> list[str]:
    tests = read_upgraded_rows(study, "tests")
    hypotheses = read_upgraded_rows(study, "hypotheses") if study.has_hypotheses else []
    p_values = [*(row["boot_p"] for row in tests), *(row["p"] for row in hypotheses)]
    return [
        _describe_measures(study),
        _describe_intervals(study) if any(p > 0 for p in p_values) else "",
        join_sentences(_describe_hypotheses(hypotheses), _describe_pairwise_tests(study, tests)),
    ]
