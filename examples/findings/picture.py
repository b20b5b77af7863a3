"""Draw the picture of docs/findings.md from the tables in docs/findings/."""

from itertools import product

import matplotlib
from collect import FINDINGS_DIRECTORY
from matplotlib.figure import Figure
from page import RIVALS, RIVALS_MEASURES, read_table

from parafovea.experiments.registry import RADII
from parafovea.figures import style


@matplotlib.rc_context(style.RC_PARAMS)
def draw_rivals_figure() -> None:
    table = read_table(RIVALS, "measures")
    backbones = table.backbone.unique()
    systems = list(table.system.unique())
    runs = table.set_index(["backbone", "experiment", "measure", "system"]).value.sort_index()
    figure = Figure((8, 3.6), layout="constrained")
    grid = figure.subplots(len(backbones), len(RIVALS_MEASURES), sharex="col", sharey=True)
    for axes, (backbone, (label, measure)) in zip(
        grid.flat, product(backbones, RIVALS_MEASURES.items()), strict=True
    ):
        for row, system in enumerate(systems):
            values = runs[backbone, *measure, system]
            colour = "navy" if system == "texture" else "0.3"
            axes.plot(values, [row + 0.25] * len(values), ".", color=colour, ms=2, alpha=0.5)
            axes.plot(values.mean(), row, "o", color=colour, ms=4.5)
        axes.axvline(runs[backbone, *measure, "reference"].mean(), **style.CHANCE_STYLE)
        if "aperture" in measure:
            axes.axvline(RADII.reference_crossover[0], color="firebrick", linewidth=0.9)
        axes.set(xlabel=label, ylabel=backbone, ylim=(len(systems) - 0.4, -0.6))
        axes.set_yticks(range(len(systems)), systems)
        axes.label_outer()
    figure.savefig(FINDINGS_DIRECTORY / f"{RIVALS}.png", dpi=130)


if __name__ == "__main__":
    draw_rivals_figure()
