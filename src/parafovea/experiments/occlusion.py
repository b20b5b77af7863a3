"""Occlusions: gray replaces a fraction of the image's area."""

import math
from functools import partial
from types import EllipsisType

import torch
from torch import Tensor

from parafovea.experiments.interface import Batch
from parafovea.media.reading import GRAY as GRAY_BYTE

GRAY = GRAY_BYTE / 255


def get_centre_square(size: int, area: float, zoom: int = 1) -> tuple[EllipsisType, slice, slice]:
    """The index of a square of about `area`, in an image that is `zoom` times `size`."""
    half_side = math.ceil(round(math.sqrt(area) * size / 2, 9))
    margin = max(0, size // 2 - half_side)
    # At an odd size the square includes the middle pixel, to stay centred.
    span = slice(zoom * margin, zoom * (size - margin)) if half_side else slice(0, 0)
    return ..., span, span


def _hide_centre(images: Tensor, size: int, area: float) -> Tensor:
    images[get_centre_square(size, area, images.shape[-1] // size)] = GRAY
    return images


def _hide_periphery(images: Tensor, size: int, area: float) -> Tensor:
    square = get_centre_square(size, 1 - area, images.shape[-1] // size)
    visible = images[square].clone()
    images.fill_(GRAY)[square] = visible
    return images


def scotoma(batch: Batch, area: float) -> Tensor:
    return _hide_centre(batch.images, batch.size, area)


def glaucoma(batch: Batch, area: float) -> Tensor:
    return _hide_periphery(batch.images, batch.size, area)


def scotoma_before(batch: Batch, area: float) -> Tensor:
    return _occlude_sources(batch, area, partial(_hide_centre, size=batch.size, area=area))


def glaucoma_before(batch: Batch, area: float) -> Tensor:
    return _occlude_sources(batch, area, partial(_hide_periphery, size=batch.size, area=area))


def _occlude_sources(batch: Batch, area: float, hide: partial[Tensor]) -> Tensor:
    return batch.test_set.rerender(batch.positions, hide) if area else batch.images


def left2right(batch: Batch, area: float) -> Tensor:
    images = batch.images
    images[..., : round(area * batch.size)] = GRAY
    return images


def top2bottom(batch: Batch, area: float) -> Tensor:
    images = batch.images
    images[..., : round(area * batch.size), :] = GRAY
    return images


def aperture(batch: Batch, radius: float, condition: str, circular: bool = True) -> Tensor:
    """`radius` is in degrees. A `circular` scene has gray corners, as people's had."""
    images = batch.images
    offsets = torch.arange(batch.size, device=images.device) + 0.5 - batch.size / 2
    distance = torch.hypot(offsets[:, None], offsets)

    def draw_disc(radius_px: float) -> Tensor:
        """Its edge is one pixel wide, so that its area follows its radius evenly."""
        return (min(radius_px, batch.size / 2 if circular else math.inf) + 0.5 - distance).clamp_(
            0, 1
        )

    centre = draw_disc(radius * batch.size / batch.field_of_view)
    visibility = centre if condition == "window" else draw_disc(math.inf) - centre
    return images.sub_(GRAY).mul_(visibility).add_(GRAY)
