"""Factories of the reference and the texture transform, which share each batch's encoding."""

from collections.abc import Sequence

from parafovea.transforms.declaration import TransformFunction
from parafovea.transforms.kinds import Reference, Texture
from parafovea.transforms.rendering import RenderContext


def build_reference(
    transform: Reference, context: RenderContext, fitted: Sequence[float]
) -> TransformFunction:
    return lambda images, fixation: context.get_encoding(images).reference


def build_texture(
    transform: Texture, context: RenderContext, fitted: Sequence[float]
) -> TransformFunction:
    return lambda images, fixation: context.get_encoding(images).render_texture(
        transform.scale,
        transform.noise_seed or 0,
        fixation,
        context.field_of_view,
        context.same_noise,
    )
