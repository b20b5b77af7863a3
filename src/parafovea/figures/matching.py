"""Rate-distortion curves."""

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from parafovea.analysis.results import Floats, StoredMatch
from parafovea.figures import style
from parafovea.figures.builder import CaptionedFigure, FigureBuilder
from parafovea.quality.registry import LEARNED_METRICS, METRICS
from parafovea.study.model import Study

SETTING_LABELS = {
    "sigma": "Blur σ (px)",
    "factor": "Factor on each ring's σ",
}


def _format_value_axis(axes: Axes, grid: Floats) -> None:
    """Use a linear or logarithmic scale, whichever spaces `grid` evenly."""
    grid = sorted(grid)  # type: ignore[assignment]
    if grid[-1] - grid[-2] > 1.01 * (grid[2] - grid[1]):
        if grid[0] > 0:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=grid[1], linscale=0.3)
    ticks = [grid[k] for k in style.select_even_indices(len(grid), 4)]
    axes.set_xticks(ticks, [f"{tick:,.0f}" if tick >= 100 else f"{tick:.2g}" for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.set_xlim(grid[0], grid[-1])


def draw_curves(study: Study) -> CaptionedFigure:
    builder = FigureBuilder(study)
    systems = [names[0] for names in builder.group_by_rendering(study.matched_renderings).values()]
    fits = {
        name: StoredMatch.read(study.paths.get_match_file(study.rendering_by_system[name]))
        for name in systems
    }
    cells = [(name, index) for name, fit in fits.items() for index in range(len(fit.regions))]
    styles = builder.styles
    targets = {name: str(study.get_transform(name).match_target) for name in fits}
    axes = builder.create_wrapped_panels(
        len(cells), 4 if len(cells) <= 16 else 5, (1.85, 1.95), left=0.2
    )
    for panel, (name, index) in zip(axes, cells, strict=True):
        fit = fits[name]
        ring = fit.regions[index]
        value = fit.fitted_values[index]
        panel.plot(fit.grid, fit.curves[index], **styles[name], markersize=2)
        line = style.override_style(styles[targets[name]], marker=None)
        panel.axhline(fit.target_scores[index], **line, linewidth=0.9)
        panel.plot(value, fit.matched_scores[index], "o", color="black", mfc="none", markersize=6)
        _format_value_axis(panel, fit.grid)
        label = builder.wrap_to_panel(builder.get_label(name))
        digits = 2 if value < 100 else 0
        region = "whole image" if ring == "all" else f"ring {ring}"
        panel.set(
            title=f"{label}\n{region}: {value:,.{digits}f}",
            xlabel=builder.wrap_to_panel(SETTING_LABELS.get(fit.setting, fit.setting)),
            ylabel=METRICS[fit.metric].label,
            ylim=(0, 1.03 if fit.metric == "ssim" else None),
        )
    handle = Line2D(
        [], [], marker="o", color="black", mfc="none", ms=6, linestyle="none", label="fitted value"
    )
    remarks = {
        "Curves: the metric between the transform's input and its result. Horizontal lines: the "
        "system to match.": True,
        "Rings are fitted together on the composed image, and their curves are of a uniform "
        "blur, so a ring's σ can lie off its curve.": any(
            len(f.regions) > 1 for f in fits.values()
        ),
        "Curves of LPIPS and DISTS may be of some images and fits are of all, so a fitted "
        "value can lie off its curve.": any(f.metric in LEARNED_METRICS for f in fits.values()),
    }
    split = "validation" if study.fingerprints.dataset.image_counts["val"] else "test"
    return builder.finish_figure(
        f"Rate-distortion matching on the {split} split",
        " ".join(remark for remark, applies in remarks.items() if applies),
        dict.fromkeys([*targets.values(), *fits]),
        [handle],
    )
