"""Random patches of photographs, and random crops of window layouts to perturb them with."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from scipy import sparse
from torch import Tensor

from parafovea.transforms.pixels import compute_luminance, to_float_images
from parafovea.transforms.pooling import HardPooling
from parafovea.transforms.windows import CELL, Windows

PATCH_SIZE = 128
CELL_PIXELS = CELL // 2  # in the decoder's output
PATCH_CELLS = PATCH_SIZE // CELL_PIXELS
MAX_WINDOWS = 576  # every layout is padded to this, so that all steps have the same shapes
LAYOUT_SIZES = (128, 256, 256, 256)
LAYOUT_SCALES = (0.25, 0.4, 0.4, 0.4, 0.5, 0.7)


def sample_patch(photo: Image.Image, generator: np.random.Generator) -> NDArray[np.uint8]:
    """Return a randomly rotated and flipped crop of 35 % to 100 % of the short side."""
    side = min(photo.size) * np.exp(generator.uniform(np.log(0.35), 0))
    left, top = (generator.uniform(0, extent - side) for extent in photo.size)
    box = (left, top, min(left + side, photo.width), min(top + side, photo.height))
    patch = np.asarray(photo.resize((PATCH_SIZE, PATCH_SIZE), Image.Resampling.LANCZOS, box))
    if generator.random() < 0.25:
        patch = np.rot90(patch, int(generator.integers(1, 4)))
    return patch[:, ::-1] if generator.random() < 0.5 else patch


class PatchBatches(torch.utils.data.Dataset[Tensor]):
    """The batch of each step depends on that step alone, so training can resume anywhere."""

    def __init__(self, photos: list[Image.Image], size: int, seed: int) -> None:
        self.photos = photos
        self.size = size
        self.seed = seed

    def __getitem__(self, step: int) -> Tensor:
        generator = np.random.default_rng([self.seed, step])
        indices = generator.integers(len(self.photos), size=self.size)
        patches = to_float_images(
            np.stack([sample_patch(self.photos[i], generator) for i in indices])
        )
        return _jitter_colour(patches, generator)


def _jitter_colour(patches: Tensor, generator: np.random.Generator) -> Tensor:
    def sample_uniform(low: float, high: float, channels: int = 1) -> Tensor:
        return torch.from_numpy(
            generator.uniform(low, high, (len(patches), channels, 1, 1))
        ).float()

    patches = torch.where(
        sample_uniform(0, 1) < 0.15, patches[:, generator.permutation(3).tolist()], patches
    )
    saturation = sample_uniform(0.7, 1.5) * (sample_uniform(0, 1) > 0.04)
    patches = torch.lerp(compute_luminance(patches), patches, saturation)
    patches = (patches - 0.5) * sample_uniform(0.9, 1.25) + 0.5 + sample_uniform(-0.05, 0.1)
    patches = (patches * sample_uniform(0.93, 1.07, 3)).clamp(0, 1)
    return _add_flat_areas(
        patches, sample_uniform(0, 1) < 0.1, sample_uniform(-0.1, 1.1).clamp(0, 1), generator
    )


def _add_flat_areas(
    patches: Tensor, is_selected: Tensor, gray: Tensor, generator: np.random.Generator
) -> Tensor:
    """Add flat regions like occluders and letterboxes, which photographs rarely contain."""
    probability = generator.uniform(0.4, 1.2, (len(patches), 1, 1, 1))
    inside = torch.from_numpy(generator.random((len(patches), 1, 3, 3)) < probability)
    return torch.where(is_selected & (F.interpolate(inside.float(), PATCH_SIZE) > 0), gray, patches)


def sample_poolings(seed: int, device: torch.device) -> list[tuple[HardPooling, Tensor]]:
    """Return patch-sized crops of layouts, each with its (MAX_WINDOWS, cells) membership."""
    generator = np.random.default_rng(seed)
    poolings = []
    for size in LAYOUT_SIZES:
        for scale in LAYOUT_SCALES:
            x, y = generator.uniform(0.3, 0.7, 2)
            windows = Windows((size, size), scale, (x, y))
            cells = torch.from_numpy(windows.compute_cell_masks())
            strengths = torch.from_numpy(windows.strengths)
            for top, left in generator.integers(size // CELL_PIXELS - PATCH_CELLS + 1, size=(8, 2)):
                crop = cells[:, top : top + PATCH_CELLS, left : left + PATCH_CELLS]
                padding = MAX_WINDOWS - len(crop)
                crop = F.pad(crop, (0, 0, 0, 0, 0, padding))
                members = sparse.csr_array(crop.flatten(1).numpy())
                pooling = HardPooling(members, F.pad(strengths, (0, padding)), device)
                poolings.append((pooling, crop.flatten(1).to(device)))
    return poolings
