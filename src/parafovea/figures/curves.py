"""An experiment's accuracy curves."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from parafovea.analysis.names import AREA, find_crossing_targets
from parafovea.analysis.results import Floats
from parafovea.figures import style
from parafovea.figures.builder import CaptionedFigure, FigureBuilder, add_panel_grid
from parafovea.readers.comparisons import read_comparison
from parafovea.study.model import Study

TARGET_LABELS = {"foveal": "foveal class", "peripheral": "peripheral class", "label": ""}
MAX_CROSSING_SYSTEMS = 4  # systems whose crossing curves can be told apart in one panel
SMALL_PANEL_SIZE = (1.45, 1.5)
BACKGROUND_STYLE: dict[str, Any] = {"color": "0.8", "linewidth": 0.6, "zorder": 1}
LANDMARK_STYLE: dict[str, Any] = {"color": "black", "linewidth": 0.9, "zorder": 0}
OPEN_MARKER_STYLE: dict[str, Any] = {
    "markerfacecolor": "white",
    "markeredgewidth": 0.7,
    "linewidth": 0.8,
}


class LevelAxis:
    """An experiment's x axis."""

    def __init__(self, study: Study, experiment: str, x: np.ndarray, levels: list[str]) -> None:
        spec = study.settings.experiments[experiment]
        self.by_index = spec.kind.axis.is_index
        self.label = spec.x_label
        self.scale = 100 if spec.x_unit == AREA else 1
        self.landmark = spec.kind.axis.reference_crossover
        self.x = self.scale * x
        self.names = (
            [name.replace("inf", "∞") for name in levels]
            if self.by_index
            else [f"{x:.3g}" for x in self.x]
        )
        self.description = spec.kind.description
        if spec.stimuli_from:
            self.description += f" All networks see the stimuli of {spec.stimuli_from}."


class CurveFigureBuilder(FigureBuilder):
    def __init__(self, study: Study, experiment: str, backbone: str) -> None:
        super().__init__(study)
        systems = self.select_systems(study.list_systems(backbone))
        self.comparison = read_comparison(study, experiment, backbone, systems)
        self.systems = self.comparison.systems
        self.predictions = self.systems[systems[0]].results
        self.levels = LevelAxis(study, experiment, self.predictions.x, self.predictions.levels)
        self.crossing_targets = find_crossing_targets(self.predictions.targets) or ()
        self.targets = list(dict.fromkeys([*self.crossing_targets, *self.predictions.targets]))

    def decorate_axes(self, axes: list[Axes]) -> None:
        levels = self.levels
        for panel in axes:
            style.format_accuracy_axis(panel, self.predictions.chance_accuracy)
            if levels.by_index:
                step = math.ceil(len(levels.x) / max(2, int(self.panel_width / 0.35)))
                panel.set_xticks(levels.x[::step], levels.names[::step])
        for panel in style.get_bottom_panels(axes):
            panel.set_xlabel(self.wrap_to_panel(levels.label))

    def get_accuracies(self, system: str, target: str, epoch: int | None = None) -> Floats:
        """Return accuracies in percent, (run, level), by default at the headline checkpoint."""
        measures = self.systems[system]
        return measures.results.compute_accuracy(
            target, measures.epochs if epoch is None else epoch
        )

    def plot_means(
        self,
        axes: Axes,
        systems: Collection[str],
        target: str,
        epoch: int | None = None,
        **line_style: Any,
    ) -> None:
        comparison = self.comparison if epoch is None else self.comparison.select_epoch(epoch)
        for system in systems:
            accuracies = comparison.systems[system].list_accuracies(target)
            self.intervals.plot_curve(
                axes, self.levels.x, accuracies, self.styles[system] | line_style, len(systems)
            )


def _get_target_label(target: str) -> str:
    return TARGET_LABELS.get(target, target)


def draw_headline(study: Study, experiment: str, backbone: str) -> CaptionedFigure:
    builder = CurveFigureBuilder(study, experiment, backbone)
    title = f"{experiment}: {builder.describe_checkpoint(backbone)}"
    caption = f"{builder.levels.description} {builder.describe_values(backbone)}"
    if builder.crossing_targets and len(builder.targets) == 2:
        return _draw_crossing_curves(builder, title, caption)
    if len(builder.targets) == 1 and len(builder.systems) > style.MAX_BANDS:
        return _draw_small_multiples(builder, title, caption)
    size = (4.2, 2.6) if len(builder.targets) == 1 else (2.15, 2.2)
    axes = builder.create_wrapped_panels(len(builder.targets), 3, size)
    for panel, target in zip(axes, builder.targets, strict=True):
        builder.plot_means(panel, builder.systems, target)
        panel.set_ylabel(", ".join(filter(None, ("Accuracy", _get_target_label(target)))) + " (%)")
    builder.decorate_axes(axes)
    return builder.finish_figure(title, caption, builder.systems, style.build_chance_handles())


def _draw_small_multiples(builder: CurveFigureBuilder, title: str, caption: str) -> CaptionedFigure:
    (target,) = builder.targets
    axes = builder.create_wrapped_panels(
        len(builder.systems), 5, SMALL_PANEL_SIZE, sharex=True, sharey=True
    )
    mean_curves = np.array(
        [builder.get_accuracies(system, target).mean(0) for system in builder.systems]
    )
    for panel, system in zip(axes, builder.systems, strict=True):
        panel.plot(builder.levels.x, mean_curves.T, **BACKGROUND_STYLE)
        builder.plot_means(panel, [system], target)
        panel.set_title(builder.wrap_to_panel(builder.get_label(system)))
    builder.decorate_axes(axes)
    builder.figure.supylabel("Accuracy (%)")
    extra_handles = [
        Line2D([], [], label="other systems", **BACKGROUND_STYLE),
        *style.build_chance_handles(),
    ]
    return builder.finish_figure(title, caption, extra_handles=extra_handles)


def _draw_crossing_curves(builder: CurveFigureBuilder, title: str, caption: str) -> CaptionedFigure:
    systems = list(builder.systems)
    is_shared = len(systems) <= MAX_CROSSING_SYSTEMS
    groups = [systems] if is_shared else [[system] for system in systems]
    size = (4.2, 2.6) if is_shared else SMALL_PANEL_SIZE
    columns = builder.choose_column_count(len(groups), 5, size[0])
    bottom_height = 0.55 + 0.3 * len(systems)
    builder.resize_figure(math.ceil(len(groups) / columns), columns, size, 0.4 + bottom_height)
    heights = builder.figure.get_figheight() - bottom_height, bottom_height
    top, bottom = builder.figure.subfigures(2, height_ratios=heights, squeeze=False).flat
    axes = add_panel_grid(top, len(groups), columns, sharex=True, sharey=True)
    for panel, group in zip(axes, groups, strict=True):
        builder.plot_means(panel, group, builder.targets[0])
        builder.plot_means(panel, group, builder.targets[1], **OPEN_MARKER_STYLE)
        panel.set_title("" if is_shared else builder.wrap_to_panel(builder.get_label(group[0])))
    builder.decorate_axes(axes)
    top.supylabel("Accuracy (%)")
    _plot_crossovers(bottom.subplots(), builder)
    extra_handles = [
        Line2D(
            [],
            [],
            **style.override_style(
                line_style, color="0.3", marker="o", label=_get_target_label(target)
            ),
        )
        for target, line_style in zip(builder.targets, ({}, OPEN_MARKER_STYLE), strict=True)
    ]
    if landmark := builder.levels.landmark:
        extra_handles.append(
            Line2D([], [], label=f"{landmark[0]:g}: {landmark[1]}", **LANDMARK_STYLE)
        )
    caption += " Below: where the two curves meet, with a small dot for each network."
    if "foveal" in builder.targets:
        caption += " Further left is a stronger centre bias."
    return builder.finish_figure(
        title,
        caption,
        systems if is_shared else (),
        [*extra_handles, *style.build_chance_handles()],
    )


def _plot_crossovers(axes: Axes, builder: CurveFigureBuilder) -> None:
    scale = builder.levels.scale
    labels = []
    for row, (system, measures) in enumerate(builder.systems.items()):
        measure = measures.curve_measures["crossover"]
        line_style = style.override_style(builder.styles[system], linestyle="none")
        runs = scale * measure.run_values
        axes.plot(
            runs, np.full(len(runs), row + 0.28), ".", color=line_style["color"], ms=2.5, alpha=0.6
        )
        builder.intervals.plot_points(
            axes,
            [row],
            [measure],
            line_style | {"markersize": 4.5},
            is_horizontal=True,
            scale=scale,
        )
        missing_count = int(np.isnan(runs).sum())
        label = style.wrap_text(builder.get_label(system), 24, 1)
        labels.append(
            f"{label}\n(none in {missing_count} of {len(runs)} runs)" if missing_count else label
        )
    if builder.levels.landmark:
        axes.axvline(builder.levels.landmark[0], **LANDMARK_STYLE)
    axes.set_yticks(range(len(labels)), labels, linespacing=1.15)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    if not np.isfinite(axes.dataLim.intervalx).all():  # no run has a cross-over
        axes.set_xlim(builder.levels.x.min(), builder.levels.x.max())
    width = int(
        (builder.figure.get_figwidth() - style.estimate_text_width(labels)) / style.CHARACTER_WIDTH
    )
    axes.set_xlabel(style.wrap_text(f"Cross-over: {builder.levels.label}", max(width, 12)))


def draw_checkpoints(study: Study, experiment: str, backbone: str) -> CaptionedFigure:
    builder = CurveFigureBuilder(study, experiment, backbone)
    cells = [(target, epoch) for target in builder.targets for epoch in builder.predictions.epochs]
    per_row = len(builder.predictions.epochs) if len(builder.predictions.epochs) <= 4 else 3
    size = SMALL_PANEL_SIZE if builder.is_narrow else (2.1, 2.0)
    axes = builder.create_wrapped_panels(len(cells), per_row, size, sharey=True)
    for panel, (target, epoch) in zip(axes, cells, strict=True):
        builder.plot_means(panel, builder.systems, target, epoch)
        panel.set_title(
            builder.wrap_to_panel(
                ", ".join(filter(None, (f"Epoch {epoch}", _get_target_label(target))))
            )
        )
    builder.decorate_axes(axes)
    builder.figure.supylabel("Accuracy (%)")
    return builder.finish_figure(
        f"{experiment}: {backbone} at every checkpoint",
        f"{builder.levels.description} Means over runs, as training goes on.",
        builder.systems,
        style.build_chance_handles(),
    )


def draw_runs(study: Study, experiment: str, backbone: str) -> CaptionedFigure:
    builder = CurveFigureBuilder(study, experiment, backbone)
    epochs = builder.predictions.epochs
    cells = [(system, epoch) for system in builder.systems for epoch in epochs]
    per_row = len(epochs) * max(1, 5 // len(epochs))
    axes = builder.create_wrapped_panels(
        len(cells), per_row, SMALL_PANEL_SIZE, sharex=True, sharey=True
    )
    shades = [
        {},
        *({"color": ("0.65", "0.25")[k % 2]} for k in range(len(builder.targets) - 1)),
    ]
    for panel, (system, epoch) in zip(axes, cells, strict=True):
        for target, shade in zip(builder.targets, shades, strict=True):
            accuracy = builder.get_accuracies(system, target, epoch)
            style.plot_runs(panel, builder.levels.x, accuracy, builder.styles[system] | shade)
        title = builder.wrap_to_panel(builder.get_label(system), 2)
        panel.set_title(f"{title}\nepoch {epoch}" if len(epochs) > 1 else title)
    builder.decorate_axes(axes)
    builder.figure.supylabel("Accuracy (%)")
    extra_handles: list[Artist] = [
        Line2D([], [], label=_get_target_label(target), **shade)  # type: ignore[arg-type]
        for target, shade in zip(builder.targets, shades, strict=True)
        if shade
    ]
    coloured = (
        f", {_get_target_label(builder.targets[0]) or 'the true class'} in colour"
        if extra_handles
        else ""
    )
    networks = backbone if len(epochs) > 1 else builder.describe_checkpoint(backbone)
    return builder.finish_figure(
        f"{experiment}: {networks}, one line per run{coloured}",
        f"{builder.levels.description} One line per run{coloured}.",
        extra_handles=extra_handles + style.build_chance_handles(),
    )
