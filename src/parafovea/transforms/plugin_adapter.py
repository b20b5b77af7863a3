"""Adapt a plugin function or class to the interface of built-in transforms."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from parafovea import plugins
from parafovea.compute.seeding import seed_generators
from parafovea.errors import ParafoveaError
from parafovea.io.files import derive_seed
from parafovea.transforms.declaration import TransformFunction
from parafovea.transforms.geometry import CENTRE
from parafovea.transforms.kinds import PluginTransform
from parafovea.transforms.pixels import validate_images
from parafovea.transforms.rendering import RenderContext


def build_plugin_transform(
    transform: PluginTransform, context: RenderContext, fitted: Sequence[float]
) -> TransformFunction:
    """A class receives `params` in its constructor, and a function with every batch."""
    seed_generators(derive_seed("set-up", context.seed))  # all jobs get the same random weights
    plugin: Any = plugins.load_callable(transform.transform)
    params = transform.build_arguments(fitted)
    if inspect.isclass(plugin):
        with plugins.activate_plugin(transform.transform):
            plugin = plugin(**params)
        params = {}
    signature_source = plugin
    if isinstance(plugin, nn.Module):
        signature_source = plugin.to(context.runtime.device).eval().forward
    parameters = inspect.signature(signature_source).parameters
    for name, value in {"field_of_view": context.field_of_view, "fixation": CENTRE}.items():
        if name in parameters and parameters[name].default is inspect.Parameter.empty:
            params.setdefault(name, value)

    def apply_plugin(images: Tensor, fixation: tuple[float, float]) -> Tensor:
        function = partial(plugin, **params)
        if fixation != CENTRE:
            if "fixation" not in parameters:
                raise ParafoveaError(
                    f"{transform.transform} needs a parameter `fixation` for off-centre fixations."
                )
            function = partial(function, fixation=fixation)
        # A copy, as a transform may work in place.
        with plugins.activate_plugin(transform.transform):
            result = function(images.clone(memory_format=torch.contiguous_format))
        return validate_images(result, images, transform.transform)

    return apply_plugin
