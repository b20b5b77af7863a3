"""Each system's measures, and the pairwise tests, at the headline checkpoint."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean, stdev

from parafovea.analysis import names
from parafovea.analysis.interval import ALPHA
from parafovea.readers.tables import Row
from parafovea.report.formatting import (
    choose_decimals,
    describe_pairwise_test,
    format_number,
    is_significant,
    list_remarks,
)

MAX_COLUMNS = 8


@dataclass
class MeasureColumn:
    """One measure of one experiment."""

    experiment: str
    measure: str
    unit: str
    rows_by_system: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))

    def format_heading(self) -> str:
        return names.format_measure_heading(self.measure, self.unit)

    def format_cell(self, system: str) -> tuple[str, str, str]:
        """Return the mean over runs, the SD and a remark."""
        rows = self.rows_by_system[system]
        values = [row["value"] for row in rows]
        note_counts = Counter(row["note"] for row in rows if row["note"])
        remark = "; ".join(
            f"{note} in {count} of {len(rows)} runs" for note, count in note_counts.items()
        )
        if any(map(math.isnan, values)):
            return "none", "", remark
        decimals = 1 if self.unit == names.POINTS else choose_decimals(self.unit)
        sd = format_number(stdev(values), decimals) if len(values) > 1 else ""
        return format_number(fmean(values), decimals), sd, remark


def build_columns(rows: list[Row], backbone: str) -> dict[str, list[MeasureColumn]]:
    """Group the rows of measures.csv into columns, by experiment."""
    columns: dict[str, dict[str, MeasureColumn]] = defaultdict(dict)
    for row in rows:
        if row["headline"] and row["backbone"] == backbone:
            column = MeasureColumn(row["experiment"], row["measure"], row["unit"])
            column = columns[column.experiment].setdefault(column.measure, column)
            column.rows_by_system[row["system"]].append(row)
    return {experiment: list(by_measure.values()) for experiment, by_measure in columns.items()}


def build_overview_tables(
    columns_by_experiment: dict[str, list[MeasureColumn]],
) -> list[list[list[MeasureColumn]]]:
    """Split the columns into tables that fit a page, each a list of columns per experiment.

    An experiment with a cross-over shows only that.
    """
    tables: list[list[list[MeasureColumn]]] = []
    for columns in columns_by_experiment.values():
        crossovers = [column for column in columns if column.measure.startswith("crossover")]
        visible_columns = crossovers or columns
        if not tables or sum(map(len, tables[-1])) + len(visible_columns) > MAX_COLUMNS:
            tables.append([])
        tables[-1].append(visible_columns)
    return tables


@dataclass
class PairwiseFamily:
    """The tests between all pairs of systems in one measure."""

    label: str
    tests: list[Row] = field(default_factory=list)

    def format_summary(self) -> str:
        significant_count = sum(map(is_significant, self.tests))
        text = f"{significant_count} of {len(self.tests)} clearly different"
        if significant_count and len(self.tests) > 1:
            corrected_count = sum(test["boot_p_holm"] < ALPHA for test in self.tests)
            text += f", {corrected_count} after Holm's correction"
        if undefined_count := sum(math.isnan(test["boot_p"]) for test in self.tests):
            text += f"; {undefined_count} cannot be compared"
        return text

    def describe_tests(self) -> list[tuple[str, list[str]]]:
        """Return a sentence and its remarks for each test, the significant ones first."""
        descriptions = []
        for test in sorted(self.tests, key=is_significant, reverse=True):
            remarks = list_remarks(test | {"note": ""})
            if is_significant(test) and not test["boot_p_holm"] < ALPHA:
                remarks.insert(0, "Not clear after Holm's correction.")
            descriptions.append((describe_pairwise_test(test), remarks))
        return descriptions


def group_pairwise_tests(tests: list[Row], backbone: str) -> dict[str, list[PairwiseFamily]]:
    """Group the rows of tests.csv into families, by experiment."""
    families: dict[str, dict[str, PairwiseFamily]] = defaultdict(dict)
    for test in tests:
        if test["headline"] and test["backbone"] == backbone:
            family = PairwiseFamily(names.get_measure_label(test["measure"]))
            families[test["experiment"]].setdefault(test["measure"], family).tests.append(test)
    return {experiment: list(by_measure.values()) for experiment, by_measure in families.items()}
