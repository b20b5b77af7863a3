"""Optimise a model for inference."""

import itertools

from torch import nn

from parafovea.compute.fast_layers import cast_weights, substitute_fast_layers
from parafovea.compute.runtime import Runtime

# The classes of these modules call their children in order of registration.
SEQUENTIAL_MODULE_NAMES = ("torchvision.models.resnet", "timm.models.resnet")


def optimise_for_inference(model: nn.Module, runtime: Runtime) -> nn.Module:
    """Freeze `model`, fold its BatchNorm layers and move it to `runtime`, all in place."""
    model = runtime.move_module(
        substitute_fast_layers(_fold_batch_norms(model.eval().requires_grad_(False)))
    )
    cast_weights(model, runtime.dtype)
    return model


def _fold_batch_norms(model: nn.Module) -> nn.Module:
    """Fuse each Conv2d with the BatchNorm2d after it, in containers whose call order is known."""
    for parent in list(model.modules()):
        parent_type = type(parent)
        if (
            parent_type is not nn.Sequential
            and parent_type.__module__ not in SEQUENTIAL_MODULE_NAMES
        ):
            continue
        children = list(parent._modules.items())
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(children):
            if (
                type(conv) is nn.Conv2d
                and type(norm) is nn.BatchNorm2d
                and norm.track_running_stats
            ):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return model
