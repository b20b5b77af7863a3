"""What an experiment is given, and what it returns: `experiment(batch, level, **params)`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from torch import Tensor

from parafovea.data.batches import ImageSet, Indices
from parafovea.transforms.geometry import FIELD_OF_VIEW
from parafovea.transforms.pixels import to_float_images

Alteration = Callable[[Tensor], Tensor]


@dataclass
class TestSet:
    """One system's test images."""

    __test__ = False  # not for pytest
    images: ImageSet
    labels: Indices  # class by class
    mean_colour: Callable[[], Tensor]  # (3, 1, 1), of its validation images, or else test images
    rerender: Callable[[Indices, Alteration], Tensor]  # alter the sources, then transform them
    field_of_view: float = FIELD_OF_VIEW  # degrees across an image

    def find_positions(self, labels: Indices, ranks: Indices) -> Indices:
        """The positions of these ranks in these classes, wrapping around in a short class."""
        counts = np.bincount(self.labels)
        return np.asarray((counts.cumsum() - counts)[labels] + ranks % counts[labels])


@dataclass
class Batch:
    test_set: TestSet
    positions: Indices  # in the test set
    other_sets: Mapping[str, TestSet] = field(default_factory=dict)  # by system, to generalize

    @cached_property
    def pixels(self) -> Tensor:
        """(N, S, S, 3) uint8."""
        return self.test_set.images[self.positions]

    @property
    def images(self) -> Tensor:
        """(N, 3, S, S) floats in [0, 1]. A fresh copy, which may be changed in place."""
        return to_float_images(self.pixels, self.pixels.device)

    @property
    def size(self) -> int:
        return self.test_set.images.store.shape[0]

    @property
    def field_of_view(self) -> float:
        return self.test_set.field_of_view

    @property
    def labels(self) -> Indices:
        return self.test_set.labels[self.positions]

    @property
    def ranks(self) -> Indices:
        """Each image's index within its class."""
        return self.positions - self.test_set.find_positions(
            self.labels, np.zeros_like(self.positions)
        )

    @property
    def classes(self) -> int:
        return int(self.test_set.labels[-1]) + 1

    def partners(self, labels: Indices) -> Tensor:
        """For each image, the test image of the same rank in the given class."""
        pixels = self.test_set.images[self.test_set.find_positions(labels, self.ranks)]
        return to_float_images(pixels, pixels.device)


@dataclass
class Stimuli:
    images: Tensor
    targets: Mapping[str, Indices] | None = None  # by default {"label": batch.labels}
    x: float | None = None  # the level's x coordinate on the curve; by default the level itself
