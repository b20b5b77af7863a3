"""Evaluate networks on an experiment's stimuli. Each batch is generated once, for all networks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from parafovea.compute.cuda_graph import GraphedFunction
from parafovea.compute.seeding import seed_generators
from parafovea.data.batches import split_into_batches
from parafovea.errors import ParafoveaError
from parafovea.experiments.interface import Batch, Stimuli, TestSet
from parafovea.experiments.networks import NOT_A_NUMBER
from parafovea.io.files import derive_seed
from parafovea.progress import track_progress
from parafovea.transforms.pixels import to_uint8_pixels, validate_images

Predictions = NDArray[np.int16]
Network = Callable[[Tensor], Tensor]


@dataclass
class StimulusGenerator:
    name: str
    function: Callable[[Batch, Any], Stimuli | Tensor]
    levels: Sequence[Any]
    test_set: TestSet
    other_sets: Mapping[str, TestSet] = field(default_factory=dict)
    seed: int = 0

    def generate_stimuli(self, batch: Batch, level_index: int) -> Stimuli:
        """Generate one level's stimuli, as (N, S, S, 3) uint8. Every system gets the same seed."""
        seed_generators(derive_seed("stimuli", self.seed, level_index, int(batch.positions[0])))
        output = self.function(batch, self.levels[level_index])
        if not isinstance(output, Stimuli):
            output = Stimuli(output)
        pixels = to_uint8_pixels(validate_images(output.images, batch.pixels, self.name))
        if pixels.shape != batch.pixels.shape:
            raise ParafoveaError(f"{self.name} must keep the images' size of {batch.size} px.")
        targets = output.targets or {"label": batch.labels}
        for target, labels in targets.items():
            if (
                np.shape(labels) != batch.labels.shape
                or not 0 <= min(labels) <= max(labels) < batch.classes
            ):
                raise ParafoveaError(f"{self.name}: {target!r} must hold a class index per image.")
        return Stimuli(pixels, targets, output.x)


@dataclass
class EvaluationResult:
    predictions: Predictions  # (networks, levels, images)
    intact: Predictions  # (networks, images): on the networks' own unchanged images
    targets: dict[str, Predictions]  # each (levels, images)
    x: list[float | None]
    samples: NDArray[np.uint8]  # (levels, S, S, 3): the first test image


def choose_batch_size(size: int, device: torch.device) -> int:
    """Large enough to fill a GPU, or to amortise a CPU's weight reads within its cache."""
    return max(4, (256 if device.type == "cuda" else 32) * 256**2 // max(size, 128) ** 2)


def evaluate_networks(
    experiment: StimulusGenerator,
    networks: Sequence[Network],
    preprocess: Callable[[Tensor], Tensor],
    native_set: TestSet,
    intact: Predictions | None = None,
    skipped_positions: ArrayLike = (),
) -> EvaluationResult:
    """Classify every stimulus with every network.

    `preprocess` maps (N, S, S, 3) uint8 to the networks' input. `native_set` holds the test images
    of the networks' own system, and `intact` their (networks, images) predictions, if available.
    The caller fills in the images at `skipped_positions`, and `x` and `samples` if those include 0.
    """
    image_count = len(native_set.labels)
    level_count = len(experiment.levels)
    device = native_set.images.device
    outcome = EvaluationResult(
        np.empty((len(networks), level_count, image_count), np.int16),
        np.empty((len(networks), image_count), np.int16),
        {},
        [None] * level_count,
        np.empty((level_count, *native_set.images.store.shape), np.uint8),
    )

    @GraphedFunction
    def run_networks(images: Tensor) -> Tensor:
        version = images._version
        predictions = torch.stack([network(images) for network in networks])
        if images._version != version:
            raise ParafoveaError("A network changed its input in place, which others share.")
        return predictions

    def classify_pixels(pixels: Tensor) -> Predictions:
        are_identical = torch.equal(pixels[0], pixels[-1]) and bool((pixels == pixels[0]).all())
        return run_networks(preprocess(pixels[:1] if are_identical else pixels)).cpu().numpy()

    evaluated = np.setdiff1d(np.arange(image_count), skipped_positions)
    batches = split_into_batches(
        evaluated, choose_batch_size(native_set.images.store.shape[0], device)
    )
    for positions in track_progress(batches, len(batches), experiment.name):
        batch = Batch(experiment.test_set, positions, experiment.other_sets)
        unchanged = native_set.images[positions]
        outcome.intact[:, positions] = (
            classify_pixels(unchanged) if intact is None else intact[:, positions]
        )
        for level_index in range(level_count):
            stimuli = experiment.generate_stimuli(batch, level_index)
            is_unchanged = torch.equal(stimuli.images, unchanged)
            predictions = (
                outcome.intact[:, positions] if is_unchanged else classify_pixels(stimuli.images)
            )
            outcome.predictions[:, level_index, positions] = predictions
            for target, labels in (stimuli.targets or {}).items():
                if target not in outcome.targets:
                    outcome.targets[target] = np.full((level_count, image_count), -1, np.int16)
                outcome.targets[target][level_index, positions] = labels
            if positions[0] == 0:
                outcome.x[level_index] = stimuli.x
                outcome.samples[level_index] = stimuli.images[0].cpu().numpy()
    if any((labels[:, evaluated] < 0).any() for labels in outcome.targets.values()):
        raise ParafoveaError(f"{experiment.name} must name the same targets at every level.")
    if (outcome.predictions[..., evaluated] == NOT_A_NUMBER).any():
        raise ParafoveaError(f"A network gave NaN in {experiment.name}.")
    return outcome
