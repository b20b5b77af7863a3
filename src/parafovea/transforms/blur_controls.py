"""Factories of the uniform and the foveated blur transform."""

from collections.abc import Sequence

from parafovea.transforms.blur import apply_foveated_blur, apply_uniform_blur
from parafovea.transforms.declaration import TransformFunction
from parafovea.transforms.kinds import FoveatedBlur, UniformBlur
from parafovea.transforms.rendering import RenderContext


def build_uniform_blur(
    transform: UniformBlur, context: RenderContext, fitted: Sequence[float]
) -> TransformFunction:
    return lambda images, fixation: apply_uniform_blur(
        images, transform.get_adjusted_value(fitted), transform.is_faded
    )


def build_foveated_blur(
    transform: FoveatedBlur, context: RenderContext, fitted: Sequence[float]
) -> TransformFunction:
    scale = transform.scale
    assert scale
    return lambda images, fixation: apply_foveated_blur(
        images, fitted, scale, fixation, context.field_of_view, transform.is_faded
    )
