"""Plug-in models: a user's function maps the class count to an `nn.Module`."""

from torch import nn

from parafovea import plugins
from parafovea.errors import ParafoveaError
from parafovea.models.settings import BackboneConfig


def build_model(config: BackboneConfig, class_count: int, image_size: int) -> nn.Module:
    factory = plugins.load_callable(config.model)
    with plugins.activate_plugin(config.model):
        model = factory(class_count, **config.params)
    if not isinstance(model, nn.Module):
        raise ParafoveaError(f"{config.model} must return a torch.nn.Module, not {type(model)}.")
    return model
