"""A feature extractor is a model without its head, the last layer.

All runs and systems of a backbone start from the same feature extractor weights.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from parafovea.compute.cuda_graph import GraphedFunction
from parafovea.compute.runtime import Runtime
from parafovea.compute.seeding import seed_generators
from parafovea.errors import ParafoveaError, format_bullet_list
from parafovea.io.files import hash_file
from parafovea.io.weights import assign_weights, is_batch_counter, read_weights, write_weights
from parafovea.models import backbones
from parafovea.models.inference import optimise_for_inference
from parafovea.models.normalisation import InputNormaliser
from parafovea.models.settings import BackboneConfig, UntrainedConfig
from parafovea.training.outputs import FeatureExtractorWeights
from parafovea.training.settings import TrainingConfig
from parafovea.transforms.pixels import IMAGENET_MEAN, IMAGENET_STD


def _find_head_keys(
    config: BackboneConfig, model: nn.Module, class_count: int, image_size: int
) -> list[str]:
    """Return the state dict keys whose shapes depend on `class_count`."""
    other_state = backbones.build_model(config, class_count + 1, image_size).state_dict()
    return [
        key for key, value in model.state_dict().items() if value.shape != other_state[key].shape
    ]


@torch.no_grad()
def _check_head(
    config: BackboneConfig, model: nn.Module, head_keys: list[str], images: Tensor
) -> None:
    """Raise ParafoveaError unless `head_keys` belong to one linear layer that gives the logits."""
    module_names = {key.rpartition(".")[0] for key in head_keys}
    if len(module_names) == 1 and isinstance(head := model.get_submodule(*module_names), nn.Linear):
        outputs: list[Tensor] = []
        with head.register_forward_hook(
            lambda *hook_arguments: outputs.append(hook_arguments[-1].clone())
        ):
            logits = model.eval()(images)
        if len(outputs) == 1 and torch.equal(outputs[0], logits):
            return
    raise ParafoveaError(
        f"{config.model} does not end in one linear layer, which `train: head` needs. "
        "Use `train: all`."
    )


def check_model_runs(config: BackboneConfig, class_count: int, image_size: int) -> dict[str, int]:
    """Raise ParafoveaError if a forward pass fails. Return {"side": input size in pixels}."""
    images = torch.randn(2, image_size, image_size, 3).permute(0, 3, 1, 2)
    try:
        model = backbones.build_model(config, class_count, image_size)
        with torch.no_grad():
            backbones.check_logits(model.eval()(images), len(images), class_count)
    except ParafoveaError:
        raise
    except Exception as error:  # a model can raise any exception type
        cause = backbones.summarise_error(error)
        raise ParafoveaError(
            f"{config.model} fails on images of {image_size} px ({type(error).__name__}: {cause}). "
            "Check its `params`, or choose another `image_size`. Most models take 224 px."
        ) from error
    if isinstance(config, TrainingConfig) and config.train == "head":
        _check_head(config, model, _find_head_keys(config, model, class_count, image_size), images)
    return {"side": getattr(model, "resized_side", image_size)}


def write_extractor_weights(
    config: TrainingConfig | UntrainedConfig,
    class_count: int,
    image_size: int,
    seed: int,
    path: Path,
) -> None:
    """Write the pretrained or random weights, and their metadata, to `path`.

    The head is omitted unless it is used as published.
    """
    seed_generators(seed)
    model = backbones.build_model(config, class_count, image_size)
    head_keys = []
    if isinstance(config, TrainingConfig):
        head_keys = _find_head_keys(config, model, class_count, image_size)
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    source_path = path
    if config.pretrained and config.kind.get_weights_path:
        source_path = config.kind.get_weights_path(config.model)
        library = backbones.import_model_library(config)
        weights, mean, std = library.load_pretrained(config, model, image_size, source_path)
        _assign_except_head(model, weights, head_keys, source_path)
    write_weights(path, {k: v for k, v in model.state_dict().items() if k not in head_keys})
    head = model.get_submodule(head_keys[0].rpartition(".")[0]) if head_keys else None
    feature_count = getattr(head, "in_features", 0)
    FeatureExtractorWeights(
        path, hash_file(source_path), list(mean), list(std), head_keys, feature_count
    ).write()


def _assign_except_head(
    model: nn.Module, weights: Mapping[str, Tensor], head_keys: list[str], path: Path
) -> None:
    state = model.state_dict()
    required_keys = [key for key in state if key not in head_keys and not is_batch_counter(key)]
    missing_keys = [
        key for key in required_keys if key not in weights or weights[key].shape != state[key].shape
    ]
    if missing_keys:
        raise ParafoveaError(
            f"{path} lacks these tensors, or has other shapes:{format_bullet_list(missing_keys, 5)}"
        )
    if unexpected_keys := [key for key in weights if key not in state]:
        raise ParafoveaError(
            f"{path} holds weights of another model. Delete it to download it again. Unexpected "
            f"tensors:{format_bullet_list(unexpected_keys, 5)}"
        )
    assign_weights(model, state | {key: weights[key] for key in required_keys})


def build_model_with_extractor(
    config: BackboneConfig,
    extractor_weights: FeatureExtractorWeights,
    class_count: int,
    image_size: int,
) -> nn.Module:
    """Build the full model from `extractor_weights`, with a randomly initialised head."""
    model = backbones.build_model(config, class_count, image_size)
    _assign_except_head(
        model,
        read_weights(extractor_weights.path),
        extractor_weights.head_keys,
        extractor_weights.path,
    )
    return model


class LinearHead(nn.Linear):
    """A linear layer on standardised features, so one learning rate suits every extractor."""

    centre: Tensor
    gain: Tensor

    def __init__(self, feature_count: int, class_count: int) -> None:
        super().__init__(feature_count, class_count)
        with torch.no_grad():  # on a small data set, larger initial weights would dominate
            self.weight.mul_(0.01)
            self.bias.zero_()
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("gain", torch.ones(()))

    def fit_standardisation(self, features: Tensor) -> None:
        variance, self.centre = torch.var_mean(features, 0)
        self.gain = (variance.mean() + 1e-12).rsqrt()

    def forward(self, features: Tensor) -> Tensor:
        # Under torch.fx, `features.device` would be a proxy, which autocast rejects.
        with torch.autocast(self.centre.device.type, enabled=False):
            return super().forward((features.float() - self.centre) * self.gain)


class FrozenFeatureExtractor:
    """Maps pixels (N, S, S, 3) in [0, 255] to float32 features (N, feature_count)."""

    def __init__(
        self,
        config: BackboneConfig,
        extractor_weights: FeatureExtractorWeights,
        class_count: int,
        image_size: int,
        runtime: Runtime,
    ) -> None:
        model = build_model_with_extractor(config, extractor_weights, class_count, image_size)
        model.set_submodule(extractor_weights.head_name, nn.Identity())
        self.model = optimise_for_inference(model, runtime)
        self.runtime = runtime
        self.normalise = InputNormaliser(
            image_size, runtime, extractor_weights.mean, extractor_weights.std
        )
        self._graphed = GraphedFunction(self.compute_features)

    @torch.no_grad()
    def compute_features(self, pixels: Tensor) -> Tensor:
        with self.runtime.autocast():
            features: Tensor = self.model(self.normalise(pixels))
        return features.float()

    def __call__(self, pixels: Tensor) -> Tensor:
        return self._graphed(pixels).clone()
