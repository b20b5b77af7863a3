"""Image-quality scores."""

from parafovea.analysis.results import read_image_scores
from parafovea.analysis.sampling import ImageMeasure
from parafovea.figures import style
from parafovea.figures.builder import CaptionedFigure, FigureBuilder
from parafovea.quality.registry import METRICS
from parafovea.study.model import Study


def draw_scores(study: Study) -> CaptionedFigure:
    builder = FigureBuilder(study)
    systems = {
        names[0]: read_image_scores(study.paths.get_quality_file(rendering))
        for rendering, names in builder.group_by_rendering(study.scored_renderings).items()
    }
    axes = builder.create_wrapped_panels(
        len(METRICS), 5, (max(1.3, 0.6 + 0.1 * len(systems)), 1.25), 0.1, 0
    )
    for panel, (key, metric) in zip(axes, METRICS.items(), strict=True):
        for index, (name, scores) in enumerate(systems.items()):
            line_style = style.override_style(builder.styles[name], linestyle="none", markersize=4)
            builder.intervals.plot_points(panel, [index], [ImageMeasure(scores[key])], line_style)
        arrow = "↑" if metric.higher_is_similar else "↓"
        panel.set(
            title=f"{style.wrap_text(metric.label, 12)} {arrow}",
            xticks=[],
            xlim=(-0.6, len(systems) - 0.4),
        )
    image_count = len(next(iter(systems.values()))["mse"])
    summary = f"mean over {image_count} test images; arrows point towards Reference"
    return builder.finish_figure(
        f"Image quality: {summary}", f"Each system against Reference: {summary}.", systems
    )
