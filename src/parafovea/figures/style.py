"""One look for all figures: a fixed style per system, and shared axis decorations."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from parafovea.analysis.results import Floats
from parafovea.study.model import Study

RC_PARAMS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 9,
    "figure.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7.5,
    "legend.handlelength": 2.8,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.0,
    "legend.labelspacing": 0.3,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.2,
    "image.interpolation": "none",
    "pdf.fonttype": 42,  # editable text
    "text.parse_math": False,  # a class may be called $x$
    "axes.formatter.use_mathtext": False,
}

# Colour, dashes and marker all differ, so that systems stay apart in grayscale.
TRANSFORM_STYLES: dict[str, tuple[Any, ...]] = {
    "reference": ("darkorange", (0, (4, 1.5)), "o"),
    "texture": ("navy", "-", "s"),
    "uniform_blur": ("orchid", (0, (1, 1)), "^"),
    "foveated_blur": ("seagreen", (0, (4, 1, 1, 1)), "D"),
}
FALLBACK_STYLES = (
    ("firebrick", (0, (7, 1.5)), "v"),
    ("deepskyblue", (0, (2, 1.5)), "P"),
    ("black", (0, (3, 1, 1, 1, 1, 1)), "X"),
    ("goldenrod", (0, (6, 1, 2, 1)), "<"),
    ("teal", (0, (1, 2)), ">"),
    ("rebeccapurple", (0, (5, 3)), "*"),
    ("olive", (0, (2, 1, 5, 1)), "p"),
)
MAX_BANDS = 5  # systems whose intervals can be told apart in one panel
CHARACTER_WIDTH = 0.064  # inches, on the generous side
WORD_OVERFLOW = 1.25  # a word may exceed its line by this factor, as CHARACTER_WIDTH is generous
# A line may break after a space, a CJK character, or a separator within a name.
LINE_BREAK_PATTERN = re.compile(r"(?<=[ \u2e80-\u9fff])|(?<=[^\W_][-_/])(?=[^\W_])")
BAND_KEY_COLOUR = "0.82"
CHANCE_STYLE: dict[str, Any] = {
    "color": "0.45",
    "linewidth": 0.7,
    "linestyle": (0, (1, 2)),
    "zorder": 0,
}


def assign_system_styles(study: Study) -> dict[str, dict[str, Any]]:
    """The first system of each built-in transform has the authors' colour."""
    unused_styles = dict(TRANSFORM_STYLES)
    fallback_count = 0
    styles = {}
    for system in study.settings.systems:
        if not (style := unused_styles.pop(study.get_transform(system).transform, None)):
            cycle, index = divmod(
                fallback_count, len(FALLBACK_STYLES)
            )  # a reused colour gets another marker
            style = (
                FALLBACK_STYLES[index][0],
                *FALLBACK_STYLES[(index + cycle) % len(FALLBACK_STYLES)][1:],
            )
            fallback_count += 1
        styles[system] = dict(zip(("color", "linestyle", "marker"), style, strict=True))
    for system, colour in study.settings.figures.colours.items():
        styles[system]["color"] = colour
    return styles


def override_style(style: dict[str, Any], **changes: Any) -> dict[str, Any]:
    return style | changes


def get_bottom_panels(axes: list[Axes]) -> list[Axes]:
    """Return the lowest panel of each column."""
    grid = axes[0].get_gridspec()
    return axes[-grid.ncols :] if grid else axes


def truncate_text(text: str, max_length: int) -> str:
    """Elide the middle, since names often differ only in their ending, as those of a sweep do."""
    if len(text) <= max_length:
        return text
    tail_length = max_length // 3
    return f"{text[: max_length - tail_length - 1]}…{text[len(text) - tail_length :]}"


def wrap_text(text: str, width: int = 18, line_count: int = 3) -> str:
    """Wrap between words, to `width` characters. What does not fit is elided."""
    lines = [""]
    for word in LINE_BREAK_PATTERN.split(" ".join(text.split())):
        if lines[-1] and len(lines[-1] + word.rstrip()) > width and len(lines) < line_count:
            lines.append("")
        lines[-1] += word
    overflow_width = int(WORD_OVERFLOW * width)
    return "\n".join(
        truncate_text(line, width if LINE_BREAK_PATTERN.search(line[:-1]) else overflow_width)
        for line in map(str.rstrip, lines)
    )


def estimate_word_width(labels: Iterable[str]) -> float:
    """Return the width of the longest word among `labels`, in inches."""
    words = (word.rstrip() for label in labels for word in LINE_BREAK_PATTERN.split(label))
    return CHARACTER_WIDTH * max(map(len, words))


def plot_mean(axes: Axes, x: ArrayLike, means: Floats, style: dict[str, Any]) -> None:
    axes.plot(x, means, markevery=max(1, len(means) // 17), **style)


def plot_band(axes: Axes, x: ArrayLike, low: Floats, high: Floats, style: dict[str, Any]) -> None:
    axes.fill_between(x, low, high, color=style["color"], alpha=0.13, linewidth=0)


def plot_runs(axes: Axes, x: ArrayLike, runs: Floats, style: dict[str, Any]) -> None:
    axes.plot(x, runs.T, color=style["color"], linewidth=0.6, alpha=0.7)


def format_accuracy_axis(axes: Axes, chance: float) -> None:
    axes.set_ylim(-2, 102)
    axes.axhline(chance, **CHANCE_STYLE)


def build_chance_handles() -> list[Artist]:
    return [Line2D([], [], label="chance", **CHANCE_STYLE)]


def show_image(axes: Axes, pixels: ArrayLike) -> None:
    axes.imshow(pixels)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def estimate_text_width(labels: Iterable[str]) -> float:
    """Return the width of the longest line among `labels`, in inches."""
    return 0.15 + CHARACTER_WIDTH * max(
        len(line) for label in labels for line in [*label.splitlines(), ""]
    )


def select_even_indices(count: int, max_count: int) -> list[int]:
    """Return at most `max_count` evenly spaced indices from 0 to `count` - 1."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int).tolist()
