"""A transform as a torch module, which takes images of any size on any device."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from parafovea.compute.arithmetic import exact_arithmetic
from parafovea.compute.runtime import Runtime
from parafovea.compute.seeding import preserve_random_state
from parafovea.errors import ParafoveaError
from parafovea.io.files import derive_seed
from parafovea.transforms.arguments import (
    Fixation,
    check_images,
    convert_pil_image,
    parse_fixations,
)
from parafovea.transforms.codec.codecs import Codec, load_codec
from parafovea.transforms.codec.noise import hash_pixels
from parafovea.transforms.geometry import CENTRE, Point, Shape
from parafovea.transforms.kinds import PluginTransform, Texture, Transform
from parafovea.transforms.pixels import (
    quantise_images,
    resize_images,
    to_float_images,
    to_uint8_pixels,
)
from parafovea.transforms.rendering import RenderContext, Renderer
from parafovea.transforms.viewing import ViewingGeometry


class TransformModule(nn.Module):
    """Applies `transform` with the values `fitted`. See `Foveation` and `build_transform`."""

    def __init__(
        self,
        transform: Transform,
        viewing: ViewingGeometry,
        codec_name: str | Path,
        same_noise: bool,
        precision: str,
        fitted: Sequence[float] = (),
    ) -> None:
        super().__init__()
        self.transform = transform
        self.viewing = viewing
        self.same_noise = same_noise
        self.precision = precision
        self.fitted = fitted
        cpu_runtime = Runtime.from_options("cpu", precision)  # validates `precision`
        self._runtimes = {cpu_runtime.device: cpu_runtime}
        # Not a submodule, so .to() and .half() do not affect it. Each device gets its own copy.
        self._codecs: dict[torch.device | None, Codec] = {}
        if transform.is_encoded:
            self._codecs[None] = load_codec(codec_name)
        # A plug-in may load large weights. The key is (device, field of view).
        self._plugin_renderers: dict[tuple[torch.device, float], Renderer] = {}

    def extra_repr(self) -> str:
        return f"{self.transform}, {self.viewing}, same_noise={self.same_noise}"

    def __getstate__(self) -> dict[str, Any]:
        """A loaded plug-in cannot be pickled, so each process loads it again."""
        return {**super().__getstate__(), "_plugin_renderers": {}}

    def forward[Images: (Tensor, Image.Image)](
        self, images: Images, *extra_inputs: object, fixation: Fixation = CENTRE, seed: int = 0
    ) -> Images:
        """Gradients flow to `images` if they require them, except through a plug-in.

        Args:
            images: a PIL image, or (N, 3, H, W) or (3, H, W) floats in [0, 1] on any device.
                One channel counts as gray.
            extra_inputs: must be empty. torchvision's `v2.Compose` passes labels here, and a
                label of two numbers could not be distinguished from a fixation.
            fixation: (x, y), or (N, 2) for a point per image, as fractions of the output from
                (0, 0) at the top left to (1, 1). It may lie off the image.
            seed: seeds the noise, together with the fixation and the image's pixels.
        """
        if extra_inputs:
            raise ParafoveaError(
                f"{type(self).__name__} takes 1 positional argument, `images`, but got "
                f"{1 + len(extra_inputs)}. Pass fixation= and seed= by keyword. For samples with "
                "labels, as in torchvision's v2.Compose, use parafovea.RandomFoveation."
            )
        if isinstance(images, Image.Image):
            rendered = self.render_images(convert_pil_image(images), fixation, seed)
            return Image.fromarray(to_uint8_pixels(rendered)[0].numpy())
        return self.render_images(images, fixation, seed)

    @exact_arithmetic()
    def render_images(
        self, images: Tensor, fixation: Fixation, seed: int, **overrides: Any
    ) -> Tensor:
        """Render a tensor as `forward` does. `overrides` replace fields of the transform."""
        check_images(images)
        if not isinstance(seed, Integral):
            raise ParafoveaError(f"seed must be an integer, not {seed!r}.")
        transform = replace(self.transform, **overrides)
        batch = images[None] if images.ndim == 3 else images
        points = parse_fixations(fixation, len(batch))
        shape = self.viewing.get_output_shape(*batch.shape[-2:])
        context = self._build_context(batch.device, shape, int(seed))
        # Only the texture transform takes several fixations in one call.
        is_batched = isinstance(transform, Texture) or len(set(points)) == 1
        is_plugin = isinstance(transform, PluginTransform)
        chunk_size = context.batch_size if is_batched and not is_plugin else 1
        result = images.new_empty(len(batch), 3, *shape)
        with torch.autocast(batch.device.type, enabled=False):
            for start in range(0, len(batch), chunk_size):
                chunk = slice(start, start + chunk_size)
                inputs = self._prepare_inputs(batch[chunk], context)
                if isinstance(transform, Texture):
                    result[chunk] = context.get_encoding(inputs).render_texture(
                        transform.scale,
                        context.seed,
                        points[chunk],
                        context.field_of_view,
                        self.same_noise,
                    )
                elif is_plugin:
                    result[chunk] = self._apply_plugin(inputs, points[start], context)
                else:
                    function = transform.build_function(context, self.fitted)
                    result[chunk] = function(inputs, points[start])
        return result[0] if images.ndim == 3 else result

    @torch.inference_mode(False)  # autograd could not use a codec cached in inference mode
    def _build_context(self, device: torch.device, shape: Shape, seed: int) -> RenderContext:
        context = RenderContext(
            shape,
            self._get_runtime(device),
            field_of_view=self.viewing.get_field_of_view(shape),
            seed=seed,
            same_noise=self.same_noise,
        )
        if self.transform.is_encoded:
            if device not in self._codecs:
                self._codecs[device] = deepcopy(self._codecs[None]).move_to_runtime(context.runtime)
            context.codec = self._codecs[device]
        return context

    def _get_runtime(self, device: torch.device) -> Runtime:
        if device not in self._runtimes:
            self._runtimes[device] = Runtime.from_options(device, self.precision)
        return self._runtimes[device]

    def _prepare_inputs(self, images: Tensor, context: RenderContext) -> Tensor:
        """Return the cropped source or its Reference, whichever the transform takes."""
        left, top, right, bottom = self.viewing.get_crop_box(*images.shape[-2:])
        images = images.float().clamp(0, 1).expand(-1, 3, -1, -1)
        sources = images[..., top:bottom, left:right]
        if not self.transform.is_encoded:
            height, width = (self.transform.source_zoom * side for side in context.shape)
            return resize_images(sources, (height, width))
        if context.codec.resizes_like_study and images.shape[-2:] != context.shape:
            sources = self._resize_like_study(images, sources, context.shape)
        if self.transform.input_type != "reference":
            return sources
        reference = context.get_encoding(sources).reference
        # A study stores Reference in 8 bits. The gradient bypasses the rounding.
        return quantise_images(reference.detach()) + (reference - reference.detach())

    def _resize_like_study(self, images: Tensor, cropped: Tensor, shape: Shape) -> Tensor:
        # 8-bit images take Pillow's values, with the gradient of torch's nearly equal resize.
        pixels = to_uint8_pixels(images.detach())
        is_8_bit = (to_float_images(pixels, images.device) - images).abs().amax((1, 2, 3)) < 1e-6
        fitted = [self.viewing.fit_image(Image.fromarray(array)) for array in pixels.cpu().numpy()]
        cropped = resize_images(cropped, shape)
        exact = to_float_images(np.stack(fitted), images.device) + (cropped - cropped.detach())
        return torch.where(is_8_bit.view(-1, 1, 1, 1), exact, cropped)

    def _apply_plugin(self, image: Tensor, point: Point, context: RenderContext) -> Tensor:
        """Render one image, with the global generators seeded from its pixels."""
        key = context.runtime.device, context.field_of_view
        content_hash = hash_pixels(to_uint8_pixels(image.detach())[0].cpu().numpy())
        with preserve_random_state():
            if key not in self._plugin_renderers:
                # Random weights must not depend on the seed of the first call.
                self._plugin_renderers[key] = Renderer(self.transform, replace(context, seed=0))
            renderer = copy(self._plugin_renderers[key])
            renderer.context = context
            return renderer(image, point, derive_seed(content_hash)).clamp(0, 1)
