"""Accuracy on each system's test images."""

import math

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from parafovea.analysis.sampling import Measure
from parafovea.experiments.registry import GENERALIZATION
from parafovea.figures import style
from parafovea.figures.builder import CaptionedFigure, FigureBuilder
from parafovea.figures.curves import SMALL_PANEL_SIZE
from parafovea.readers.comparisons import read_comparison
from parafovea.study.model import Study

MAX_POINTS = 25  # more means than this are easier to read as a table
MIN_FONT_SIZE = 5  # points; a heat map with smaller cells shows colours alone
LEGEND_TITLE = "Trained on"
MARKER_LABELS = {"0.3": "own test images", "white": "others' test images"}  # by face colour


class GeneralizationFigureBuilder(FigureBuilder):
    def __init__(self, study: Study, backbone: str) -> None:
        super().__init__(study)
        systems = self.select_systems(study.list_systems(backbone))
        self.comparison = read_comparison(study, GENERALIZATION, backbone, systems)
        self.systems = self.comparison.systems
        self.test_sets = {
            rendering: ", ".join(map(self.get_label, names))
            for rendering, names in self.group_by_rendering(study.renderings).items()
        }
        self.chance = 100 / len(study.classes)

    def list_accuracies(self, system: str) -> list[Measure]:
        """Return the accuracy in percent on each test set."""
        return [self.systems[system].get_accuracy_on(name) for name in self.test_sets]

    def is_in_distribution(self, system: str, rendering: str) -> bool:
        return self.study.rendering_by_system[system] == rendering


def draw_accuracy(study: Study, backbone: str) -> CaptionedFigure:
    builder = GeneralizationFigureBuilder(study, backbone)
    title = f"Generalization: {builder.describe_checkpoint(backbone)}"
    if backbone in study.untrained_backbones:
        return _draw_one_network(builder, title, backbone)
    if len(builder.test_sets) * len(builder.systems) <= MAX_POINTS:
        return _draw_points(builder, title)
    return _draw_heatmap(builder, title)


def _draw_one_network(
    builder: GeneralizationFigureBuilder, title: str, backbone: str
) -> CaptionedFigure:
    """All systems share the network, so each has one row, for its own test images."""
    builder.resize_figure(1, 1, (4.2, 0), 0.55 + 0.3 * len(builder.systems))
    axes = builder.figure.subplots()
    for row, (system, measures) in enumerate(builder.systems.items()):
        line_style = style.override_style(builder.styles[system], linestyle="none", ms=5)
        accuracy = measures.get_accuracy_on(system)
        builder.intervals.plot_points(axes, [row], [accuracy], line_style, is_horizontal=True)
    labels = [style.wrap_text(builder.get_label(system), 20, 2) for system in builder.systems]
    axes.set_yticks(range(len(labels)), labels)
    axes.axvline(builder.chance, **style.CHANCE_STYLE)
    axes.set(xlim=(-2, 102), ylim=(len(labels) - 0.5, -0.5), xlabel="Accuracy (%)")
    caption = f"Accuracy on each system's test images. {builder.describe_values(backbone)}"
    return builder.finish_figure(title, caption, extra_handles=style.build_chance_handles())


def _draw_points(builder: GeneralizationFigureBuilder, title: str) -> CaptionedFigure:
    system_count = len(builder.systems)
    builder.resize_figure(
        1, len(builder.test_sets), (1.1, 2.7), margin=0.6 if builder.is_narrow else 0.3
    )
    axes = builder.figure.subplots()
    for index, system in enumerate(builder.systems):
        line_style = style.override_style(builder.styles[system], linestyle="none")
        colour = line_style["color"]
        accuracies = zip(builder.test_sets, builder.list_accuracies(system), strict=True)
        for set_index, (name, accuracy) in enumerate(accuracies):
            x = set_index + 0.75 * ((index + 0.5) / system_count - 0.5)
            runs = accuracy.run_values
            run_x = np.full(len(runs), x + 0.3 / system_count)
            axes.plot(run_x, runs, ".", color=colour, ms=2, alpha=0.5)
            face_colour = colour if builder.is_in_distribution(system, name) else "white"
            marker_style = {"mfc": face_colour, "ms": 4 if builder.is_narrow else 5, "zorder": 3}
            builder.intervals.plot_points(axes, [x], [accuracy], line_style | marker_style)
    style.format_accuracy_axis(axes, builder.chance)
    labels = list(builder.test_sets.values())
    if style.estimate_word_width(labels) > builder.panel_width:
        labels = [style.wrap_text(label, 18, 2) for label in labels]
        axes.set_xticks(range(len(labels)), labels, rotation=40, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(range(len(labels)), map(builder.wrap_to_panel, labels))
    axes.set_xticks(np.arange(len(builder.test_sets) - 1) + 0.5, minor=True)
    axes.grid(axis="x", which="minor", color="0.9")
    axes.set(xlim=(-0.5, len(builder.test_sets) - 0.5), xlabel="Tested on", ylabel="Accuracy (%)")
    caption = (
        "Each system's networks on its own test images (i.i.d., filled) and on those of the other "
        "transforms (o.o.d., open). Markers are means, and small dots are runs."
    )
    marker_handles = [
        Line2D([], [], color="0.3", marker="o", ms=5, mfc=face, linestyle="none", label=label)
        for face, label in MARKER_LABELS.items()
    ]
    extra_handles = [*marker_handles, *style.build_chance_handles()]
    return builder.finish_figure(title, caption, builder.systems, extra_handles, LEGEND_TITLE)


def _draw_heatmap(builder: GeneralizationFigureBuilder, title: str) -> CaptionedFigure:
    width = 18 if builder.is_narrow else 24
    trained = builder.wrap_tick_labels([builder.get_label(name) for name in builder.systems], width)
    tested = builder.wrap_tick_labels(builder.test_sets.values(), width)
    margin = 0.3 + style.estimate_text_width(tested)
    left = 0.8 + style.estimate_text_width(trained)
    builder.resize_figure(len(trained), len(tested), (0.4, 0.3), margin, left)
    axes = builder.figure.subplots()
    rows = map(builder.list_accuracies, builder.systems)
    means = np.array([[accuracy.value for accuracy in row] for row in rows])
    image = axes.imshow(means, "Blues", aspect="auto")
    size = min(7.0, 40 * builder.panel_width)
    for row, system in enumerate(builder.systems):
        for column, name in enumerate(builder.test_sets):
            colour = "white" if means[row, column] > means.min() + 0.6 * np.ptp(means) else "black"
            axes.text(
                column,
                row,
                f"{means[row, column]:.0f}",
                ha="center",
                va="center",
                color=colour,
                size=size,
                visible=size >= MIN_FONT_SIZE,
            )
            if builder.is_in_distribution(system, name):
                axes.add_patch(
                    Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, clip_on=False)
                )
    axes.set_xticks(range(len(tested)), tested, rotation=90)
    axes.set_yticks(range(len(trained)), trained)
    axes.set(xlabel="Tested on", ylabel="Trained on")
    axes.spines[:].set_visible(False)
    builder.figure.colorbar(image, ax=axes, label="Accuracy (%)", shrink=0.8)
    caption = (
        "Mean accuracy of each system's networks on its own test images (i.i.d., framed) and on "
        f"those of the other transforms (o.o.d.). Chance is {builder.chance:.3g}%."
    )
    frame_handle = Rectangle((0, 0), 1, 1, fill=False, label="own test images")
    return builder.finish_figure(title, caption, extra_handles=[frame_handle])


def draw_course(study: Study, backbone: str) -> CaptionedFigure:
    builder = GeneralizationFigureBuilder(study, backbone)
    size = SMALL_PANEL_SIZE if builder.is_narrow else (1.7, 1.9)
    axes = builder.create_wrapped_panels(len(builder.test_sets), 4, size, sharey=True)
    epochs = study.list_tested_epochs(GENERALIZATION, backbone)
    comparisons = [builder.comparison.select_epoch(epoch) for epoch in epochs]
    positions = np.arange(len(epochs))
    step = math.ceil(len(epochs) / (4 if builder.is_narrow else 6))
    for panel, (name, names) in zip(axes, builder.test_sets.items(), strict=True):
        for index, system in enumerate(builder.systems):
            accuracies = [item.systems[system].get_accuracy_on(name) for item in comparisons]
            x = positions + 0.3 * ((index + 0.5) / len(builder.systems) - 0.5)
            builder.intervals.plot_points(panel, x.tolist(), accuracies, builder.styles[system])
        panel.set_xticks(positions[::step], map(str, epochs[::step]))
        panel.set_title(builder.wrap_to_panel(f"Tested on {names}"))
        style.format_accuracy_axis(panel, builder.chance)
    for panel in style.get_bottom_panels(axes):
        panel.set_xlabel("Checkpoint (epoch)")
    builder.figure.supylabel("Accuracy (%)")
    return builder.finish_figure(
        f"Generalization over training: {backbone}",
        "Accuracy on each transform's test images, at every checkpoint.",
        builder.systems,
        style.build_chance_handles(),
        LEGEND_TITLE,
    )
