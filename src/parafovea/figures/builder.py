"""One figure, laid out by its study's settings for figures. Sizes are in inches."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from parafovea.figures import style
from parafovea.figures.intervals import IntervalPlotter
from parafovea.figures.legends import add_legends
from parafovea.study.model import Study

MIN_WIDTH = 5.0  # both limits apply unless the study sets a width
MAX_WIDTH = 8.0
MIN_PANEL_SCALE = 0.8  # a panel narrower than this fraction of its size wraps to the next row
LINE_HEIGHT = 0.16  # of a title


@dataclass
class CaptionedFigure:
    figure: Figure
    caption: str
    more_pages: Iterable[Figure] = ()  # for the PDF; drawn when they are read


class FigureBuilder:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.settings = study.settings.figures
        self.styles = style.assign_system_styles(study)
        self.figure = Figure(layout="constrained")
        self.panel_width = 0.0
        self.intervals = IntervalPlotter()
        self.is_narrow = (self.settings.width or MIN_WIDTH) < MIN_WIDTH

    # Systems

    def select_systems(self, available: Iterable[str]) -> list[str]:
        """Return the `available` systems that `figures.systems` lists, in its order, or all."""
        available = list(available)
        return [name for name in self.settings.systems if name in available] or available

    def group_by_rendering(self, available: Iterable[str]) -> dict[str, list[str]]:
        """Return the selected systems of each `available` rendering."""
        rendering_names = self.study.rendering_by_system
        systems_by_rendering: dict[str, list[str]] = {}
        available = set(available)
        for system in self.select_systems(
            name for name in rendering_names if rendering_names[name] in available
        ):
            systems_by_rendering.setdefault(rendering_names[system], []).append(system)
        return systems_by_rendering

    def get_label(self, system: str) -> str:
        return self.settings.labels.get(system, system)

    def describe_checkpoint(self, backbone: str) -> str:
        if backbone not in self.study.trained_backbones:
            return backbone
        epoch = self.study.get_headline_epoch(backbone)
        return f"{backbone}, {'best checkpoints' if epoch == 'best' else f'epoch {epoch}'}"

    def describe_values(self, backbone: str) -> str:
        if backbone in self.study.untrained_backbones:
            return "All values are those of one pretrained network, without further training."
        return "Values are means over runs."

    # Layout

    def choose_column_count(self, count: int, per_row: int, width: float, left: float = 0.6) -> int:
        """Return the column count that fills the fewest rows evenly with `count` panels."""
        max_columns = int(((self.settings.width or MAX_WIDTH) - left) / (MIN_PANEL_SCALE * width))
        return math.ceil(count / math.ceil(count / max(1, min(per_row, max_columns))))

    def resize_figure(
        self,
        rows: int,
        columns: int,
        size: tuple[float, float],
        margin: float = 0.4,
        left: float = 0.6,
        keep_aspect: bool = False,
    ) -> None:
        """Fit panels of about `size` (width, height), plus a `left` and a vertical `margin`."""
        natural_width = min(
            max(columns * size[0] + left, MIN_WIDTH),
            max(MAX_WIDTH, MIN_PANEL_SCALE * columns * size[0] + left),
        )
        width = self.settings.width or natural_width
        self.panel_width = max(width - left, 0.5) / columns
        scale = self.panel_width / size[0]
        if not keep_aspect:
            scale = min(max(scale, MIN_PANEL_SCALE), 1.1)
        self.figure.set_size_inches(width, rows * size[1] * scale + margin)

    def create_grid(
        self,
        rows: int,
        columns: int,
        size: tuple[float, float],
        margin: float = 0.4,
        left: float = 0.6,
        keep_aspect: bool = False,
        **options: Any,
    ) -> np.ndarray:
        self.resize_figure(rows, columns, size, margin, left, keep_aspect)
        return self.figure.subplots(rows, columns, squeeze=False, **options)

    def create_wrapped_panels(
        self,
        count: int,
        per_row: int,
        size: tuple[float, float],
        margin: float = 0.4,
        left: float = 0.6,
        **options: Any,
    ) -> list[Axes]:
        columns = self.choose_column_count(count, per_row, size[0], left)
        self.resize_figure(math.ceil(count / columns), columns, size, margin, left)
        return add_panel_grid(self.figure, count, columns, **options)

    def wrap_to_panel(self, text: str, line_count: int = 3, size: float = 8) -> str:
        """Wrap `text` to a panel's width, for a font of `size` points."""
        characters = int((self.panel_width - 0.08) / (style.CHARACTER_WIDTH * size / 8))
        return style.wrap_text(text, max(6, characters), line_count)

    def wrap_tick_labels(self, labels: Collection[str], width: int) -> list[str]:
        """Wrap the labels of a matrix's rows or columns to two lines, if there is room for two."""
        line_count = 1 if self.is_narrow and len(labels) > 4 else 2
        return [style.wrap_text(label, width, line_count) for label in labels]

    def wrap_row_label(self, text: str) -> str:
        return style.wrap_text(text, 12 if self.is_narrow else 18, 4)

    def estimate_row_label_width(self, systems: Iterable[str]) -> float:
        return style.estimate_text_width(
            self.wrap_row_label(self.get_label(system)) for system in systems
        )

    def set_row_label(self, axes: Axes, text: str) -> None:
        axes.set_ylabel(self.wrap_row_label(text), rotation=0, ha="right", va="center")

    def finish_figure(
        self,
        title: str,
        caption: str,
        systems: Iterable[str] = (),
        extra_handles: Sequence[Artist] = (),
        legend_title: str = "",
    ) -> CaptionedFigure:
        """Add the title, a legend of `systems`, and one of `extra_handles` and any intervals."""
        figure = self.figure
        height = figure.get_figheight() + 0.1
        if self.settings.titles:
            note = " (generated scenes)" if self.study.settings.dataset.is_generated else ""
            text = style.wrap_text(title + note, int(12 * figure.get_figwidth()), 4)
            figure.suptitle(text)
            height += LINE_HEIGHT * len(text.splitlines())
        figure.set_figheight(height)
        label_width = 20 if self.is_narrow else 32  # so that two columns fit
        system_handles = [
            Line2D(
                [],
                [],
                label=style.wrap_text(self.get_label(name), label_width),
                **self.styles[name],
            )
            for name in systems
        ]
        key_handles = [*extra_handles, *self.intervals.list_legend_handles()]
        add_legends(figure, [(legend_title, system_handles), ("", key_handles)])
        return CaptionedFigure(figure, f"{caption} {self.intervals.describe_intervals()}".strip())


def add_panel_grid(
    figure: Figure | SubFigure, count: int, columns: int, **options: Any
) -> list[Axes]:
    """Add `count` panels to `figure`, in row-major order."""
    grid = figure.subplots(math.ceil(count / columns), columns, squeeze=False, **options)
    for index in range(count, grid.size):
        grid.flat[index].remove()
        grid.flat[index - columns].tick_params(labelbottom=True)
    return list(grid.flat[:count])
