"""Make a model resize its input, without changing its state dict keys or layer names."""

from functools import cache
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn


def add_input_resizing(model: Any, side: int) -> None:
    """Override `forward` in a subclass: torch.fx would drop a hook on the root module."""
    model.__class__ = _create_resizing_class(model.__class__)
    model.resized_side = side


@cache
def _create_resizing_class(base_class: Any) -> Any:
    def forward(self: Any, images: Tensor) -> Any:
        shape = self.resized_side, self.resized_side
        resized = F.interpolate(images.float(), shape, mode="bicubic", antialias=True)
        return base_class.forward(self, resized.to(images.dtype))

    def reduce_instance(self: Any) -> tuple[Any, ...]:
        """pickle cannot import a generated class by name."""
        return _create_instance, (base_class,), self.__getstate__()

    # `optimise_for_inference` recognises models by `__module__`.
    members = {
        "forward": forward,
        "__reduce__": reduce_instance,
        "__module__": base_class.__module__,
    }
    return type(base_class.__name__, (base_class,), members)


def _create_instance(base_class: Any) -> nn.Module:
    instance: nn.Module = object.__new__(_create_resizing_class(base_class))
    return instance
