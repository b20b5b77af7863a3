"""Each hypothesis as an estimate with its interval."""

import math
from collections import defaultdict

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from parafovea.analysis import names
from parafovea.analysis.interval import format_variance_sources
from parafovea.analysis.verdicts import CONTRADICTED, INCONCLUSIVE, SUPPORTED, HypothesisResult
from parafovea.figures import style
from parafovea.figures.builder import CaptionedFigure, FigureBuilder
from parafovea.jobs.hypotheses import HypothesisTest, count_hypothesis_tests
from parafovea.readers.comparisons import evaluate_hypotheses
from parafovea.study.model import Study

VERDICT_STYLES: dict[str, dict] = {
    SUPPORTED: {"color": "#17622f", "marker": "o"},
    CONTRADICTED: {"color": "#a31515", "marker": "X"},
    INCONCLUSIVE: {"color": "0.3", "marker": "o", "markerfacecolor": "white"},
}
EXPECTED_COLOUR = "#dcebdc"
UNIT_LABELS = {names.POINTS: "percentage points", names.AREA: "fraction of the image's area"}
type Rows = list[tuple[HypothesisTest, HypothesisResult]]


def draw_intervals(study: Study) -> CaptionedFigure:
    builder = FigureBuilder(study)
    by_axis = defaultdict[tuple[str, bool, float], Rows](list)
    for question, result in evaluate_hypotheses(study):
        terms, null_value = question.hypothesis.parse_contrast(study.settings.systems)
        by_axis[result.unit, len(terms) > 1, null_value].append((question, result))
    counts = [len(rows) for rows in by_axis.values()]
    builder.resize_figure(1, 1, (4.4, 0), 0.32 * sum(counts) + 0.55 * len(counts), left=2)
    axes = builder.figure.subplots(len(counts), squeeze=False, height_ratios=counts).flat
    for panel, ((unit, is_difference, null_value), rows) in zip(axes, by_axis.items(), strict=True):
        _plot_intervals(panel, rows, null_value)
        labels = [_format_label(builder, question) for question, _ in rows]
        panel.set_yticks(range(len(rows)), labels)
        panel.locator_params("x", nbins=3 if builder.is_narrow else 7)
        quantity = "Difference" if is_difference else "Value"
        panel.set_xlabel(
            builder.wrap_to_panel(
                f"{quantity} ({UNIT_LABELS.get(unit, unit)})" if unit else quantity
            )
        )
    extra_handles: list[Artist] = [
        Line2D([], [], label=name, ms=5, **line_style)
        for name, line_style in VERDICT_STYLES.items()
    ]
    sources = {result.covers for rows in by_axis.values() for _, result in rows} - {""}
    coverages = [f" over {format_variance_sources(text)}" for text in sorted(sources)]
    widening = ""
    if (family_size := count_hypothesis_tests(study)) > 1:
        widening = f" They are widened so that all {family_size} hold together."
    if withdrawn_count := family_size - sum(counts):
        widening += f" That includes {withdrawn_count} withdrawn and not shown."
    return builder.finish_figure(
        "Hypotheses",
        f"Estimates, with 95% intervals{' or'.join(coverages)}.{widening} A hypothesis is "
        "supported if its interval lies within the shaded range, and contradicted if it lies "
        "wholly outside.",
        extra_handles=[*extra_handles, Patch(color=EXPECTED_COLOUR, label="expected")],
    )


def _format_label(builder: FigureBuilder, question: HypothesisTest) -> str:
    width = min(32, int(6 * builder.figure.get_figwidth()))
    if len(builder.study.settings.backbones) == 1:
        return style.wrap_text(question.name, width, 2)
    return "\n".join(style.wrap_text(text, width, 1) for text in (question.name, question.backbone))


def _plot_intervals(axes: Axes, rows: Rows, null_value: float) -> None:
    axes.axvline(null_value, color="0.3", linewidth=0.7)
    for row, (question, result) in enumerate(rows):
        line_style = VERDICT_STYLES[result.verdict]
        margin = question.hypothesis.margin
        axes.plot([result.low, result.high], [row, row], color=line_style["color"])
        axes.plot(result.value, row, ms=5, **line_style)
        axes.update_datalim([(null_value - margin, row), (null_value + margin, row)])
        if math.isnan(result.low):
            transform = axes.get_yaxis_transform()
            axes.text(0.01, row, "no interval", transform=transform, va="center", fontsize=7)
    axes.margins(x=0.1)
    low, high = axes.get_xlim()
    for row, (question, _) in enumerate(rows):
        below = null_value - question.hypothesis.margin
        above = null_value + question.hypothesis.margin
        spans = {">": (above, high), "<": (low, below), "=": (below, above)}
        span = spans[question.hypothesis.relation]
        axes.fill_between(
            span, row - 0.38, row + 0.38, color=EXPECTED_COLOUR, linewidth=0, zorder=0
        )
    axes.set(xlim=(low, high), ylim=(len(rows) - 0.5, -0.5))
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)
