"""The names and labels of measures. Imports only the standard library."""

from collections.abc import Collection

from parafovea.experiments.units import AREA, DEGREES

CROSS_SYSTEM_MEASURES = ("ood", "cost")  # these are measured on another system's images
GENERALIZATION_MEASURES = ("iid", *CROSS_SYSTEM_MEASURES)
# Targets whose curves cross: the one that rises with x, then the one that falls.
CROSSING_TARGETS = (("foveal", "peripheral"), ("window", "scotoma"))

POINTS = "points"  # percentage points

MEASURE_LABELS = {
    "iid": "accuracy",
    "ood": "accuracy on the other's images",
    "cost": "cost of the other's images",
    "auc": "AUC",
    "retention": "retention",
    "crossover": "cross-over",
    "crossover_degrees": "cross-over as a radius",
}


def get_measure_label(measure: str) -> str:
    if measure in MEASURE_LABELS:
        return MEASURE_LABELS[measure]
    summary, _, target = measure.partition("_")
    return f"{target} {MEASURE_LABELS[summary]}" if summary in MEASURE_LABELS else measure


def format_measure_heading(measure: str, unit: str) -> str:
    """Return the label with its unit, for a column or an axis of the measure's own values."""
    unit_label = {POINTS: "%", AREA: "of the area", DEGREES: "°"}.get(unit, unit)
    label = get_measure_label(measure)
    return f"{label} ({unit_label})" if unit_label else label


def append_target(summary: str, target: str) -> str:
    return summary if target == "label" else f"{summary}_{target}"


def find_crossing_targets(targets: Collection[str]) -> tuple[str, str] | None:
    return next((pair for pair in CROSSING_TARGETS if set(pair) <= set(targets)), None)


def list_curve_measures(targets: Collection[str], x_unit: str) -> list[str]:
    """List the measures of an experiment that gives a curve for each of these targets."""
    names = [
        append_target(summary, target) for summary in ("auc", "retention") for target in targets
    ]
    if find_crossing_targets(targets):
        names.append("crossover")
        if x_unit == AREA:
            names.append("crossover_degrees")
    return names
