"""Foveation as data augmentation, with the conventions of torchvision's v2 transforms."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from parafovea.errors import ParafoveaError
from parafovea.transforms.arguments import convert_pil_image, parse_fixations
from parafovea.transforms.foveation import build_transform
from parafovea.transforms.geometry import MAX_SCALE, MIN_SCALE, Point, Shape
from parafovea.transforms.viewing import check_range

DEFAULT_SCALE_RANGE = (0.25, 0.7)
ANNOTATION_TYPES = (tv_tensors.Mask, tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)


class RandomFoveation(v2.Transform):
    """Foveates with a new fixation, scale and noise at each call, drawn from torch's generator.

    All images of one call share these values. Masks, bounding boxes and keypoints are cropped and
    resized with their image, and other inputs are returned unchanged.

    Args:
        scale: a (low, high) range to sample uniformly, or a constant. (0.25, 0.7) by default.
        fixation: "uniform" for any point of the output, or a constant (x, y).
        size: as for `Foveation`.
        transform: a name for `build_transform`. Only "texture" takes a range as its `scale`.
        options: the other arguments of `build_transform`, such as `codec` or `strength`.
    """

    def __init__(
        self,
        scale: float | Sequence[float] | None = None,
        fixation: Literal["uniform"] | Point = "uniform",
        size: int | Shape | None = 256,
        *,
        transform: str = "texture",
        **options: Any,
    ) -> None:
        super().__init__()
        self.fixation = _parse_fixation_option(fixation)
        self.scale_range = None
        if transform == "texture" and (scale is None or np.ndim(scale) > 0):
            self.scale_range = _parse_scale_range(DEFAULT_SCALE_RANGE if scale is None else scale)
        elif scale is not None:
            options["scale"] = scale
        self.module = build_transform(transform, size=size, **options)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        """Return the keyword arguments of `TransformModule.render_images`."""
        x, y, scale_fraction = torch.rand(3, dtype=torch.float64).tolist()
        params: dict[str, Any] = {
            "fixation": (x, y) if self.fixation == "uniform" else self.fixation,
            "seed": int(torch.randint(2**62, ())),
        }
        if self.scale_range:
            low, high = self.scale_range
            params["scale"] = low + scale_fraction * (high - low)
        return params

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if isinstance(inpt, ANNOTATION_TYPES):
            return self._resize_annotation(inpt)
        if isinstance(inpt, Image.Image):
            channel_count = 1 if inpt.mode == "L" else 3
            pixels = _to_uint8(self._render_tensor(convert_pil_image(inpt)[0], params))
            return v2.functional.to_pil_image(pixels[:channel_count])
        if isinstance(inpt, tv_tensors.Image | tv_tensors.Video):
            rendered = self._render_tensor(inpt.as_subclass(Tensor), params)
            return tv_tensors.wrap(rendered, like=inpt)
        # torchvision's transforms also pass through user-defined TVTensor classes.
        return inpt if isinstance(inpt, tv_tensors.TVTensor) else self._render_tensor(inpt, params)

    def _render_tensor(self, images: Tensor, params: dict[str, Any]) -> Tensor:
        """Render (..., C, H, W), and preserve the dtype, the leading dimensions and C."""
        is_uint8 = images.dtype == torch.uint8
        batch = images.flatten(0, -4) if images.ndim > 4 else images
        rendered = self.module.render_images(batch / 255 if is_uint8 else batch, **params)
        if images.shape[-3] == 1:
            rendered = rendered[..., :1, :, :]
        rendered = rendered.reshape(*images.shape[:-2], *rendered.shape[-2:])
        return _to_uint8(rendered) if is_uint8 else rendered

    def _resize_annotation(self, annotation: Tensor) -> Any:
        viewing = self.module.viewing
        input_shape = v2.functional.get_size(annotation)
        left, top, right, bottom = viewing.get_crop_box(*input_shape)
        cropped = v2.functional.crop(annotation, top, left, bottom - top, right - left)
        output_shape = list(viewing.get_output_shape(*input_shape))
        # NEAREST, torchvision's default for masks, would shift them against the image.
        return v2.functional.resize(cropped, output_shape, InterpolationMode.NEAREST_EXACT)


def _to_uint8(images: Tensor) -> Tensor:
    return (images * 255).round().clamp(0, 255).to(torch.uint8)


def _parse_fixation_option(fixation: Any) -> str | Point:
    if not isinstance(fixation, str):
        return parse_fixations(fixation, 1)[0]
    if fixation != "uniform":
        raise ParafoveaError(f'fixation must be "uniform" or (x, y), not {fixation!r}.')
    return fixation


def _parse_scale_range(bounds: Any) -> tuple[float, float]:
    for bound in bounds:
        check_range("Each bound of scale", bound, MIN_SCALE, MAX_SCALE)
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ParafoveaError(f"scale must be a number or a range (low, high), not {bounds!r}.")
    return float(bounds[0]), float(bounds[1])
