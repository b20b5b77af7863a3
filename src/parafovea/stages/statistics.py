"""Each run's measures, the tests between systems, and the verdicts on claims and hypotheses."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace

from parafovea.analysis.claims import (
    IMAGE_QUALITY,
    NOT_TESTED,
    Checkpoint,
    Claim,
    load_claims,
    map_roles_to_systems,
)
from parafovea.analysis.comparisons import SystemComparison
from parafovea.analysis.forecast import TRAINING_LIMIT
from parafovea.analysis.names import CROSS_SYSTEM_MEASURES
from parafovea.analysis.verdicts import HypothesisResult
from parafovea.jobs.presentation import HypothesisJob, StatisticsJob
from parafovea.planner.hypothesis_record import read_hypothesis_record
from parafovea.planner.sample_record import has_sample_grown
from parafovea.readers.comparisons import (
    evaluate_hypotheses,
    read_comparison,
    read_quality_comparison,
)
from parafovea.readers.tables import Row, parse_row, write_rows
from parafovea.schema import to_config
from parafovea.study.model import Study


def _build_result_cells(result: HypothesisResult, value_column: str, prefix: str = "boot_") -> Row:
    forecast = result.forecast
    sizes = None if forecast == TRAINING_LIMIT else forecast
    return {
        value_column: result.value,
        f"{prefix}low": result.low,
        f"{prefix}high": result.high,
        f"{prefix}p": result.p,
        "verdict": result.verdict,
        "unit": result.unit,
        "fragile": result.fragile,
        "note": result.note,
        "limit": forecast and forecast.limit,
        "effect": forecast and result.effect,
        "runs_needed": sizes and sizes.run_count,
        "images_needed": sizes and sizes.image_count,
        "covers": result.covers,
    }


def _iter_measure_rows(comparison: SystemComparison, headline: SystemComparison) -> Iterator[Row]:
    measure_names = [name for name in comparison.measure_names if name not in CROSS_SYSTEM_MEASURES]
    for system, measures in comparison.systems.items():
        for name in measure_names:
            measure = comparison.get_measure(name, system)
            for run, value in enumerate(measure.run_values.tolist()):
                note = ""
                if measures.is_at_chance[run]:
                    note = measures.chance_note
                elif math.isnan(value):
                    note = "the curves do not cross"
                yield {
                    "system": system,
                    "run": run,
                    "measure": name,
                    "value": value,
                    "note": note,
                    "unit": measure.unit,
                    "headline": measures.epochs[run] == headline.systems[system].epochs[run],
                }


def _iter_test_rows(comparison: SystemComparison, checkpoint: Checkpoint) -> Iterator[Row]:
    for test in comparison.compare_all_pairs():
        yield {
            "measure": test.measure,
            "a": test.a,
            "b": test.b,
            **_build_result_cells(test.result, "mean_diff"),
            **asdict(test.t_test),
            "p_holm": test.t_test_p_holm,
            "boot_p_holm": test.p_holm,
            "headline": checkpoint.is_headline,
        }


def _build_claim_row(
    claim: Claim, result: HypothesisResult, checkpoint: Checkpoint | None, extra_note: str = ""
) -> Row:
    if extra_note and result.verdict != NOT_TESTED:
        result = replace(result, note="; ".join(filter(None, (result.note, extra_note))))
    return _build_result_cells(result, "ours") | {
        "claim": claim.display_text,
        "paper": claim.get_paper_value(checkpoint),
        "margin": claim.hypothesis.margin,
        "kind": claim.kind,
        "source": claim.source,
        "paper_in_interval": claim.is_paper_value_in_interval(result, checkpoint),
        "epoch": checkpoint and checkpoint.epoch,
        "headline": not checkpoint or checkpoint.is_headline,
    }


def _iter_network_claim_rows(
    study: Study,
    headline: Checkpoint,
    comparisons: Mapping[str, Mapping[Checkpoint, SystemComparison]],
    system_by_role: Mapping[str, str],
) -> Iterator[Row]:
    for claim in load_claims(study.settings.paper):
        name = claim.hypothesis.experiment
        if name == IMAGE_QUALITY:
            continue
        spec = study.settings.experiments.get(name)
        if not spec or spec.experiment != name:  # the name alone does not make it the paper's
            result = claim.evaluate_on(None, system_by_role, headline)
            yield _build_claim_row(claim, result, headline)
            continue
        stimulus_note = f"stimuli from {spec.stimuli_from}" if spec.stimuli_from else ""
        for checkpoint, comparison in comparisons[name].items():
            if checkpoint.is_headline or (claim.across_epochs and checkpoint.epoch):
                result = claim.evaluate_on(comparison, system_by_role, checkpoint)
                if checkpoint.is_headline or result.verdict != NOT_TESTED:
                    yield _build_claim_row(claim, result, checkpoint, stimulus_note)


def _iter_quality_claim_rows(study: Study, system_by_role: Mapping[str, str]) -> Iterator[Row]:
    comparison = read_quality_comparison(study)
    rendering_by_role = {
        role: study.rendering_by_system[name] for role, name in system_by_role.items()
    }
    rendering_by_role["R"] = study.reference_rendering
    for claim in load_claims(study.settings.paper):
        if claim.hypothesis.experiment == IMAGE_QUALITY:
            result = claim.evaluate_on(comparison, rendering_by_role, None)
            yield _build_claim_row(claim, result, None)


def _get_headline_checkpoint(study: Study, backbone: str) -> Checkpoint:
    epoch = study.get_headline_epoch(backbone)
    model = study.settings.backbones[backbone].model
    return Checkpoint(model, epoch if isinstance(epoch, int) else None, is_headline=True)


def _read_comparisons(
    study: Study, experiment: str, backbone: str
) -> dict[Checkpoint, SystemComparison]:
    headline = _get_headline_checkpoint(study, backbone)
    comparison = read_comparison(study, experiment, backbone)
    by_checkpoint = {
        Checkpoint(headline.model, epoch, epoch == headline.epoch): comparison.select_epoch(epoch)
        for epoch in study.list_tested_epochs(experiment, backbone)
    }
    return by_checkpoint | {headline: comparison}


def write_statistics(job: StatisticsJob) -> None:
    """Write measures.csv, tests.csv and claims.csv."""
    study = job.study
    settings = study.settings
    system_configs = {name: to_config(spec) for name, spec in settings.systems.items()}
    system_by_role = map_roles_to_systems(system_configs)
    measures: list[Row] = []
    tests: list[Row] = []
    claims: list[Row] = []
    for backbone in settings.backbones:
        headline = _get_headline_checkpoint(study, backbone)
        comparisons = {
            name: _read_comparisons(study, name, backbone) for name in settings.experiments
        }
        for experiment, by_checkpoint in comparisons.items():
            for checkpoint, comparison in by_checkpoint.items():
                keys = {"backbone": backbone, "experiment": experiment, "epoch": checkpoint.epoch}
                tests += [keys | row for row in _iter_test_rows(comparison, checkpoint)]
                if checkpoint.epoch is not None:
                    rows = _iter_measure_rows(comparison, by_checkpoint[headline])
                    measures += [keys | row for row in rows]
        if backbone in study.untrained_backbones:
            continue  # the papers' claims concern networks that were trained on each transform
        rows = _iter_network_claim_rows(study, headline, comparisons, system_by_role)
        claims += [row | {"backbone": backbone} for row in rows]
    claims += [row | {"backbone": ""} for row in _iter_quality_claim_rows(study, system_by_role)]
    write_rows(study, "measures", measures)
    write_rows(study, "tests", tests)
    write_rows(study, "claims", claims)


def write_hypotheses(job: HypothesisJob) -> None:
    """Write hypotheses.csv."""
    record = read_hypothesis_record(job.study)
    rows = [
        {
            **_build_result_cells(result, "value", prefix=""),
            **test.table_cells,
            "withdrawn": False,
            "sample_grew": has_sample_grown(test),
            "after_results": record.get(test.content_key, {}).get("after_results", True),
        }
        for test, result in evaluate_hypotheses(job.study)
    ]
    for cells in job.study.invocation.withdrawn_hypotheses:
        row = parse_row("hypotheses", {"note": "no estimate was recorded", **cells})
        rows.append(row | {"withdrawn": True})
    write_rows(job.study, "hypotheses", rows)
