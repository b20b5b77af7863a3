"""Format rows of the statistics tables as numbers and sentences."""

import math
from collections.abc import Iterable

from parafovea.analysis import names
from parafovea.analysis.forecast import TRAINING_LIMIT
from parafovea.analysis.interval import ALPHA, format_variance_sources
from parafovea.readers.tables import Row

UNIT_SUFFIXES = {names.POINTS: " points", names.AREA: " of the area", names.DEGREES: "°"}


def format_number(value: float, decimals: int = 2) -> str:
    """Use a typographic minus and no negative zero. NaN gives an empty string."""
    if math.isnan(value):
        return ""
    return f"{round(value, decimals) + 0.0:.{decimals}f}".replace("-", "−")


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"


def format_list(items: Iterable[object]) -> str:
    *leading, last = map(str, items)
    return f"{', '.join(leading)} and {last}" if leading else last


def join_sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def choose_decimals(unit: str, magnitude: float = 0) -> int:
    return 2 if unit in (names.POINTS, names.DEGREES) or abs(magnitude) >= 1 else 3


def append_unit(number: str, unit: str) -> str:
    if (number, unit) == ("1", names.POINTS):
        return "1 point"
    return number + UNIT_SUFFIXES.get(unit, f" {unit}".rstrip())


def format_interval(low: float, high: float, unit: str) -> str:
    """Add decimals if a bound would round to 0, which would hide its sign."""
    if math.isnan(low):
        return ""
    decimals = choose_decimals(unit, (low + high) / 2)
    while decimals < 6 and not (round(low, decimals) and round(high, decimals)):
        decimals += 1
    return f"[{format_number(low, decimals)},\N{NO-BREAK SPACE}{format_number(high, decimals)}]"


def format_p_value(p: float) -> str:
    if p < ALPHA <= round(p, 3):
        return "< .05"
    if p < 0.001:
        return "< .001"
    if p > 0.999:
        return "> .999"
    return f"= {p:.3f}".replace("0.", ".")


def is_significant(test: Row) -> bool:
    return bool(test["boot_low"] > 0 or test["boot_high"] < 0)


def describe_pairwise_test(test: Row) -> str:
    """The conclusion, the interval and p all come from one test."""
    a, b = test["a"], test["b"]
    if math.isnan(test["boot_low"]):
        return f"{a} and {b} cannot be compared: {test['note']}."
    mean = test["mean_diff"]
    unit = test["unit"]
    conclusion = f"{a} and {b} did not clearly differ"
    if is_significant(test):
        conclusion = f"{a} was {'higher' if mean > 0 else 'lower'} than {b}"
    difference = append_unit(format_number(mean, choose_decimals(unit, mean)), unit)
    interval = format_interval(test["boot_low"], test["boot_high"], unit)
    return f"{conclusion}: Δ = {difference}, 95% CI {interval}, p {format_p_value(test['boot_p'])}."


def _format_approximate_count(count: int) -> str:
    """Round up to two significant digits, as a forecast is no more precise."""
    step = 10 ** max(0, len(str(count)) - 2)
    return f"{math.ceil(count / step) * step:,}"


def _describe_forecast(row: Row) -> str:
    if not row["limit"]:
        return ""
    effect = append_unit(f"{row['effect']:.3g}", row["unit"])
    goal = f"detect a difference of {effect}"
    if row["effect"] == row.get("margin"):
        goal = f"show equality within {effect}, if there is no true difference"
    if row["limit"] == "neither":
        return f"Neither runs nor images limit this: the study is already large enough to {goal}."
    if row["limit"] == TRAINING_LIMIT.limit:
        return f"Training images limit this: no number of runs or test images would {goal}."
    runs = f"{_format_approximate_count(row['runs_needed'])} runs"
    images = f"{_format_approximate_count(row['images_needed'])} test images"
    cause, required_size = {
        "runs": ("Runs limit", runs),
        "images": ("Test images limit", images),
        "both": ("Both runs and test images limit", f"{runs} with {images}"),
    }[row["limit"]]
    return f"{cause} this: about {required_size} would {goal}."


def list_remarks(row: Row) -> list[str]:
    """Return the sentences that qualify a row's verdict."""
    remarks = []
    if row.get("withdrawn"):
        last_verdict = f" Its last verdict was {row['verdict']}." if row["verdict"] else ""
        remarks.append(
            "Removed or changed after its results existed, so it still counts in the correction."
            + last_verdict
        )
    if row.get("after_results"):
        remarks.append("Added after its results existed.")
    if row.get("sample_grew"):
        remarks.append(
            "Runs or test images were added after its first result. The interval does not allow "
            "for that second look."
        )
    if row["note"]:
        remarks.append(f"Note: {row['note']}.")
    if row.get("covers"):
        remarks.append(f"The interval covers {format_variance_sources(row['covers'])}.")
    if row["fragile"]:
        remarks.append(f"Fragile: {row['fragile']}.")
    if not row.get("withdrawn") and (forecast := _describe_forecast(row)):
        remarks.append(forecast)
    return remarks
