"""Apply a transform to batches of images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from parafovea.compute.runtime import Runtime
from parafovea.compute.seeding import seed_generators
from parafovea.io.files import derive_seed
from parafovea.transforms.codec.codecs import Codec, get_input_zoom, load_codec
from parafovea.transforms.declaration import TransformFunction
from parafovea.transforms.geometry import CENTRE, FIELD_OF_VIEW
from parafovea.transforms.kinds import Transform
from parafovea.transforms.pixels import quantise_images, resize_images
from parafovea.transforms.texture import Encoding, get_encoding_batch_size


@dataclass
class RenderContext:
    """State shared by all transforms and batches of a job. The codec is loaded lazily."""

    shape: tuple[int, int]  # of the results
    runtime: Runtime
    codec_name: str | Path = "builtin"
    field_of_view: float = FIELD_OF_VIEW
    seed: int = 0
    same_noise: bool = False  # random draws depend on the seed alone
    _encoded: tuple[Tensor, Encoding] | None = field(default=None, init=False, repr=False)

    @cached_property
    def codec(self) -> Codec:
        return load_codec(self.codec_name).move_to_runtime(self.runtime)

    @property
    def batch_size(self) -> int:
        return get_encoding_batch_size(self.runtime.device, self.shape)

    def get_encoding(self, images: Tensor) -> Encoding:
        """Return the encoding of `images`. The last batch is cached, so transforms share it."""
        if self._encoded is None or self._encoded[0] is not images:
            self._encoded = None  # frees its memory first
            self._encoded = images, Encoding(self.codec, images, self.shape)
        return self._encoded[1]

    def get_source_zoom(self, transform: Transform) -> int:
        """Return the ratio of source size to output size that `transform` requires."""
        return get_input_zoom(self.codec_name) if transform.is_encoded else transform.source_zoom


class Renderer:
    """A transform whose function is built once and applied to many batches."""

    def __init__(
        self, transform: Transform, context: RenderContext, fitted: Sequence[float] = ()
    ) -> None:
        self.transform = transform
        self.context = context
        self._apply = transform.build_function(context, fitted)

    @torch.no_grad()
    def __call__(
        self, images: Tensor, fixation: tuple[float, float] = CENTRE, first_row: int = 0
    ) -> Tensor:
        """Render `images` of the transform's input type. `first_row` seeds random draws."""
        seed_components = () if self.context.same_noise else (first_row, fixation)
        seed_generators(derive_seed("transform", self.context.seed, *seed_components))
        return resize_images(self._apply(images, fixation), self.context.shape)

    @torch.no_grad()
    def render_sources(
        self, sources: Tensor, fixation: tuple[float, float] = CENTRE, first_row: int = 0
    ) -> Tensor:
        """Render source images, computing Reference first if the transform takes it."""
        if self.transform.input_type == "reference":
            sources = quantise_images(self.context.get_encoding(sources).reference)
        return self(sources, fixation, first_row)


def build_identity(
    transform: Transform, context: RenderContext, fitted: Sequence[float]
) -> TransformFunction:
    return lambda images, fixation: images
