"""timm's classifiers, with random or pretrained weights."""

from pathlib import Path
from typing import Any, cast

import timm
from torch import nn

from parafovea.errors import ParafoveaError, format_suggestion
from parafovea.models.backbones import PretrainedWeights, summarise_error
from parafovea.models.input_resizing import add_input_resizing
from parafovea.models.settings import BackboneConfig, UntrainedConfig
from parafovea.models.timm_weights import download_published_weights, open_weights


def _resolve_name(config: BackboneConfig) -> str:
    name = config.model.removeprefix("timm/")
    if not (timm.is_model(name) and ("." not in name or name in timm.list_pretrained())):
        valid_names = timm.list_pretrained() if "." in name else timm.list_models()
        raise ParafoveaError(f"timm has no model {name!r}.{format_suggestion(name, valid_names)}")
    return name


def count_published_outputs(config: BackboneConfig) -> int:
    pretrained_config: Any = timm.get_pretrained_cfg(_resolve_name(config))
    return int(pretrained_config.num_classes)


def _create_model(config: BackboneConfig, class_count: int, side: int, **options: Any) -> nn.Module:
    name = _resolve_name(config)
    pretrained_config = timm.get_pretrained_cfg(name)
    if pretrained_config and pretrained_config.fixed_input_size:
        options["img_size"] = side
    model: nn.Module = timm.create_model(name, num_classes=class_count, **options, **config.params)
    return model


def build_model(config: BackboneConfig, class_count: int, image_size: int) -> nn.Module:
    model = _create_model(config, class_count, image_size)
    patch_size = getattr(getattr(model, "patch_embed", None), "patch_size", None)
    multiple = config.size_multiple or (patch_size[0] if isinstance(patch_size, tuple) else 1)
    if image_size % multiple:
        # Patching would crop the right and bottom edges, and so move the fixation off centre.
        side = multiple * round(image_size / multiple)
        model = _create_model(config, class_count, side)
        add_input_resizing(model, side)
    return model


def fetch_weights(config: BackboneConfig, path: Path) -> None:
    download_published_weights(config.model.removeprefix("timm/"), path)


def load_pretrained(
    config: BackboneConfig, model: nn.Module, image_size: int, path: Path
) -> PretrainedWeights:
    """Load `path` in the shapes of `model`. timm resamples the position embeddings."""
    side = getattr(model, "resized_side", image_size)
    # timm discards the published head unless the class count is the published one.
    class_count = count_published_outputs(config) if isinstance(config, UntrainedConfig) else 2
    with open_weights(config.model.removeprefix("timm/"), path) as options:
        try:
            pretrained_model: Any = _create_model(config, class_count, side, **options)
        except RuntimeError as error:  # timm cannot resample every kind of position embedding
            published_size = cast(Any, model).pretrained_cfg["input_size"][-1]
            cause = summarise_error(error)
            raise ParafoveaError(
                f"The weights of {config.model} do not fit with image_size={image_size} and "
                f"params={dict(config.params)} ({cause}). They were published for "
                f"image_size={published_size}, without params."
            ) from error
    return PretrainedWeights(
        pretrained_model.state_dict(), *map(pretrained_model.pretrained_cfg.get, ("mean", "std"))
    )
