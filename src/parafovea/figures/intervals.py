"""The error bars and bands of a figure, and their description.

Every interval comes from `compute_estimate`, as those of the verdicts do.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from parafovea.analysis.interval import format_variance_sources
from parafovea.analysis.results import Floats
from parafovea.analysis.sampling import ImageMeasure, Measure
from parafovea.figures import style

LEGEND_LABEL = "95% CI (not a paired test)"
OVERLAP_CAVEAT = (
    "Each is for one system alone, so their overlap is no test: verdicts rest on the interval of "
    "the paired difference, which for hypotheses is corrected for their number."
)


class IntervalPlotter:
    """Draws intervals, and records what they cover for the caption and the legend."""

    def __init__(self) -> None:
        self._coverages: dict[str, None] = {}
        self._has_missing_intervals = False
        self._handles: dict[str, Artist] = {}

    def _compute_half_widths(self, measures: Sequence[Measure | ImageMeasure]) -> Floats:
        """Return the half-width of each 95% interval, or NaN where a verdict would have none."""
        half_widths = np.full(len(measures), np.nan)
        for index, measure in enumerate(measures):
            estimate = measure.compute_estimate()
            if not isinstance(estimate, str):
                half_widths[index] = estimate.compute_half_width()
                self._coverages[format_variance_sources(estimate.variance_sources)] = None
        return half_widths

    def plot_curve(
        self,
        axes: Axes,
        x: ArrayLike,
        measures: Sequence[Measure],
        line_style: dict[str, Any],
        system_count: int = 1,
    ) -> None:
        """Plot the means, with a band unless the panel has too many systems to tell them apart."""
        means = np.array([measure.value for measure in measures])
        style.plot_mean(axes, x, means, line_style)
        if system_count > style.MAX_BANDS:
            return
        half_widths = self._compute_half_widths(measures)
        if np.isnan(half_widths).all():
            self._has_missing_intervals = True
            return
        # The band closes at a point without variance, such as that of a blank stimulus.
        half_widths = np.nan_to_num(half_widths)
        style.plot_band(axes, x, means - half_widths, means + half_widths, line_style)
        self._handles["bands"] = Patch(color=style.BAND_KEY_COLOUR, label=LEGEND_LABEL)

    def plot_points(
        self,
        axes: Axes,
        positions: Sequence[float],
        measures: Sequence[Measure | ImageMeasure],
        line_style: dict[str, Any],
        is_horizontal: bool = False,
        scale: float = 1,
    ) -> None:
        """Plot the means with error bars, both multiplied by `scale`."""
        means = scale * np.array([measure.value for measure in measures])
        half_widths = scale * self._compute_half_widths(measures)
        self._has_missing_intervals |= bool(np.isnan(half_widths[np.isfinite(means)]).any())
        options: dict[str, Any] = {"elinewidth": 0.9} | line_style
        if is_horizontal:
            axes.errorbar(means, positions, xerr=half_widths, **options)
        else:
            axes.errorbar(positions, means, yerr=half_widths, **options)
        if not np.isnan(half_widths).all():
            self._handles["bars"] = Line2D(
                [], [], color="0.3", marker="|", ms=9, linestyle="none", label=LEGEND_LABEL
            )

    def list_legend_handles(self) -> list[Artist]:
        return list(self._handles.values())[:1]

    def describe_intervals(self) -> str:
        """Return the caption's sentences about the intervals that were drawn, if any."""
        sentences = []
        if self._handles:
            sentences += [
                f"{' and '.join(self._handles).capitalize()} are 95% confidence intervals over "
                f"{' or over '.join(self._coverages)}, computed as for the verdicts.",
                OVERLAP_CAVEAT,
            ]
        if self._has_missing_intervals:
            sentences.append(
                "As in the verdicts, a value has no interval if its variance cannot be estimated, "
                "or if a network did not learn."
            )
        return " ".join(sentences)
