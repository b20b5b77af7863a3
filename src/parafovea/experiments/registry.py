"""Every kind of experiment, and one's settings. No torch: the Snakefile and figures read these."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from parafovea import plugins
from parafovea.errors import format_choice_error
from parafovea.experiments.units import AREA, DEGREES
from parafovea.schema import (
    ErrorCollector,
    Params,
    SettingsError,
    parse_field,
    parse_settings,
    setting,
)
from parafovea.transforms.geometry import PAPER_SCALE

GENERALIZATION = "generalization"
AREAS = tuple(step / 16 for step in range(17))


@dataclass(frozen=True)
class Axis:
    """An experiment's levels, and how they are drawn."""

    label: str = "Level"
    levels: tuple[float, ...] = ()
    levels_2020: tuple[float, ...] = ()  # where that paper has others
    bounds: tuple[float, float] = (-math.inf, math.inf)
    unit: str = ""  # of x, and so of a cross-over. With a unit, the levels must increase
    is_index: bool = False  # x counts the levels
    is_whole: bool = False
    level_sentence: str = "The levels were {}."  # for Methods
    spans_view: bool = False  # the default levels are fractions of the field of view
    reference_crossover: tuple[float, str] | None = (
        None  # a cross-over to compare with, and its source
    )


OCCLUDED_AREAS = Axis(
    "Area hidden (%)",
    AREAS,
    tuple(step / 7 for step in range(8)),
    (0, 1),
    AREA,
    level_sentence="As fractions of the image, the hidden areas were {}.",
)
CENTRE_AREAS = Axis(
    "Area of the centre (%)",
    AREAS,
    bounds=(0, 1),
    unit=AREA,
    level_sentence="As fractions of the image, the central areas were {}.",
)
CENTRE_REGIONS = replace(
    CENTRE_AREAS,
    levels=tuple(map(float, range(8))),
    bounds=(0, 1000),
    is_whole=True,
    level_sentence="Counting the fovea and each ring as one, the sizes of the centre were {}.",
)
RADII = Axis(
    "Radius (°)",
    tuple(step / 26 for step in range(14)),
    bounds=(0, 180),
    unit=DEGREES,
    level_sentence="The radii, in degrees, were {}.",
    spans_view=True,
    reference_crossover=(7.4, "people (Larson & Loschky 2009)"),
)
LOW_PASS_SIGMAS = Axis(
    "Low-pass σ (px at size 256)",
    (0.0, 1.0, 3.0, 5.0, 7.0, 10.0, 15.0, 40.0),
    bounds=(0, 1000),
    is_index=True,
    level_sentence="The values of σ, in pixels of a 256 px image and scaled to ours, were {}.",
)
HIGH_PASS_SIGMAS = Axis(
    "High-pass σ (px)",
    (math.inf, 3.0, 1.5, 1.0, 0.7, 0.55, 0.45, 0.4),
    bounds=(0.3, math.inf),
    is_index=True,
    level_sentence="The values of σ, in pixels, were {}.",
)


@dataclass(frozen=True)
class ExperimentKind:
    """`function(batch, level, **params)` returns the stimuli."""

    function: str
    description: str
    axis: Axis = Axis()
    params: Params | None = field(default_factory=dict)  # with their defaults; None takes any
    renders_sources: bool = False
    across_systems: bool = False  # its levels are the study's systems
    targets: tuple[str, ...] | None = ("label",)  # None if only its stimuli can tell
    # Each level is shown in each of these ways, which are also its targets. The function then
    # takes the condition after the level.
    conditions: tuple[str, ...] = ()
    # For Methods. `method` may cite the works in report/references.py, and has `params` as fields.
    title: str = "Custom experiment"
    method: str = ""
    flag_sentences: Mapping[str, str] = field(default_factory=dict)  # by the true param they state


SCOTOMA_METHOD = "A mid-gray square hid the centre of the image"
GLAUCOMA_METHOD = "Mid-gray hid all of the image but a central square"
BEFORE_TRANSFORM = " before it was transformed, so that the occluder was transformed too."
CONFLICT_SCORING = (
    " Each response was scored against both the foveal and the peripheral class "
    "(Deza & Konkle, 2020)."
)
LOW_PASS_METHOD = "Images were blurred by a Gaussian kernel of radius 2σ"
HIGH_PASS_METHOD = (
    "A Gaussian blur (kernel radius 2σ; σ = ∞ stands for no filtering) was subtracted from each "
    "image, and the result was shifted to the mean colour of the condition's images"
)
TO_GRAYSCALE = " and then converted to grayscale (Rec. 601 luminance)."


def _declare_builtin(function: str, *arguments: Any, **options: Any) -> tuple[str, ExperimentKind]:
    kind = ExperimentKind(f"parafovea.experiments.{function}", *arguments, **options)
    return function.partition(":")[2], kind


EXPERIMENT_KINDS = dict(
    [
        _declare_builtin(
            "generalization:generalization",
            "Every network is tested on every system's images.",
            Axis("Test images"),
            across_systems=True,
            title="Generalization",
            method="Every network classified the test images of every condition, including those "
            "on which it had not been trained (Deza & Konkle, 2020).",
        ),
        _declare_builtin(
            "occlusion:scotoma",
            "A gray square hides the centre.",
            OCCLUDED_AREAS,
            title="Central occlusion",
            method=SCOTOMA_METHOD + ", as in a scotoma (Deza & Konkle, 2020).",
        ),
        _declare_builtin(
            "occlusion:glaucoma",
            "Gray hides all but a centre square.",
            OCCLUDED_AREAS,
            title="Peripheral occlusion",
            method=GLAUCOMA_METHOD + ", as in glaucoma (Deza & Konkle, 2020).",
        ),
        _declare_builtin(
            "occlusion:left2right",
            "A gray strip grows from the left.",
            OCCLUDED_AREAS,
            title="Occlusion from the left",
            method="A mid-gray strip hid the image from its left edge (Deza & Konkle, 2020).",
        ),
        _declare_builtin(
            "occlusion:top2bottom",
            "A gray strip grows from the top.",
            OCCLUDED_AREAS,
            title="Occlusion from the top",
            method="A mid-gray strip hid the image from its top edge (Deza & Konkle, 2020).",
        ),
        _declare_builtin(
            "occlusion:scotoma_before",
            "A gray square hides the centre before the image is transformed.",
            OCCLUDED_AREAS,
            renders_sources=True,
            title="Central occlusion before the transform",
            method=SCOTOMA_METHOD + BEFORE_TRANSFORM,
        ),
        _declare_builtin(
            "occlusion:glaucoma_before",
            "Gray hides all but a centre square before the image is transformed.",
            OCCLUDED_AREAS,
            renders_sources=True,
            title="Peripheral occlusion before the transform",
            method=GLAUCOMA_METHOD + BEFORE_TRANSFORM,
        ),
        _declare_builtin(
            "occlusion:aperture",
            "A circular window shows only the centre, and a circular scotoma hides only it.",
            RADII,
            params={"circular": True},
            targets=("window", "scotoma"),
            conditions=("window", "scotoma"),
            title="Window and scotoma",
            method="At each radius, a circular window showed only the centre of the image on "
            "mid-gray, and a circular scotoma hid only the centre (Larson & Loschky, "
            "2009).",
            flag_sentences={"circular": "In both, the scene was cut to its inscribed circle."},
        ),
        _declare_builtin(
            "conflict:window_conflict",
            "The fovea and the inner rings show a scene of the next class.",
            CENTRE_REGIONS,
            params={"scale": PAPER_SCALE},
            targets=("foveal", "peripheral"),
            title="Cue conflict with smooth windows",
            method="The fovea and the innermost rings of pooling windows (scaling factor "
            "{scale:g}) "
            "showed a test image of the next class, blended smoothly into the periphery."
            + CONFLICT_SCORING,
        ),
        _declare_builtin(
            "conflict:square_conflict",
            "A centre square shows a scene of another class.",
            CENTRE_AREAS,
            targets=("foveal", "peripheral"),
            title="Cue conflict with a square",
            method="A central square was replaced by the same region of a test image of another "
            "class, which cycled through all other classes." + CONFLICT_SCORING,
        ),
        _declare_builtin(
            "frequency:low_pass",
            "A Gaussian filter removes high spatial frequencies.",
            LOW_PASS_SIGMAS,
            title="Low-pass filtering",
            method=LOW_PASS_METHOD + ".",
        ),
        _declare_builtin(
            "frequency:low_pass_gray",
            "High spatial frequencies and colour are removed.",
            LOW_PASS_SIGMAS,
            title="Low-pass filtering in grayscale",
            method=LOW_PASS_METHOD + TO_GRAYSCALE,
        ),
        _declare_builtin(
            "frequency:high_pass",
            "A Gaussian filter's output is subtracted from the image.",
            HIGH_PASS_SIGMAS,
            title="High-pass filtering",
            method=HIGH_PASS_METHOD + ".",
        ),
        _declare_builtin(
            "frequency:high_pass_gray",
            "Low spatial frequencies and colour are removed.",
            HIGH_PASS_SIGMAS,
            title="High-pass filtering in grayscale",
            method=HIGH_PASS_METHOD + TO_GRAYSCALE,
        ),
    ]
)


def get_experiment_kind(name: str) -> ExperimentKind:
    if plugins.is_plugin(name):
        return ExperimentKind(
            name,
            f"The stimuli come from {plugins.get_short_name(name)}.",
            params=None,
            targets=None,
        )
    if name not in EXPERIMENT_KINDS:
        raise SettingsError(
            ("experiment", format_choice_error(name, [*EXPERIMENT_KINDS, "file.py:name"]))
        )
    return EXPERIMENT_KINDS[name]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    experiment: str = setting(path_type="code")
    params: Params = setting({})
    watch: tuple[str, ...] = setting((), path_type="file")
    levels: tuple[float, ...] | None = setting(None, min_length=2, max_length=200, allow_inf=True)
    checkpoints: Literal["all", "headline"] | tuple[int, ...] = setting(
        ge=0, min_length=1, in_cache_key="never"
    )
    stimuli_from: str | None = setting(None, in_cache_key="never")
    x_label: str = setting(in_cache_key="never")
    x_unit: str = setting(in_cache_key="never")

    @property
    def kind(self) -> ExperimentKind:
        return get_experiment_kind(self.experiment)

    def list_stimulus_arguments(self, levels: Sequence[Any]) -> list[tuple[Any, ...]]:
        """Return the function's arguments after the batch, for each condition and level."""
        suffixes: list[tuple[str, ...]] = [(condition,) for condition in self.kind.conditions] or [
            ()
        ]
        return [(level, *suffix) for suffix in suffixes for level in levels]


def read_experiment(
    name: str,
    config: Mapping[str, Any],
    paper: int,
    field_of_view: float,
    checkpoints: str,
    stimuli_from: str | None,
) -> Experiment:
    """Validate the entry `name` of `experiments`. The arguments after `config` are the study's."""
    kind = get_experiment_kind(
        parse_field(Experiment, "experiment", config.get("experiment", name))
    )
    axis = kind.axis
    defaults: dict[str, Any] = {"experiment": name, "checkpoints": "all", "x_label": axis.label}
    defaults["x_unit"] = axis.unit
    if not kind.across_systems:
        levels = (paper == 2020 and axis.levels_2020) or axis.levels or None
        if axis.spans_view:
            levels = tuple(round(fraction * field_of_view, 6) for fraction in axis.levels)
        defaults |= {"checkpoints": checkpoints, "stimuli_from": stimuli_from, "levels": levels}
    experiment = parse_settings(Experiment, {**defaults, **config})
    errors = ErrorCollector()
    if kind.across_systems:
        for key in ("levels", "stimuli_from"):
            if getattr(experiment, key):
                errors.add_error(key, f"does not apply to {experiment.experiment}")
        if name != experiment.experiment:
            errors.add_error("", f"{experiment.experiment} takes no other name")
    elif not experiment.levels:
        errors.add_error("levels", "your own experiment needs them")
    elif not all(axis.bounds[0] <= level <= axis.bounds[1] for level in experiment.levels):
        errors.add_error("levels", f"must lie from {axis.bounds[0]} to {axis.bounds[1]}")
    elif axis.unit and list(experiment.levels) != sorted(experiment.levels):
        errors.add_error("levels", "must increase")
    elif axis.is_whole and any(level % 1 for level in experiment.levels):
        errors.add_error("levels", "count the regions of the centre, so must be whole numbers")
    default_params = kind.params
    if default_params is not None:
        if experiment.x_unit != axis.unit:
            errors.add_error("x_unit", f"is fixed for {experiment.experiment}")
        for key in sorted(experiment.params.keys() - default_params.keys()):
            errors.add_error(f"params.{key}", "unknown key")
    errors.raise_errors()
    if default_params is None:
        return experiment
    changed = {
        key: value for key, value in experiment.params.items() if value != default_params[key]
    }
    return replace(experiment, params=changed)
