"""Train one network, an epoch at a time.

Every random draw depends only on the run's seed and the epoch. So runs are paired across systems,
and an interrupted epoch can be repeated without any saved generator state.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parafovea.compute.cuda_graph import GraphedFunction
from parafovea.compute.fast_layers import (
    SubsampledConvolutions,
    may_need_subsampling,
    substitute_fast_layers,
)
from parafovea.compute.runtime import Runtime
from parafovea.compute.seeding import seed_generators
from parafovea.data.batches import FeatureSet, ImageSet, Indices, copy_to_device, split_into_batches
from parafovea.io.files import derive_seed
from parafovea.models import backbones
from parafovea.models.normalisation import InputNormaliser
from parafovea.training.augmentation import crop_and_mirror, draw_crops
from parafovea.training.feature_extractor import (
    FrozenFeatureExtractor,
    LinearHead,
    build_model_with_extractor,
)
from parafovea.training.optimiser import OPTIMISERS, compute_learning_rate
from parafovea.training.outputs import FeatureExtractorWeights
from parafovea.training.settings import TrainingConfig


@dataclass(frozen=True)
class TrainingData:
    train: ImageSet | FeatureSet  # the first view of every image, then each image's other views
    train_labels: Indices
    val: ImageSet | FeatureSet
    val_labels: Indices
    class_count: int
    crop: bool = False
    train_features: Tensor | None = (
        None  # the training images' features, to standardise a head's input
    )

    @property
    def image_size(self) -> int:
        assert isinstance(self.train, ImageSet)
        return self.train.store.shape[0]

    def draw_views(self, image_indices: Indices, generator: np.random.Generator) -> Indices:
        """Return the index in `train` of one uniformly drawn view of each of `image_indices`."""
        image_count = len(self.train_labels)
        extra_view_count = len(self.train) // image_count - 1
        view_indices = generator.integers(extra_view_count + 1, size=len(image_indices))
        return np.where(
            view_indices == 0,
            image_indices,
            image_count + image_indices * extra_view_count + view_indices - 1,
        )


class Trainer:
    def __init__(
        self,
        config: TrainingConfig,
        data: TrainingData,
        seed: int,
        runtime: Runtime,
        compiled: bool = False,
        extractor_weights: FeatureExtractorWeights | None = None,
    ) -> None:
        self.config = config
        self.data = data
        self.seed = seed
        self.runtime = runtime
        self.extractor_weights = extractor_weights
        seed_generators(derive_seed("weights", seed))
        model, self.normalise = self._build_model()
        self.model = runtime.move_module(substitute_fast_layers(model))
        self.frozen_layers = backbones.find_frozen_layers(self.model)
        # The context slows every torch call, so other models train without it.
        self._needs_subsampling = runtime.device.type == "cpu" and may_need_subsampling(self.model)
        self.optimiser = OPTIMISERS[config.optimizer](self.model, config)
        self._full_batch_forward = (
            torch.compile(self._compute_logits, dynamic=False) if compiled else self._compute_logits
        )
        self._train_step = GraphedFunction(self._train_batch)

    def _build_model(self) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
        """Return the module to train, and the function that maps a batch to its input."""
        extractor_weights = self.extractor_weights
        class_count = self.data.class_count
        image_size = self.data.image_size
        if not extractor_weights:
            return backbones.build_model(self.config, class_count, image_size), InputNormaliser(
                image_size, self.runtime
            )
        normalise = InputNormaliser(
            image_size, self.runtime, extractor_weights.mean, extractor_weights.std
        )
        return build_model_with_extractor(
            self.config, extractor_weights, class_count, image_size
        ), normalise

    def _compute_logits(self, pixels: Tensor) -> Tensor:
        with self.runtime.autocast():
            logits = self.model(self.normalise(pixels))
        backbones.check_logits(logits, len(pixels), self.data.class_count)
        return logits.float()

    def _train_batch(self, pixels: Tensor, labels: Tensor, crops: Tensor) -> Tensor:
        # A smaller last batch would trigger a recompilation.
        forward = (
            self._full_batch_forward
            if len(pixels) == self.config.batch_size
            else self._compute_logits
        )
        with SubsampledConvolutions() if self._needs_subsampling else nullcontext():
            logits = forward(crop_and_mirror(pixels, crops) if self.data.crop else pixels)
        loss = F.cross_entropy(logits, labels)
        loss.backward()
        self.optimiser.step()
        return loss.detach()

    def train_epoch(self, epoch: int) -> float:
        """Train for `epoch`, which counts from 1, and return the mean loss."""
        data = self.data
        device = self.runtime.device
        batch_size = self.config.batch_size
        seed_generators(derive_seed("dropout", self.seed, epoch))
        data_rng = np.random.default_rng(derive_seed("data", self.seed, epoch))
        shuffle_rng, view_rng, crop_rng = data_rng.spawn(3)
        order = shuffle_rng.permutation(len(data.train_labels))
        if len(order) % batch_size == 1:  # BatchNorm cannot train on one image
            order = order[:-1]
        steps_per_epoch = math.ceil(len(order) / batch_size)
        batches = zip(
            data.train.iterate_batches(
                split_into_batches(data.draw_views(order, view_rng), batch_size)
            ),
            copy_to_device(data.train_labels[order], device).split(batch_size),
            copy_to_device(draw_crops(len(order), crop_rng), device).split(batch_size),
            strict=True,
        )
        self.model.train()
        for layer in self.frozen_layers:  # or their statistics would adapt to each system's images
            layer.eval()
        loss_sum = torch.zeros((), device=device)
        for step, batch in enumerate(batches, (epoch - 1) * steps_per_epoch):
            self.optimiser.learning_rate.fill_(
                compute_learning_rate(self.config, step, steps_per_epoch)
            )
            loss_sum.add_(self._train_step(*batch), alpha=len(batch[0]))
        return float(loss_sum) / len(order)

    @torch.no_grad()
    def compute_validation_metrics(self) -> tuple[float, float]:
        """Return the mean validation loss, and the accuracy in percent."""
        self.model.eval()
        index_batches = split_into_batches(np.arange(len(self.data.val)), self.config.batch_size)
        logits = torch.cat(
            [
                self._compute_logits(pixels)
                for pixels in self.data.val.iterate_batches(index_batches)
            ]
        )
        labels = copy_to_device(self.data.val_labels, self.runtime.device)
        accuracy = 100 * int((logits.argmax(1) == labels).sum()) / len(labels)
        return float(F.cross_entropy(logits, labels)), accuracy

    def get_state(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "momenta": self.optimiser.state_tensors}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for tensor, saved_tensor in zip(
            self.optimiser.state_tensors, state["momenta"], strict=True
        ):
            tensor.copy_(saved_tensor)


class HeadTrainer(Trainer):
    """Trains a head on stored features. Only random crops pass through the feature extractor."""

    def _build_model(self) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
        extractor_weights = self.extractor_weights
        data = self.data
        assert extractor_weights and data.train_features is not None
        head = LinearHead(extractor_weights.feature_count, data.class_count)
        head.fit_standardisation(data.train_features)
        if not data.crop:
            return head, lambda features: features
        extractor = FrozenFeatureExtractor(
            self.config, extractor_weights, data.class_count, data.image_size, self.runtime
        )
        return head, lambda batch: batch if batch.ndim == 2 else extractor.compute_features(batch)
