"""The set of stimuli to render from each source image."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from parafovea.errors import ParafoveaError
from parafovea.stimuli.fixations import Fixation
from parafovea.stimuli.options import FitMode
from parafovea.transforms.kinds import REFERENCE, Transform
from parafovea.transforms.viewing import ViewingGeometry

REFERENCE_SUFFIX = "_reference.png"


def get_transform_label(transform: Transform) -> str:
    """Return the transform's name as it appears in file names and in the manifest."""
    return transform.transform.rpartition(":")[2].replace("_", "-")


@dataclass(frozen=True)
class Variant:
    """A transform with one value for each setting. A tag is a part of a file name."""

    transform: Transform
    seed: int
    tag: str
    controls: Mapping[str, Transform]  # by tag


@dataclass(frozen=True, eq=False)
class StimulusSpec:
    """One output file per source image, named by the source's stem and `suffix`."""

    suffix: str
    transform: Transform
    seed: int = 0
    fixation: Fixation | None = None
    target: StimulusSpec | None = None  # what a control is matched to, or windows are drawn on
    shows_windows: bool = False

    @property
    def is_control(self) -> bool:
        return self.target is not None and not self.shows_windows


@dataclass(frozen=True)
class RenderPlan:
    """The settings that all source images of a batch share."""

    variants: Sequence[Variant]
    viewing: ViewingGeometry
    fit_mode: FitMode = FitMode.CROP
    draws_windows: bool = False
    same_noise: bool = False  # random draws depend on the seed alone

    def __post_init__(self) -> None:
        has_windows = any(variant.transform.window_scale for variant in self.variants)
        if self.draws_windows and not has_windows:
            raise ParafoveaError(
                "--windows needs a transform that has them, and a --scale above 0."
            )

    def list_transforms(self) -> list[Transform]:
        return [
            transform
            for variant in self.variants
            for transform in (variant.transform, *variant.controls.values())
        ]

    def list_specs(self, fixations: Sequence[Fixation]) -> list[StimulusSpec]:
        """Return the specs of a source with these `fixations`, each after its target."""
        specs = [spec for variant in self.variants for spec in self._expand(variant, fixations)]
        suffix_counts = Counter(spec.suffix.casefold() for spec in specs)
        for suffix, count in suffix_counts.items():
            if count > 1:
                raise ParafoveaError(
                    f"{count} file names would end in {suffix}. Use a separate --out for each."
                )
        needs_reference = any(spec.is_control and spec.transform.is_encoded for spec in specs)
        if needs_reference and REFERENCE_SUFFIX not in suffix_counts:
            specs.insert(0, StimulusSpec(REFERENCE_SUFFIX, REFERENCE))
        return specs

    def _expand(self, variant: Variant, fixations: Sequence[Fixation]) -> Iterator[StimulusSpec]:
        transform = variant.transform
        seed = variant.seed
        follows_fixation = transform.follows_fixation or any(
            control.follows_fixation for control in variant.controls.values()
        )
        for fixation in fixations if follows_fixation else [None]:
            tag = variant.tag + (fixation.tag if fixation else "")
            target = StimulusSpec(f"{tag}.png", transform, seed, fixation)
            yield target
            for control_tag, control in variant.controls.items():
                yield StimulusSpec(f"{tag}{control_tag}.png", control, seed, fixation, target)
            if self.draws_windows and transform.window_scale:
                yield StimulusSpec(
                    f"{tag}_windows.png", transform, seed, fixation, target, shows_windows=True
                )
