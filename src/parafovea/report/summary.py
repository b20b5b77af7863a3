"""A study's main results, in a few lines for the terminal."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from parafovea.analysis.interval import format_variance_sources
from parafovea.migrations.format1_tables import read_upgraded_rows
from parafovea.readers.tables import Row
from parafovea.report.claims import format_verdict_counts, group_claims
from parafovea.report.findings import MeasureColumn, build_columns, build_overview_tables
from parafovea.report.formatting import (
    append_unit,
    choose_decimals,
    format_count,
    format_interval,
    format_number,
)
from parafovea.report.underperforming_runs import describe_underperforming_runs
from parafovea.study.model import Study

MAX_ROWS = 10
MAX_COLUMNS = 3
MAX_CLAIM_GROUPS = 2


def _align_columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _format_table(
    rows: Sequence[Sequence[str]], headings: Sequence[Sequence[str]] = ()
) -> list[str]:
    lines = list(_align_columns([*headings, *rows[:MAX_ROWS]]))
    if len(rows) > MAX_ROWS:
        lines.append(f"  and {len(rows) - MAX_ROWS} more")
    return lines


def _format_hypothesis(study: Study, row: Row) -> list[str]:
    name = row["hypothesis"]
    if len(study.settings.backbones) > 1:
        name += f" ({row['backbone']})"
    verdict = row["verdict"]
    if row["withdrawn"]:
        verdict = f"withdrawn, was {verdict}" if verdict else "withdrawn"
    if row["fragile"]:
        verdict += ", fragile"
    if row["after_results"]:
        verdict += ", added late"
    if row["sample_grew"]:
        verdict += ", sample grew"
    value = format_number(row["value"], choose_decimals(row["unit"], row["value"]))
    interval = format_interval(row["low"], row["high"], row["unit"]) or f"({row['note']})"
    estimate = f"{append_unit(value, row['unit'])} {interval}" if value else interval
    return [name, verdict, estimate]


def _format_measure(column: MeasureColumn, system: str) -> str:
    mean, sd, remark = column.format_cell(system)
    text = f"{mean} ({sd})" if sd else mean
    return f"{text}*" if remark else text


def _format_systems(study: Study, backbone: str) -> list[str]:
    tables = build_overview_tables(build_columns(read_upgraded_rows(study, "measures"), backbone))
    columns = [group[-1] for group in chain(*tables)][:MAX_COLUMNS]
    rows = [
        [system, *(_format_measure(column, system) for column in columns)]
        for system in study.list_systems(backbone)
    ]
    headings = [
        ["", *(column.experiment for column in columns)],
        ["", *(column.format_heading() for column in columns)],
    ]
    lines = _format_table(rows, headings)
    title = f"Results of {backbone}, as mean (SD) over runs"
    if any("*" in line for line in lines):
        title += "; * has runs without a usable value"
    return [f"{title}:", *lines]


def _describe_coverage(rows: Iterable[Row]) -> Iterator[str]:
    """Yield a sentence for each distinct value of the column `covers`."""
    backbones_by_sources: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        if row["covers"] and not row.get("withdrawn"):
            backbones_by_sources[row["covers"]][row["backbone"] or "image quality"] = None
    for sources, backbones in backbones_by_sources.items():
        subject = f" of {', '.join(backbones)}" if len(backbones_by_sources) > 1 else ""
        yield f"The intervals{subject} cover {format_variance_sources(sources)}."


def format_summary(study: Study) -> list[str]:
    """Return the lines to print. Only the first backbone's measures are included."""
    settings = study.settings
    lines = []
    if settings.experiments:
        lines += _format_systems(study, next(iter(settings.backbones)))
    if study.has_hypotheses:
        rows = read_upgraded_rows(study, "hypotheses")
        withdrawn_count = sum(row["withdrawn"] for row in rows)
        title = f"Hypotheses ({withdrawn_count} withdrawn):" if withdrawn_count else "Hypotheses:"
        lines += [title, *_format_table([_format_hypothesis(study, row) for row in rows])]
        lines += _describe_coverage(rows)
    else:
        groups = group_claims(read_upgraded_rows(study, "claims"))
        groups = [group for group in groups if group.rows[0]["kind"] != "remark"]
        for group in groups[:MAX_CLAIM_GROUPS]:
            backbone = group.rows[0]["backbone"]
            counts = format_verdict_counts(group.rows)
            lines.append(f"The {settings.paper} paper's claims ({backbone}): {counts}.")
        lines += _describe_coverage(chain(*(group.rows for group in groups[:MAX_CLAIM_GROUPS])))
    if run_count := len(list(describe_underperforming_runs(study))):
        lines.append(f"{format_count(run_count, 'network')} fell behind in validation accuracy.")
    if settings.dataset.is_generated:
        lines.append("These scenes were generated, so the results say nothing about real ones.")
    return lines
