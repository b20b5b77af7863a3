"""What a kind of transform declares. No torch: the Snakefile and figures read these.

A class's fields are the keys of its system in a study file. Its `factory` is called once per job
with the instance, a `rendering.RenderContext` and the values that a match fitted. It returns
`callable(images, fixation)`, from (N, 3, H, W) floats in [0, 1] to the same.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from parafovea import plugins
from parafovea.schema import SettingsError, parse_field, setting

if TYPE_CHECKING:
    from torch import Tensor

TransformFunction = Callable[["Tensor", tuple[float, float]], "Tensor"]
InputType = Literal["source", "reference", "files"]
KINDS: dict[str, type[Transform]] = {}
GRID_STEPS = 16  # across a user's range for a fit
LOG_GRID_RATIO = 50  # a range that spans this factor is searched on a logarithmic grid


@dataclass(frozen=True, kw_only=True)
class Transform:
    transform: str = setting(path_type="code")

    factory: ClassVar[str]
    revision: ClassVar[int] = 1  # increment when the same settings render different images
    needs_codec: ClassVar[bool] = False
    follows_fixation: ClassVar[bool] = True
    # Its result depends only on the source file, and not on the batch, the row or the study's seed.
    is_per_image: ClassVar[bool] = True
    source_zoom: ClassVar[int] = 1  # without the codec, sources come this much larger than results

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            KINDS[name] = cls

    @property
    def input_type(self) -> InputType:
        return "source"

    @property
    def is_encoded(self) -> bool:
        """Whether a source passes the codec on its way through this transform."""
        return self.needs_codec or self.input_type == "reference"

    @property
    def match_target(self) -> str | None:
        """The system whose distortion this one is fitted to."""
        return None

    @property
    def window_scale(self) -> float | None:
        """The scale of its pooling windows, if it has any."""
        return None

    @property
    def image_directory(self) -> str | None:
        """The directory of its pre-rendered images, if it has one."""
        return None

    def resolve_defaults(self, seed: int, target: Transform | None) -> Transform:
        """Return a copy with the defaults derived from `seed` or the matched system `target`."""
        return self

    def describe_method(self, fitted: Sequence[float]) -> str:
        """Return the clause that follows "In the condition NAME," in Methods."""
        raise NotImplementedError

    def build_function(self, context: Any, fitted: Sequence[float] = ()) -> TransformFunction:
        """Call the factory. `context` is a `RenderContext`, whose module imports this one."""
        apply: TransformFunction = plugins.load_callable(f"parafovea.transforms.{self.factory}")(
            self, context, fitted
        )
        return apply


@dataclass(frozen=True, kw_only=True)
class Adjustable(Transform):
    """A transform with a strength, which is configured or fitted to another system's distortion."""

    input: Literal["reference", "source"] = "reference"
    match: str | None = None
    metric: Literal["ssim", "lpips", "dists", "mse"] = "ssim"
    fit: Mapping[str, tuple[float, ...]] = setting({}, unique=False)  # the range to search

    adjusted_key: ClassVar[str]  # the field that a match fits
    unmatched_default: ClassVar[float | None] = None  # its default without a match
    is_by_ring: ClassVar[bool] = False  # it has one value for each ring of its windows

    @property
    def input_type(self) -> InputType:
        return self.input

    @property
    def match_target(self) -> str | None:
        return self.match

    @property
    def fitted_key(self) -> str:
        return self.adjusted_key

    @property
    def is_discontinuous(self) -> bool:
        """Whether its distortion is discontinuous, so that some targets cannot be met exactly."""
        return False

    def get_adjusted_value(self, fitted: Sequence[float]) -> float:
        return float(fitted[0] if self.match else getattr(self, self.adjusted_key))

    def list_candidates(self, side: int, field_of_view: float) -> list[float]:
        """Return values in order of increasing distortion. `side` is the short side in pixels."""
        raise NotImplementedError

    def to_uniform(self) -> Adjustable:
        """Return the same transform with one value for the whole image."""
        return self

    def build_search_grid(self, side: int, field_of_view: float) -> list[float]:
        if not self.fit:
            return self.list_candidates(side, field_of_view)
        low, high = self.fit[self.fitted_key]
        if low > 0 and high / low >= LOG_GRID_RATIO:
            return [low * (high / low) ** (step / GRID_STEPS) for step in range(GRID_STEPS + 1)]
        return [low + (high - low) * step / GRID_STEPS for step in range(GRID_STEPS + 1)]

    def resolve_defaults(self, seed: int, target: Transform | None) -> Self:
        self._check_match()
        key = self.adjusted_key
        configured_value = getattr(self, key, None)
        if self.match and configured_value is not None:
            raise SettingsError((key, "cannot be given beside `match`, which fits it"))
        if hasattr(self, key):
            for bound in self.fit.get(key, ()):
                parse_field(type(self), key, bound)
        if self.match or configured_value is not None:
            return self
        if self.unmatched_default is None:
            alternative = f", or {key}" if hasattr(self, key) else ""
            raise SettingsError(("match", f"must be given{alternative}"))
        default: dict[str, Any] = {key: self.unmatched_default}
        return replace(self, **default)

    def _check_match(self) -> None:
        if not self.match and (self.fit or self.metric != "ssim"):
            raise SettingsError(("fit" if self.fit else "metric", "needs a `match`"))
        for key, bounds in self.fit.items():
            if key != self.fitted_key:
                raise SettingsError((f"fit.{key}", f"only {self.fitted_key} can be fitted"))
            if len(bounds) != 2 or bounds[0] >= bounds[1]:
                raise SettingsError((f"fit.{key}", "must be a range from low to high, like [0, 5]"))

    def _describe_effect(self, effect: str) -> str:
        inputs = "reconstructions" if self.input == "reference" else "original images"
        return f"the {inputs} were {effect}"
