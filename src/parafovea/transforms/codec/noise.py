"""The noise that seeds a texture. It is sampled on the CPU, so it is the same on every device."""

import hashlib

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parafovea.io.files import derive_seed
from parafovea.transforms.windows import CELL

BANK_CELLS = 72
BANK_MARGIN = 4  # cells that the image border reaches
TILE = 8
SCENE_MEAN = 0.45
SCENE_SD = 0.24
SCENE_CORRELATION = 0.88


def hash_pixels(pixels: NDArray[np.uint8]) -> str:
    """Return the SHA-256 of one (H, W, 3) image."""
    return hashlib.sha256(pixels.data).hexdigest()


def create_noise_generator(seed: int, *seed_components: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed("noise", seed, *seed_components))


def sample_coloured_noise(
    mean: Tensor, covariance: Tensor, shape: tuple[int, ...], generator: np.random.Generator
) -> Tensor:
    """(3, *shape) of white Gaussian noise with exactly these colour statistics."""
    white = torch.from_numpy(generator.standard_normal((3, shape[0] * shape[1]), np.float32))
    white -= white.mean(1, keepdim=True)
    # Symmetric roots exist for the singular covariance of a gray image; Cholesky factors do not.
    mixing = _compute_matrix_sqrt(covariance) @ _compute_matrix_power(white.double().cov(), -0.5)
    return (mixing.float() @ white).add_(mean.float()[:, None]).view(3, *shape)


def _compute_matrix_sqrt(covariance: Tensor) -> Tensor:
    """Return the symmetric root. Unlike that of `eigh`, its gradient is finite if singular."""
    detached = covariance.detach()
    root = _compute_matrix_power(detached, 0.5)
    if not covariance.requires_grad:
        return root
    values, vectors = torch.linalg.eigh(root)
    perturbation = (
        vectors.T @ (covariance - detached) @ vectors
    )  # zero, but it carries the gradient
    return root + vectors @ (perturbation / (values[:, None] + values).clamp(min=1e-4)) @ vectors.T


def _compute_matrix_power(matrix: Tensor, power: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix.double())
    return vectors * values.clamp(min=0).pow(power) @ vectors.T


def sample_noise_like(image: Tensor, generator: np.random.Generator) -> Tensor:
    """Noise with the size, channel means and colour covariance of a (3, H, W) image."""
    colours = image.flatten(1).double() if not image.is_mps else image.flatten(1).cpu().double()
    mean = colours.mean(1).cpu()
    covariance = colours.cov().cpu()
    del colours  # a gigabyte at the largest size
    return sample_coloured_noise(mean, covariance, image.shape[1:], generator).to(image.device)


def generate_bank_image() -> Tensor:
    """Return the (1, 3, H, W) noise image of the bank, with typical scene colour statistics."""
    side = (BANK_CELLS + 2 * BANK_MARGIN) * CELL
    correlation = torch.full((3, 3), SCENE_CORRELATION).fill_diagonal_(1)
    mean = torch.full((3,), SCENE_MEAN)
    generator = np.random.default_rng(0)
    return sample_coloured_noise(mean, SCENE_SD**2 * correlation, (side, side), generator)[None]


def extract_bank(features: Tensor) -> Tensor:
    """Return the (cells, channels) bank from the features of `generate_bank_image`."""
    inner = features[0, :, BANK_MARGIN:-BANK_MARGIN, BANK_MARGIN:-BANK_MARGIN]
    return inner.flatten(1).T.contiguous()


def draw_from_bank(
    bank: Tensor, shape: tuple[int, ...], generators: list[np.random.Generator]
) -> Tensor:
    """(N, channels, *shape): mosaics of random tiles, so that no two images share a pattern."""
    mosaics = []
    for generator in generators:
        # A random origin gives each image different seam positions.
        y, x = (np.arange(side) + generator.integers(TILE) for side in shape)
        tiles = (2, shape[0] // TILE + 2, shape[1] // TILE + 2)
        origins = generator.integers(BANK_CELLS - TILE + 1, size=tiles)
        top, left = origins[:, y // TILE][..., x // TILE]
        mosaics.append((top + y[:, None] % TILE) * BANK_CELLS + left + x % TILE)
    indices = torch.from_numpy(np.stack(mosaics)).to(bank.device, non_blocking=True)
    return bank[indices].permute(0, 3, 1, 2)
