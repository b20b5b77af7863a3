"""The layout of the pooling windows."""

import math

import numpy as np

from parafovea.figures.builder import CaptionedFigure, FigureBuilder, add_panel_grid
from parafovea.study.model import Study
from parafovea.transforms.windows import Windows, find_region_boundaries


def draw_layout(study: Study) -> CaptionedFigure:
    builder = FigureBuilder(study)
    windowed = [name for name, transform in study.renderings.items() if transform.window_scale]
    scales = sorted(
        {study.renderings[name].window_scale or 0 for name in builder.group_by_rendering(windowed)}
    )
    columns = builder.choose_column_count(len(scales), 3, 2.5, 0.8)
    builder.resize_figure(
        math.ceil(len(scales) / columns), columns, (2.5, 2.4), 0.2, 0.8, keep_aspect=True
    )
    axes = add_panel_grid(builder.figure, len(scales), columns)
    degrees = study.settings.field_of_view
    half_width = degrees / 2
    for panel, scale in zip(axes, scales, strict=True):
        windows = Windows((study.settings.image_size,) * 2, scale, field_of_view=degrees)
        zoom = max(1, 768 // study.settings.image_size)
        strongest = windows.find_dominant_windows(zoom)
        strengths = np.ma.masked_where(
            find_region_boundaries(strongest), windows.strengths[strongest]
        )
        image = panel.imshow(
            strengths,
            "YlGnBu",
            vmin=0,
            vmax=1,
            extent=(-half_width, half_width, -half_width, half_width),
            interpolation="antialiased",
        )
        panel.set_facecolor("black")
        panel.set(
            title=f"Scale {scale:g}: {len(windows.ring_indices)} windows",
            xlabel="Azimuth (°)",
            ylabel="Elevation (°)",
        )
    builder.figure.colorbar(image, ax=axes, label="Strength of the texture, α", shrink=0.8)
    return builder.finish_figure(
        "Pooling windows",
        "Outlines are where neighbouring windows are equally strong; the windows overlap.",
    )
