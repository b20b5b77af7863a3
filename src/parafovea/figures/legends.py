"""Legends below a figure's panels, each with as many columns as its width allows."""

import math
from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.transforms import blended_transform_factory

from parafovea.figures.fonts import add_fallback_fonts

MAX_HEIGHT_FRACTION = 0.24  # of the figure, for all its legends
PADDING = 0.06  # inches


def _create_legend(figure: Figure, handles: Sequence[Artist], title: str) -> Legend:
    """Return the legend with the fewest rows that fits the figure's width."""
    count = len(handles)
    max_columns = int(figure.get_figwidth() / 0.5)
    column_counts = {math.ceil(count / row_count) for row_count in range(1, count + 1)}
    for column_count in sorted(column_counts, reverse=True):
        if column_count > max_columns:
            continue
        labels = [str(handle.get_label()) for handle in handles]
        legend = figure.legend(handles, labels, loc="lower center", ncols=column_count, title=title)
        add_fallback_fonts(legend)
        width = legend.get_window_extent().width / figure.dpi
        if column_count == 1 or width <= figure.get_figwidth() - 2 * PADDING:
            break
        legend.remove()
    return legend


def add_legends(figure: Figure, groups: Sequence[tuple[str, Sequence[Artist]]]) -> None:
    """Stack a legend for each (title, handles), top first, and make the figure taller for them."""
    legends = [_create_legend(figure, handles, title) for title, handles in groups if handles]
    if not legends:
        return
    transform = blended_transform_factory(figure.transFigure, figure.dpi_scale_trans)
    height = PADDING
    for legend in reversed(legends):
        legend.set_bbox_to_anchor((0.5, height), transform)
        height += legend.get_window_extent().height / figure.dpi + PADDING
    figure.set_figheight(max(figure.get_figheight() + height, height / MAX_HEIGHT_FRACTION))
    fraction = height / figure.get_figheight()
    figure.set_layout_engine("constrained", rect=(0, fraction, 1, 1 - fraction))
