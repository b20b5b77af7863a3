"""The centre shows one class and the periphery another."""

import torch

from parafovea.experiments.interface import Batch, Stimuli
from parafovea.experiments.occlusion import get_centre_square
from parafovea.transforms.blur import compute_ring_weights
from parafovea.transforms.geometry import CENTRE, PAPER_SCALE


def window_conflict(batch: Batch, regions: float, scale: float = PAPER_SCALE) -> Stimuli:
    """The centre is nothing (0), the fovea (1), the fovea and one ring (2), and so on."""
    images = batch.images
    foveal = (batch.labels + 1) % batch.classes
    weights = compute_ring_weights(
        (batch.size, batch.size), scale, CENTRE, batch.field_of_view, images.device
    )
    centre = weights[: int(regions)].sum(0)
    blend = torch.lerp(images, batch.partners(foveal), centre)
    area = int((centre > 0.5).sum()) / centre.numel()
    return Stimuli(blend, {"foveal": foveal, "peripheral": batch.labels}, x=area)


def square_conflict(batch: Batch, area: float) -> Stimuli:
    foveal = (batch.labels + 1 + batch.ranks % (batch.classes - 1)) % batch.classes
    images = batch.images
    square = get_centre_square(batch.size, area)
    images[square] = batch.partners(foveal)[square]
    return Stimuli(images, {"foveal": foveal, "peripheral": batch.labels})
