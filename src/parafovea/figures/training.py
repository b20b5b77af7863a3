"""Learning curves, and the first layer's filters."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from parafovea.analysis.results import Floats
from parafovea.figures import style
from parafovea.figures.builder import CaptionedFigure, FigureBuilder
from parafovea.io import hdf5
from parafovea.readers.results import read_histories
from parafovea.study.model import Study

CURVE_LABELS = ("Training loss (nats)", "Validation loss (nats)", "Validation accuracy (%)")
MAX_FILTERS = 64
MAX_EPOCHS = 8


def _add_chance_lines(study: Study, by_curve: Sequence[Sequence[Axes]]) -> None:
    chance_loss = math.log(len(study.classes))
    for panels in by_curve[:2]:
        # BatchNorm's first epochs can give losses in the thousands, which would flatten the rest.
        final_losses = [
            np.asarray(line.get_ydata())[-1] for panel in panels for line in panel.lines
        ]
        for panel in panels:
            panel.axhline(chance_loss, **style.CHANCE_STYLE)
        top = min(max(panel.get_ylim()[1] for panel in panels), 2 * max(chance_loss, *final_losses))
        for panel in panels:
            panel.set_ylim(0, top)
    for panel in by_curve[2]:
        style.format_accuracy_axis(panel, 100 / len(study.classes))
    for panel in chain(*by_curve):
        panel.locator_params("x", integer=True, nbins=5)


def draw_learning(study: Study, backbone: str) -> CaptionedFigure:
    builder = FigureBuilder(study)
    systems = builder.select_systems(study.settings.systems)
    axes = builder.create_wrapped_panels(3, 3, (2.15, 1.5 if builder.is_narrow else 2.0))
    has_bands = study.settings.runs > 1 and len(systems) <= style.MAX_BANDS
    for system in systems:
        for panel, runs, label in zip(
            axes, read_histories(study, backbone, system), CURVE_LABELS, strict=True
        ):
            epochs = range(runs.shape[1])
            style.plot_mean(panel, epochs, runs.mean(0), builder.styles[system])
            if has_bands:  # not a confidence interval, which over runs alone would be too narrow
                style.plot_band(panel, epochs, runs.min(0), runs.max(0), builder.styles[system])
            panel.set(xlabel="Epoch", ylabel=label)
    _add_chance_lines(study, [[panel] for panel in axes])
    caption = "Cross-entropy and accuracy after each epoch, as means over runs."
    extra_handles = style.build_chance_handles()
    if has_bands:
        caption += " Bands span the lowest to the highest run, and are no confidence intervals."
        label = f"range of {study.settings.runs} runs"
        extra_handles.append(Patch(color=style.BAND_KEY_COLOUR, label=label))
    return builder.finish_figure(f"Learning: {backbone}", caption, systems, extra_handles)


def draw_learning_runs(study: Study, backbone: str) -> CaptionedFigure:
    builder = FigureBuilder(study)
    labels = {
        system: builder.get_label(system)
        for system in builder.select_systems(study.settings.systems)
    }
    left = builder.estimate_row_label_width(labels)
    grid = builder.create_grid(len(labels), 3, (1.9, 1.05), 0.7, left, sharex=True)
    for row, system in zip(grid, labels, strict=True):
        for panel, runs in zip(row, read_histories(study, backbone, system), strict=True):
            style.plot_runs(panel, range(runs.shape[1]), runs, builder.styles[system])
        builder.set_row_label(row[0], labels[system])
    for column, label in zip(grid.T, CURVE_LABELS, strict=True):
        column[0].set_title(label if builder.panel_width > 1.6 else style.wrap_text(label, 10))
        column[-1].set_xlabel("Epoch")
    _add_chance_lines(study, list(grid.T))
    return builder.finish_figure(
        f"Learning: {backbone}, one line per run",
        "Cross-entropy and accuracy after each epoch, for every run.",
        extra_handles=style.build_chance_handles(),
    )


def _tile_filters(filters: Floats) -> Floats:
    """Tile (filter, 3, y, x) into one RGB image. Each is scaled by its largest weight."""
    filters = filters[:MAX_FILTERS].transpose(0, 2, 3, 1)
    scaled = 0.5 + filters / (2 * np.abs(filters).max((1, 2, 3), keepdims=True) + 1e-12)
    side = math.ceil(math.sqrt(len(filters)))
    tiles = np.pad(scaled, [(0, side**2 - len(filters)), (0, 1), (0, 1), (0, 0)], constant_values=1)
    return np.concatenate([np.concatenate(row, axis=1) for row in np.split(tiles, side)])[:-1, :-1]


def draw_filters(study: Study, backbone: str) -> CaptionedFigure:
    builder = FigureBuilder(study)
    saved_epochs = study.trained_backbones[backbone].saved_epochs
    systems = builder.select_systems(study.settings.systems)
    epochs = [
        saved_epochs[index] for index in style.select_even_indices(len(saved_epochs), MAX_EPOCHS)
    ]
    left = builder.estimate_row_label_width(systems)
    grid = builder.create_grid(len(systems), len(epochs), (1.1, 1.1), 0.3, left, keep_aspect=True)
    builder.figure.set_layout_engine("constrained", h_pad=0.1, w_pad=0.1)
    for row, system in zip(grid, systems, strict=True):
        with hdf5.open_file(study.paths.get_history_file(backbone, system, 0)) as file:
            by_epoch = dict(zip(file["checkpoint_epoch"][:], file["filters"][:], strict=True))
        for panel, epoch in zip(row, epochs, strict=True):
            style.show_image(
                panel,
                _tile_filters(by_epoch[epoch]) if len(by_epoch[epoch]) else np.ones((1, 1, 3)),
            )
            if not len(by_epoch[epoch]):
                panel.text(0, 0, "no convolution", ha="center")
            if system == systems[0]:
                panel.set_title(builder.wrap_to_panel(f"Epoch {epoch}"))
        builder.set_row_label(row[0], builder.get_label(system))
    return builder.finish_figure(
        f"First-layer filters: {backbone}, run 0",
        f"Up to {MAX_FILTERS} filters, each scaled by its largest weight; gray is zero.",
    )
