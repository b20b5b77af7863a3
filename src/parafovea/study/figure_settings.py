"""The appearance of a study's figures. No result depends on these settings."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib.util import find_spec

from parafovea.errors import format_choice_error, format_suggestion
from parafovea.schema import ErrorCollector, setting

WIDTH_RANGE = (2, 30)  # inches


@dataclass(frozen=True, kw_only=True)
class FigureSettings:
    width: float | None = None  # inches; by default, what the panels need
    dpi: int = setting(300, ge=50, le=600)
    titles: bool = True
    systems: tuple[str, ...] = ()  # by default all
    labels: Mapping[str, str] = setting({})
    colours: Mapping[str, str | None] = setting({})  # YAML parses an unquoted #1f77b4 as None

    def check_references(self, systems: Collection[str]) -> None:
        errors = ErrorCollector()
        if self.width is not None and not WIDTH_RANGE[0] <= self.width <= WIDTH_RANGE[1]:
            errors.add_error(
                "width", "is in inches, and must lie from {} to {}".format(*WIDTH_RANGE)
            )
        for key in ("systems", "labels", "colours"):
            for name in getattr(self, key):
                if name not in systems:
                    errors.add_error(key, format_choice_error(name, systems))
        for name, colour in self.colours.items():
            if message := _describe_colour_error(colour):
                errors.add_error(f"colours.{name}", message)
        errors.raise_errors()


def _describe_colour_error(colour: str | None) -> str:
    if not colour:
        return 'is empty. YAML takes # for a comment, so write "#1f77b4" in quotes.'
    if re.fullmatch("#[0-9a-fA-F]{6}", colour):
        return ""
    if not find_spec("matplotlib"):  # Snakemake's own Python; every job checks again
        return ""
    from matplotlib import colors

    if colors.is_color_like(colour):
        return ""
    suggestion = format_suggestion(colour, colors.CSS4_COLORS)
    return f"{colour!r} is not a colour that Matplotlib knows.{suggestion}"
