"""Parse the geometry and KEY=VALUE options of `parafovea render`."""

import re
from collections.abc import Iterable

from parafovea.errors import ParafoveaError
from parafovea.transforms.geometry import Shape
from parafovea.transforms.viewing import ViewingGeometry, check_range, compute_pixels_per_degree


def parse_size(text: str) -> int | Shape | None:
    """Return the short side, (height, width) for "WIDTHxHEIGHT", or None for "0"."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×]\s*(\d{1,9})\s*)?", text)
    if not match:
        raise ParafoveaError(f"--size must be like 256 or 1920x1080, not {text!r}.")
    if match[2]:
        return int(match[2]), int(match[1])
    return int(match[1]) or None


def compute_screen_ppd(
    size: int | Shape | None, width_cm: float | None, distance_cm: float | None, pixels: int | None
) -> float | None:
    """Return the screen's pixels per degree, or None if no screen option was given."""
    if width_cm is None and distance_cm is None and pixels is None:
        return None
    if pixels is None and isinstance(size, tuple):
        pixels = size[1]
    if width_cm is None or distance_cm is None or pixels is None:
        raise ParafoveaError(
            "A screen needs --screen-width, --viewing-distance, and its width in pixels: "
            "--screen-pixels, or --size WIDTHxHEIGHT if the images fill it."
        )
    check_range("--screen-width, in cm,", width_cm, 1, 10_000)
    check_range("--viewing-distance, in cm,", distance_cm, 3, 10_000)
    return compute_pixels_per_degree(pixels, width_cm, distance_cm)


def build_viewing(
    size: int | Shape | None, fov: float | None, ppd: float | None, screen_ppd: float | None
) -> ViewingGeometry:
    if [fov, ppd, screen_ppd].count(None) < 2:
        raise ParafoveaError(
            "Give one of --fov, --ppd and --screen-width: each determines the others."
        )
    return ViewingGeometry(size, fov, ppd if screen_ppd is None else screen_ppd)


def parse_assignment(text: str) -> tuple[str, str]:
    key, separator, value = (part.strip() for part in text.partition("="))
    if not (key and separator):
        raise ParafoveaError(f"{text!r} must have the form KEY=VALUE.")
    return key, value


def parse_setting_grid(assignments: Iterable[str]) -> dict[str, list[str]]:
    """Group the distinct values of KEY=VALUE strings by key."""
    grid: dict[str, list[str]] = {}
    for key, value in dict.fromkeys(map(parse_assignment, assignments)):
        grid.setdefault(key, []).append(value)
    return grid
