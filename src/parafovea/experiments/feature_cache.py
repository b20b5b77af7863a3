"""A cache of a frozen feature extractor's outputs, keyed by each image's SHA-256."""

import hashlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from parafovea.data.batches import ImageSet, split_into_batches


def _hash_images(pixels: Tensor) -> list[bytes]:
    return [hashlib.sha256(image).digest() for image in pixels.cpu().contiguous().numpy()]


class FeatureCache:
    def __init__(self, compute: Callable[[Tensor], Tensor]) -> None:
        self.compute = compute
        self._features_by_hash: dict[bytes, Tensor] = {}

    def add_features(self, images: ImageSet, features: Tensor) -> None:
        for positions in split_into_batches(np.arange(len(images)), 256):
            self._features_by_hash |= zip(
                _hash_images(images[positions]), features[positions], strict=True
            )

    def __call__(self, pixels: Tensor) -> Tensor:
        if _hash_images(pixels[:1])[0] in self._features_by_hash:
            keys = _hash_images(pixels)
            if all(key in self._features_by_hash for key in keys):
                return torch.stack([self._features_by_hash[key] for key in keys]).to(pixels.device)
        return self.compute(pixels)
