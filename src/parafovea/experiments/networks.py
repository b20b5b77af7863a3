"""Load trained networks for inference."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from parafovea.compute.runtime import Runtime
from parafovea.errors import ParafoveaError, format_bullet_list
from parafovea.io.weights import load_checkpoint_into
from parafovea.models import backbones
from parafovea.models.inference import optimise_for_inference
from parafovea.models.normalisation import InputNormaliser
from parafovea.models.settings import BackboneConfig, CheckpointConfig, UntrainedConfig
from parafovea.training.feature_extractor import (
    FrozenFeatureExtractor,
    LinearHead,
    build_model_with_extractor,
)
from parafovea.training.outputs import FeatureExtractorWeights, get_custom_normalisation
from parafovea.training.settings import TrainingConfig
from parafovea.transforms.pixels import IMAGENET_MEAN, IMAGENET_STD

NOT_A_NUMBER = -1


class Classifier:
    """Maps normalised images to class indices, or to NOT_A_NUMBER where a logit is NaN."""

    def __init__(
        self, model: nn.Module, runtime: Runtime, output_count: int, class_indices: Sequence[int]
    ) -> None:
        self.model = optimise_for_inference(model, runtime)
        self.runtime = runtime
        self.output_count = output_count
        self.class_indices = torch.tensor(class_indices, device=runtime.device)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        with self.runtime.autocast():
            logits = self.model(images)
        backbones.check_logits(logits, len(images), self.output_count)
        logits = logits[:, self.class_indices]
        return torch.where(logits.isnan().any(1), NOT_A_NUMBER, logits.argmax(1))


class NetworkLoader:
    """Builds the architecture once, and loads each checkpoint into a copy of it."""

    def __init__(
        self,
        spec: BackboneConfig,
        classes: Sequence[str],
        image_size: int,
        runtime: Runtime,
        body: FeatureExtractorWeights | None = None,
    ) -> None:
        output_names = list(spec.classes if isinstance(spec, CheckpointConfig) else classes)
        if missing := [name for name in classes if name not in output_names]:
            raise ParafoveaError(
                f"The networks' `classes` lack these:{format_bullet_list(missing)}"
            )
        self.output_count = len(output_names)
        self.class_indices = [output_names.index(name) for name in classes]
        self.classes = classes
        self.spec = spec
        self.image_size = image_size
        self.runtime = runtime
        self.body = body
        self.template = self._build_template()
        self.bytes_per_network = (
            sum(parameter.numel() for parameter in self.template.parameters())
            * runtime.dtype.itemsize
        )

    def _build_template(self) -> nn.Module:
        return backbones.build_model(self.spec, self.output_count, self.image_size)

    @property
    def normalisation_statistics(self) -> tuple[Sequence[float], Sequence[float]]:
        """The mean and the SD of each channel, by which images are normalised."""
        return get_custom_normalisation(self.spec, self.body) or (IMAGENET_MEAN, IMAGENET_STD)

    @cached_property
    def preprocessor(self) -> Callable[[Tensor], Tensor]:
        """Maps (N, S, S, 3) uint8 to the input that all the networks share."""
        return InputNormaliser(self.image_size, self.runtime, *self.normalisation_statistics)

    def _load_checkpoint(self, path: Path) -> nn.Module:
        model = copy.deepcopy(self.template)
        state_dict_key = (
            self.spec.state_dict_key if isinstance(self.spec, CheckpointConfig) else None
        )
        load_checkpoint_into(model, path, state_dict_key)
        return model

    def load_module(self, path: Path) -> nn.Module:
        """Load the checkpoint at `path` as a module from normalised images to logits."""
        return self._load_checkpoint(path)

    def __call__(self, path: Path) -> Classifier:
        return Classifier(
            self._load_checkpoint(path), self.runtime, self.output_count, self.class_indices
        )


class HeadLoader(NetworkLoader):
    """Its networks take features, so that a stimulus passes their feature extractor once."""

    body: FeatureExtractorWeights

    def _build_template(self) -> nn.Module:
        return LinearHead(self.body.feature_count, self.output_count)

    @cached_property
    def preprocessor(self) -> Callable[[Tensor], Tensor]:
        return FrozenFeatureExtractor(
            self.spec, self.body, self.output_count, self.image_size, self.runtime
        )

    def load_module(self, path: Path) -> nn.Module:
        model = build_model_with_extractor(self.spec, self.body, self.output_count, self.image_size)
        model.set_submodule(self.body.head_name, self._load_checkpoint(path))
        return model


class UntrainedLoader(NetworkLoader):
    """Its one network is the published classifier, followed by the pooling into `classes`."""

    spec: UntrainedConfig
    body: FeatureExtractorWeights

    def _build_template(self) -> nn.Module:
        from parafovea.models.class_map import ClassPooling, resolve_class_map  # imports timm

        output_count = backbones.count_outputs(self.spec, len(self.classes))
        indices_by_label = resolve_class_map(self.spec, self.classes, output_count)
        model = build_model_with_extractor(self.spec, self.body, output_count, self.image_size)
        pooling = ClassPooling(indices_by_label, self.spec.class_pooling)
        return nn.Sequential(OrderedDict(classifier=model, pooling=pooling))

    def _load_checkpoint(self, path: Path) -> nn.Module:
        return copy.deepcopy(self.template)  # `path` is that of `body`


def get_loader_class(spec: BackboneConfig) -> type[NetworkLoader]:
    if isinstance(spec, UntrainedConfig):
        return UntrainedLoader
    return (
        HeadLoader if isinstance(spec, TrainingConfig) and spec.train == "head" else NetworkLoader
    )
