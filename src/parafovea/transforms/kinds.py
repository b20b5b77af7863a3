"""Every kind of transform, as one dataclass each. `declaration.py` has their base classes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from parafovea import plugins
from parafovea.errors import format_choice_error
from parafovea.schema import Params, SettingsError, parse_settings, setting
from parafovea.transforms.declaration import KINDS, Adjustable, InputType, Transform
from parafovea.transforms.geometry import (
    MAX_SCALE,
    MIN_SCALE,
    PAPER_SCALE,
    compute_cutoff_frequency,
)

MIN_SAMPLES = 16
MAX_SAMPLES = 10_000_000


@dataclass(frozen=True, kw_only=True)
class Source(Transform, name="source"):
    factory = "rendering:build_identity"
    follows_fixation = False

    def describe_method(self, fitted: Sequence[float]) -> str:
        return "the original images were used without any transform"


@dataclass(frozen=True, kw_only=True)
class Reference(Transform, name="reference"):
    factory = "encoded:build_reference"
    needs_codec = True
    follows_fixation = False

    def describe_method(self, fitted: Sequence[float]) -> str:
        return "the reconstructions were used without further change"


REFERENCE = Reference(transform="reference")


@dataclass(frozen=True, kw_only=True)
class Texture(Transform, name="texture"):
    scale: float = setting(PAPER_SCALE, ge=0, le=MAX_SCALE, in_cache_key="always")
    noise_seed: int | None = setting(None, ge=0)

    factory = "encoded:build_texture"
    needs_codec = True

    @property
    def window_scale(self) -> float:
        return self.scale

    def resolve_defaults(self, seed: int, target: Transform | None) -> Transform:
        if self.scale == 0:
            return REFERENCE
        if self.scale < MIN_SCALE:
            raise SettingsError(("scale", f"must be 0 or at least {MIN_SCALE}"))
        return self if self.noise_seed is not None else replace(self, noise_seed=seed)

    def describe_method(self, fitted: Sequence[float]) -> str:
        return (
            f"the periphery was replaced by texture with s = {self.scale:g} "
            f"(noise seed {self.noise_seed})"
        )


@dataclass(frozen=True, kw_only=True)
class _Blur(Adjustable):
    # The papers' kernel gains a whole tap at each half pixel of σ. A faded one gains it gradually.
    kernel: Literal["whole", "faded"] | None = None

    adjusted_key = "sigma"

    @property
    def is_faded(self) -> bool:
        return self.kernel == "faded" if self.kernel else self.metric != "ssim"

    @property
    def is_discontinuous(self) -> bool:
        return self.is_by_ring or not self.is_faded

    def list_candidates(self, side: int, field_of_view: float) -> list[float]:
        return [0, *(2 ** (step / 2) * side / 256 for step in range(-2, 15))]

    def _format_sigmas(self, values: Sequence[float]) -> str:
        sigmas = ", ".join(f"{sigma:.2f}" for sigma in values)
        return f"σ = {sigmas} px (kernel radius 2σ{'' if self.is_faded else ', rounded up'})"


@dataclass(frozen=True, kw_only=True)
class UniformBlur(_Blur, name="uniform_blur"):
    sigma: float | None = setting(None, ge=0, le=1000)

    factory = "blur_controls:build_uniform_blur"
    follows_fixation = False

    def describe_method(self, fitted: Sequence[float]) -> str:
        sigma = self._format_sigmas([self.get_adjusted_value(fitted)])
        return self._describe_effect(f"blurred uniformly by a Gaussian of {sigma}")


@dataclass(frozen=True, kw_only=True)
class FoveatedBlur(_Blur, name="foveated_blur"):
    scale: float | None = setting(None, ge=MIN_SCALE, le=MAX_SCALE)

    factory = "blur_controls:build_foveated_blur"
    is_by_ring = True

    @property
    def window_scale(self) -> float | None:
        return self.scale

    def to_uniform(self) -> Adjustable:
        shared = {"match": self.match, "metric": self.metric, "kernel": self.kernel}
        return parse_settings(UniformBlur, {"transform": "uniform_blur", **shared})

    def resolve_defaults(self, seed: int, target: Transform | None) -> Self:
        scale = self.scale or (target and target.window_scale) or PAPER_SCALE
        return replace(super().resolve_defaults(seed, target), scale=scale)

    def describe_method(self, fitted: Sequence[float]) -> str:
        return self._describe_effect(
            "left sharp at the fovea and blurred in concentric rings (scaling factor "
            f"{self.scale:g}), from the innermost outwards by Gaussians of "
            f"{self._format_sigmas(fitted)}"
        )


@dataclass(frozen=True, kw_only=True)
class GeislerPerry(Adjustable, name="geisler_perry"):
    strength: float | None = setting(None, ge=0, le=1e6)  # it divides every cut-off

    factory = "geisler_perry:build_geisler_perry"
    adjusted_key = "strength"
    unmatched_default = 1.0

    def list_candidates(self, side: int, field_of_view: float) -> list[float]:
        """The strongest value leaves the fovea only two cycles per image."""
        strongest = compute_cutoff_frequency(0.0) * field_of_view / 2
        return [0, *(strongest / 2**step for step in range(round(math.log2(4 * side)), -1, -1))]

    def describe_method(self, fitted: Sequence[float]) -> str:
        return self._describe_effect(
            "low-pass filtered at each pixel to the highest frequency visible at its eccentricity "
            f"(Geisler & Perry, 1998), divided by {self.get_adjusted_value(fitted):.3g}"
        )


@dataclass(frozen=True, kw_only=True)
class LogPolar(Adjustable, name="log_polar"):
    samples: float | None = setting(None, ge=MIN_SAMPLES, le=MAX_SAMPLES)
    a: float = setting(0.5, ge=0.01, le=100)  # degrees; samples are even in ln(e + a)

    factory = "log_polar:build_log_polar"
    adjusted_key = "samples"
    unmatched_default = 4096.0

    @property
    def is_discontinuous(self) -> bool:
        """The wedge count is an integer."""
        return True

    def list_candidates(self, side: int, field_of_view: float) -> list[float]:
        doublings = int(math.log2(min(16 * side**2, MAX_SAMPLES) / MIN_SAMPLES))
        return [MIN_SAMPLES * 2.0**step for step in range(doublings, -1, -1)]

    def describe_method(self, fitted: Sequence[float]) -> str:
        return self._describe_effect(
            f"resampled evenly in angle and in ln(eccentricity + {self.a:g}°), with "
            f"{self.get_adjusted_value(fitted):,.0f} samples in the largest circle "
            "that the image held, and mapped back to pixels by bilinear interpolation"
        )


@dataclass(frozen=True, kw_only=True)
class Prerendered(Transform, name="prerendered"):
    path: str = setting(path_type="images")

    factory = "rendering:build_identity"
    is_per_image = False  # the source's name selects the file
    follows_fixation = False

    @property
    def input_type(self) -> InputType:
        return "files"

    @property
    def image_directory(self) -> str:
        return self.path

    def describe_method(self, fitted: Sequence[float]) -> str:
        return f"the images had been rendered with other software (“{Path(self.path).name}”)"


@dataclass(frozen=True, kw_only=True)
class PluginTransform(Adjustable):
    input: Literal["reference", "source"] = setting("reference", in_cache_key="always")
    params: Params = setting({})
    watch: tuple[str, ...] = setting((), path_type="file")

    factory = "plugin_adapter:build_plugin_transform"
    source_zoom = 2
    is_per_image = False  # it may draw random numbers, or use statistics of the batch

    @property
    def fitted_key(self) -> str:
        return next(iter(self.fit))

    def resolve_defaults(self, seed: int, target: Transform | None) -> Self:
        self._check_match()
        if self.match and not self.fit:
            raise SettingsError(("fit", "must name what to fit, like {strength: [0, 5]}"))
        if self.fit and self.fitted_key in self.params:
            raise SettingsError((f"params.{self.fitted_key}", "cannot be both given and fitted"))
        return self

    def build_arguments(self, fitted: Sequence[float]) -> dict[str, Any]:
        return {**self.params, **dict(zip(self.fit, fitted, strict=True))}

    def describe_method(self, fitted: Sequence[float]) -> str:
        return self._describe_effect(
            f"processed by {plugins.format_call(self.transform, self.build_arguments(fitted))}"
        )


def get_transform_class(name: Any) -> type[Transform]:
    if name is None:
        raise SettingsError(("transform", "must be given"))
    if plugins.is_plugin(str(name)):
        return PluginTransform
    if str(name) not in KINDS:
        raise SettingsError(("transform", format_choice_error(name, [*KINDS, "file.py:name"])))
    return KINDS[str(name)]


def read_transform(config: Mapping[str, Any]) -> Transform:
    """Validate a system's keys. Call `resolve_defaults` on the result before it is built."""
    name = config.get("transform")
    return parse_settings(get_transform_class(name), config, f"the transform {name}")
