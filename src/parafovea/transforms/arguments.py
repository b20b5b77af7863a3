"""Validate and convert the images and fixations that users pass to a transform module."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from parafovea.errors import ParafoveaError
from parafovea.transforms.geometry import Point
from parafovea.transforms.gradients import requires_gradient
from parafovea.transforms.pixels import to_float_images
from parafovea.transforms.viewing import validate_fixation

type Fixation = Sequence[float] | Sequence[Sequence[float]] | Tensor | np.ndarray


def parse_fixations(fixation: Fixation, image_count: int) -> list[Point]:
    if isinstance(fixation, Tensor):
        if requires_gradient(fixation):
            raise ParafoveaError("No gradient flows to the fixation: pass fixation.detach().")
        fixation = fixation.detach().to("cpu", torch.promote_types(fixation.dtype, torch.float32))
    try:
        # Convert through strings, so that a float32 0.2 seeds the same noise as the literal 0.2.
        points = np.asarray(fixation).astype(str).astype(float)
    except TypeError, ValueError:
        points = np.empty(0)
    if points.shape not in ((2,), (1, 2), (image_count, 2)):
        actual = f"the shape {points.shape}" if points.size > 1 else repr(fixation)
        raise ParafoveaError(
            f"fixation must be (x, y), or have the shape ({image_count}, 2) for a point per image, "
            f"not {actual}."
        )
    return [validate_fixation(x, y) for x, y in np.broadcast_to(points, (image_count, 2)).tolist()]


def convert_pil_image(image: Image.Image) -> Tensor:
    is_high_depth = image.mode.startswith(("I", "F"))  # Pillow's conversion clips these at 255
    pixels = None if is_high_depth else np.array(image.convert("RGBA"))
    if pixels is None or pixels[..., 3].min(initial=255) < 255:
        raise ParafoveaError(
            f"A PIL image must be opaque and have 8 bits per channel (got mode {image.mode}). "
            "parafovea.media.reading.read_rgb(path) converts any image file to that format."
        )
    return to_float_images(pixels[None, ..., :3])


def check_images(images: Tensor) -> None:
    if not isinstance(images, Tensor):
        raise ParafoveaError(
            f"images must be a torch.Tensor or a PIL image, not {type(images).__name__}: "
            "apply ToTensor() first."
        )
    if images.ndim not in (3, 4) or images.shape[-3] not in (1, 3) or min(images.shape[-2:]) < 4:
        raise ParafoveaError(
            f"images must have the shape (N, 3, H, W) or (3, H, W), not {tuple(images.shape)}."
        )
    if not images.is_floating_point():
        raise ParafoveaError(f"images must be floats in [0, 1], not {images.dtype}: divide by 255.")
    if images.numel():
        low, high = (float(value) for value in images.detach().aminmax())
        if not (low >= -1e-3 and high <= 1 + 1e-3):
            raise ParafoveaError(
                f"images must lie in [0, 1], but span {low:g} to {high:g}. "
                "Foveate after scaling to [0, 1] and before normalising."
            )
