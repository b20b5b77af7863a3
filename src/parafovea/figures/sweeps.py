"""Each measure against the value of a swept setting."""

from collections import defaultdict

from matplotlib.lines import Line2D

from parafovea.analysis import names
from parafovea.figures import style
from parafovea.figures.builder import CaptionedFigure, FigureBuilder
from parafovea.readers.comparisons import read_comparison
from parafovea.study.model import Study

MAX_REFERENCE_LINES = 4  # systems outside any sweep that can be told apart in one panel


def draw_measures(study: Study, backbone: str) -> CaptionedFigure:
    builder = FigureBuilder(study)
    systems = builder.select_systems(study.list_systems(backbone))
    sweeps: dict[str, dict[str, dict[float, str]]] = defaultdict(lambda: defaultdict(dict))
    for system in study.list_systems(backbone):
        if sweep_point := study.settings.systems[system].swept:
            sweeps[sweep_point.key][sweep_point.group][sweep_point.value] = system
    unswept_systems = [system for system in systems if not study.settings.systems[system].swept]
    if len(unswept_systems) > MAX_REFERENCE_LINES:
        unswept_systems = []
    group_styles = {
        group: builder.styles[next(iter(members.values()))]
        for groups in sweeps.values()
        for group, members in groups.items()
    }
    comparisons = {
        name: read_comparison(study, name, backbone) for name in study.settings.experiments
    }
    cells = [
        (key, experiment, measure)
        for key in sweeps
        for experiment, comparison in comparisons.items()
        for measure in comparison.measure_names
        if measure not in names.CROSS_SYSTEM_MEASURES
    ]
    axes = builder.create_wrapped_panels(len(cells), 4, (1.9, 1.8), left=0.2)
    for panel, (key, experiment, name) in zip(axes, cells, strict=True):
        comparison = comparisons[experiment]
        for group, members in sweeps[key].items():
            values = sorted(members)
            measures = [comparison.get_measure(name, members[value]) for value in values]
            builder.intervals.plot_points(panel, values, measures, group_styles[group])
        x_limits = panel.get_xlim()
        for system in unswept_systems:
            line = style.override_style(builder.styles[system], marker=None, linewidth=0.8)
            measures = [comparison.get_measure(name, system)] * len(x_limits)
            builder.intervals.plot_curve(panel, x_limits, measures, line)
        label = names.format_measure_heading(name, comparison.get_measure(name, systems[0]).unit)
        panel.set(
            xlim=x_limits,
            title=builder.wrap_to_panel(experiment),
            xlabel=builder.wrap_to_panel(key),
            ylabel=style.wrap_text(label, 20 if builder.is_narrow else 24),
        )
    extra_handles = [
        Line2D([], [], label=style.wrap_text(group, 20 if builder.is_narrow else 32), **line_style)
        for group, line_style in group_styles.items()
    ]
    return builder.finish_figure(
        f"Sweeps: {builder.describe_checkpoint(backbone)}",
        builder.describe_values(backbone)
        + (" Horizontal lines are the systems outside any sweep." if unswept_systems else ""),
        unswept_systems,
        extra_handles,
    )
