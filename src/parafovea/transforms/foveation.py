"""The public constructors of transform modules, for users' own programs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from parafovea.errors import ParafoveaError
from parafovea.schema import list_keys, parse_field
from parafovea.transforms.geometry import MAX_SCALE, MIN_SCALE, PAPER_SCALE, Shape
from parafovea.transforms.kinds import (
    FoveatedBlur,
    Prerendered,
    Texture,
    UniformBlur,
    get_transform_class,
    read_transform,
)
from parafovea.transforms.module import TransformModule
from parafovea.transforms.viewing import ViewingGeometry, check_range

DEFAULT_CODEC = "builtin"
STUDY_ONLY_KEYS = {
    "match": "pass the fitted value, which is in `study.sigmas`",
    "noise_seed": "pass `seed` to each call",
}


class Foveation(TransformModule):
    """Renders images as peripheral vision encodes them.

    Args:
        scale: how fast pooling windows grow with eccentricity; 0 gives Reference.
        size: the output's short side in pixels; (height, width), to which the input is
            centre-cropped; or None to keep the input's size.
        codec: "builtin", "deza", a directory with the authors' two files, or retrained weights.
        field_of_view: degrees of visual angle across the output's short side; 26 by default.
        ppd: the output's pixels per degree, instead of `field_of_view`.
        same_noise: seed the noise from `seed` alone, so the output is continuous in the input.
        precision: "float32", "bfloat16", or "auto" for bfloat16 if the hardware supports it.
    """

    def __init__(
        self,
        scale: float = PAPER_SCALE,
        size: int | Shape | None = 256,
        codec: str | Path = DEFAULT_CODEC,
        *,
        field_of_view: float | None = None,
        ppd: float | None = None,
        same_noise: bool = False,
        precision: str = "auto",
    ) -> None:
        if scale != 0:
            check_range("scale, unless it is 0,", scale, MIN_SCALE, MAX_SCALE)
        texture = Texture(transform="texture", scale=float(scale))
        viewing = _build_viewing_geometry(size, field_of_view, ppd)
        super().__init__(texture, viewing, codec, same_noise, precision)


def build_transform(
    name: str,
    *,
    size: int | Shape | None = 256,
    codec: str | Path = DEFAULT_CODEC,
    field_of_view: float | None = None,
    ppd: float | None = None,
    same_noise: bool = False,
    precision: str = "auto",
    **settings: Any,
) -> TransformModule:
    """Build a module that applies any transform, and is called like `Foveation`.

    Args:
        name: a `transform` of a study file, such as "geisler_perry" or "my.py:fade".
        size, codec, field_of_view, ppd, same_noise, precision: as for `Foveation`.
        settings: the transform's keys in a study file. `input` is "source" by default.
            "foveated_blur" takes `sigma`, a list with a value in pixels for each ring.
    """
    transform_class = get_transform_class(name)
    if transform_class is Prerendered:
        raise ParafoveaError(f"{name} reads a study's files, so it cannot be built as a module.")
    for key, remedy in STUDY_ONLY_KEYS.items():
        if key in settings:
            raise ParafoveaError(f"`{key}` applies only in a study: {remedy}.")
    if "input" in list_keys(transform_class):
        settings.setdefault("input", "source")
    ring_sigmas = []
    if transform_class is FoveatedBlur:  # a study always fits its sigmas, so it has no such key
        ring_sigmas = _parse_ring_sigmas(settings.pop("sigma", None))
        settings["match"] = "texture"
    transform = read_transform({**settings, "transform": name}).resolve_defaults(0, None)
    viewing = _build_viewing_geometry(size, field_of_view, ppd)
    return TransformModule(transform, viewing, codec, same_noise, precision, ring_sigmas)


def _build_viewing_geometry(
    size: Any, field_of_view: float | None, ppd: float | None
) -> ViewingGeometry:
    return ViewingGeometry(tuple(size) if isinstance(size, Sequence) else size, field_of_view, ppd)


def _parse_ring_sigmas(sigmas: Any) -> list[float]:
    if np.ndim(sigmas) != 1 or len(sigmas) == 0:
        raise ParafoveaError(
            f"foveated_blur needs sigma, a list with a value for each ring, not {sigmas!r}."
        )
    return [parse_field(UniformBlur, "sigma", float(sigma)) for sigma in sigmas]
