"""Confusion matrices."""

import math

import numpy as np

from parafovea.analysis.results import Floats
from parafovea.experiments.registry import GENERALIZATION
from parafovea.figures import style
from parafovea.figures.builder import CaptionedFigure, FigureBuilder, add_panel_grid
from parafovea.readers.comparisons import read_comparison
from parafovea.study.model import Study

MAX_CLASS_LABELS = 30
MAX_GRID_CELLS = 3000  # along a side of the grid; beyond that, neighbouring classes are pooled
LABEL_HEIGHT = 0.115  # inches
COLORBAR_LABEL = "Share of the true class (%)"


def compute_confusions(labels: np.ndarray, predicted: np.ndarray) -> Floats:
    """Return (true, predicted) in percent of the true class. `predicted` is (run, image)."""
    class_count = int(labels.max()) + 1
    cell_indices = (labels * class_count + predicted).ravel()
    counts = np.bincount(cell_indices, minlength=class_count**2).reshape(class_count, class_count)
    return np.asarray(100 * counts / counts.sum(1, keepdims=True))


def _read_matrices(
    builder: FigureBuilder, backbone: str, pool_size: int = 1
) -> dict[str, dict[str, Floats]]:
    """Return matrices by training system, then by test system, with `pool_size` classes a cell."""
    systems = builder.select_systems(builder.study.list_systems(backbone))
    matrices = {}
    for system, measures in read_comparison(
        builder.study, GENERALIZATION, backbone, systems
    ).systems.items():
        results = measures.results
        by_test_set = (results.get_predicted_classes(measures.epochs) // pool_size).swapaxes(0, 1)
        matrices[system] = {
            level: compute_confusions(results.labels // pool_size, predicted)
            for level, predicted in zip(results.levels, by_test_set, strict=True)
        }
    return matrices


def draw_matrices(study: Study, backbone: str) -> CaptionedFigure:
    builder = FigureBuilder(study)
    class_count = len(study.classes)
    matrices = _read_matrices(builder, backbone)
    max_length = int(4 * (builder.settings.width or 6))
    classes = [style.truncate_text(name, max_length) for name in study.classes]
    side = max(
        0.7 if builder.is_narrow else 1.25, LABEL_HEIGHT * min(class_count, MAX_CLASS_LABELS)
    )
    label_width = style.estimate_text_width(classes)
    columns = builder.choose_column_count(len(matrices), 5, side / 0.8, 0.9 + label_width)
    rows = math.ceil(len(matrices) / columns)
    builder.resize_figure(rows, columns, (side, side), left=0.9 + label_width, keep_aspect=True)
    label_row_count = 2 if rows * columns > len(matrices) else 1
    height = builder.figure.get_figheight() + 0.3 * rows + label_width * label_row_count - 0.2
    builder.figure.set_figheight(height)
    axes = add_panel_grid(builder.figure, len(matrices), columns, sharex=True, sharey=True)
    step = math.ceil(class_count / max(1, int(0.95 * builder.panel_width / LABEL_HEIGHT)))
    for panel, system in zip(axes, matrices, strict=True):
        # A fixed aspect would keep the layout from making room for long names.
        image = panel.imshow(matrices[system][system], "Blues", vmin=0, vmax=100, aspect="auto")
        panel.set_xticks(range(0, class_count, step), classes[::step], rotation=90)
        panel.set_yticks(range(0, class_count, step), classes[::step])
        panel.set_title(builder.wrap_to_panel(builder.get_label(system), 2))
        panel.spines[:].set_visible(True)
    builder.figure.colorbar(image, ax=axes, label=COLORBAR_LABEL, shrink=min(0.9, 2 / rows))
    suffix = f" (one in {step} is named)" if step > 1 else ""
    builder.figure.supxlabel(f"Predicted class{suffix}")
    for panel in axes[::columns]:
        panel.set_ylabel("True class")
    return builder.finish_figure(
        f"Confusions: {builder.describe_checkpoint(backbone)}",
        f"Responses to each system's own test images. {builder.describe_values(backbone)}",
    )


def draw_grid(study: Study, backbone: str) -> CaptionedFigure:
    builder = FigureBuilder(study)
    classes = study.classes
    pool_size = math.ceil(len(classes) * len(study.rendering_by_system) / MAX_GRID_CELLS)
    matrices = _read_matrices(builder, backbone, pool_size)
    test_sets = builder.group_by_rendering(study.renderings)
    trained = builder.wrap_tick_labels([builder.get_label(system) for system in matrices], 18)
    tested = builder.wrap_tick_labels(
        [", ".join(map(builder.get_label, names)) for names in test_sets.values()], 18
    )
    left = 1.0 + style.estimate_text_width(trained)
    top = 0.3 + style.estimate_text_width(tested)
    side = min(1.3, 5.5 / len(test_sets))
    builder.resize_figure(
        len(matrices), len(test_sets), (max(side, 0.35),) * 2, top, left, keep_aspect=True
    )
    axes = builder.figure.subplots()
    tiles = np.block(
        [[by_test_set[name] for name in test_sets] for by_test_set in matrices.values()]
    )
    image = axes.imshow(
        tiles, "Blues", vmin=0, vmax=100, extent=(0, len(test_sets), len(matrices), 0)
    )
    for axis, labels in ((axes.xaxis, tested), (axes.yaxis, trained)):
        axis.set_ticks(np.arange(len(labels)) + 0.5, labels)
        axis.set_ticks(range(len(labels) + 1), minor=True)
    axes.grid(which="minor", color="0.25", linewidth=0.6)
    axes.spines[:].set_visible(True)
    axes.tick_params(which="both", length=0, labeltop=True, labelbottom=False)
    axes.tick_params(
        "x", labelrotation=90 if style.estimate_text_width(tested) > builder.panel_width else 0
    )
    axes.xaxis.set_label_position("top")
    axes.set(xlabel="Tested on", ylabel="Trained on")
    builder.figure.colorbar(image, ax=axes, label=COLORBAR_LABEL, shrink=0.7)
    order = ", ".join(classes) if len(classes) <= MAX_CLASS_LABELS else "that of the manifest"
    return builder.finish_figure(
        f"Confusions, trained × tested: {builder.describe_checkpoint(backbone)}",
        "A confusion matrix for each system's networks on each set of test images, pooled over "
        f"runs. Rows are the true class and columns the predicted one, in this order: {order}."
        + (f" Each cell pools {pool_size} classes." if pool_size > 1 else ""),
    )
