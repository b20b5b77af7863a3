"""What the networks see: sample renderings and sample stimuli."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, product

from parafovea.analysis.results import Predictions, read_arrays
from parafovea.data.manifest import Manifest
from parafovea.data.store import ImageStore
from parafovea.figures import style
from parafovea.figures.builder import CaptionedFigure, FigureBuilder
from parafovea.figures.curves import LevelAxis
from parafovea.study.model import Study

CLASSES_PER_PAGE = 20
MAX_COLUMNS = 9


def draw_mosaic(study: Study) -> CaptionedFigure:
    manifest = Manifest.read(study.paths.manifest_file)
    class_count = len(manifest.classes)
    first, *others = batched(range(class_count), CLASSES_PER_PAGE, strict=False)
    pages = (_draw_mosaic_page(study, manifest, labels).figure for labels in others)
    drawing = _draw_mosaic_page(study, manifest, first)
    caption = drawing.caption
    if others:
        caption += f" These are the first {len(first)} classes; the PDF has all {class_count}."
    return replace(drawing, caption=caption, more_pages=pages)


def _draw_mosaic_page(study: Study, manifest: Manifest, labels: Sequence[int]) -> CaptionedFigure:
    """Bands of classes, each with a row per system."""
    builder = FigureBuilder(study)
    test_rows = manifest.get_split_indices("test")
    systems = builder.select_systems(study.settings.systems)
    rows = [test_rows[manifest.labels[test_rows] == label][0] for label in labels]
    left = builder.estimate_row_label_width(systems)
    columns = builder.choose_column_count(len(labels), 10, 0.8, left)
    bands = math.ceil(len(labels) / columns)
    side = min(1.4, 6.5 / columns)
    grid = builder.create_grid(
        bands * len(systems), columns, (side, side), 0.3 * bands, left, keep_aspect=True
    )
    for system_index, system in enumerate(systems):
        grid_rows = grid[system_index :: len(systems)]
        images = ImageStore(study.list_shard_files(system)).read(rows)
        for panel, label, pixels in zip(grid_rows.flat, labels, images, strict=False):
            style.show_image(panel, pixels)
            panel.set_title(
                "" if system_index else builder.wrap_to_panel(manifest.classes[label], 2, 7), size=7
            )
        for panel in grid_rows.flat[len(labels) :]:
            panel.remove()
        for grid_row in grid_rows:
            builder.set_row_label(grid_row[0], builder.get_label(system))
    return builder.finish_figure(
        "Test images as each system sees them",
        "The first test image of each class, fixated at the centre.",
    )


def draw_stimuli(study: Study, experiment: str, backbone: str) -> CaptionedFigure:
    builder = FigureBuilder(study)
    paths = {
        system: study.paths.get_predictions_file(experiment, backbone, system)
        for system in builder.select_systems(study.list_systems(backbone))
    }
    first = Predictions.read(next(iter(paths.values())))
    levels = LevelAxis(study, experiment, first.x, first.levels)
    left = builder.estimate_row_label_width(paths)
    fitting_count = int(((builder.settings.width or 8) - left) / 0.45)
    level_indices = style.select_even_indices(
        len(levels.x), min(MAX_COLUMNS, max(2, fitting_count))
    )
    grid_rows = list(product(paths, dict.fromkeys(first.conditions or [""])))
    grid = builder.create_grid(
        len(grid_rows), len(level_indices), (0.75, 0.75), 0.4, left, keep_aspect=True
    )
    for row, (system, condition) in zip(grid, grid_rows, strict=True):
        samples = read_arrays(paths[system], "samples")[0][first.get_level_slice(condition)]
        for panel, level in zip(row, level_indices, strict=True):
            style.show_image(panel, samples[level])
        builder.set_row_label(row[0], f"{builder.get_label(system)} {condition}")
    for panel, level in zip(grid[-1], level_indices, strict=True):
        panel.set_xlabel(levels.names[level])
    builder.figure.supxlabel(levels.label)
    level_summary = (
        f"{len(level_indices)} of the {len(levels.x)} levels"
        if len(level_indices) < len(levels.x)
        else "every level"
    )
    return builder.finish_figure(
        f"Stimuli of {experiment}", f"{levels.description} The first test image at {level_summary}."
    )
