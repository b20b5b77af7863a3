"""Faster implementations of standard layers, with the same parameters and state dict keys."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from parafovea.compute import winograd

RELU_POOL_MODULE_NAMES = [f"torchvision.models.{name}" for name in ("alexnet", "resnet", "vgg")]
ONEDNN_CHANNEL_BLOCK = 16  # with AVX-512; it is 8 with AVX2

type IntOrPair = int | Sequence[int]


def _to_pair(value: IntOrPair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _is_narrow_pointwise(weight: Tensor) -> bool:
    return weight.shape[2:] == (1, 1) and weight.shape[1] < ONEDNN_CHANNEL_BLOCK


def may_need_subsampling(model: nn.Module) -> bool:
    """Return whether any weight has the shape that `needs_subsampling` requires."""
    return any(map(_is_narrow_pointwise, model.parameters()))


def needs_subsampling(weight: Tensor, stride: IntOrPair, padding: IntOrPair | str) -> bool:
    """Return whether this is a strided, unpadded 1 × 1 convolution of few input channels."""
    return (
        _is_narrow_pointwise(weight)
        and _to_pair(stride) != (1, 1)
        and (isinstance(padding, str) or _to_pair(padding) == (0, 0))
    )


def _convolve_subsampled(
    input: Tensor,  # the parameter names are those of `F.conv2d`
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    if needs_subsampling(weight, stride, padding):
        row_stride, column_stride = _to_pair(stride)
        input = input[..., ::row_stride, ::column_stride]
        stride = 1
    return F.conv2d(input, weight, bias, stride, padding, dilation, groups)


class SubsampledConvolutions(TorchFunctionMode):
    """In this context, convolutions that `needs_subsampling` subsample first and use stride 1.

    For channels-last inputs, oneDNN's weight gradient of such a convolution overruns a buffer:
    https://github.com/uxlfoundation/oneDNN/issues/6035. Intercepting the function also covers
    subclasses of `nn.Conv2d` and models that call `F.conv2d` directly.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        function = _convolve_subsampled if func is torch.conv2d else func
        return function(*args, **(kwargs or {}))


class FastConv2d(nn.Conv2d):
    """Uses Winograd convolution. Needs a square kernel, and no stride, groups or dilation."""

    def forward(self, maps: Tensor) -> Tensor:
        return winograd.conv2d(maps, self.weight, self.bias, int(self.padding[0]))


def convolve_space_to_depth(conv: nn.Conv2d, images: Tensor) -> Tensor:
    """Compute the strided `conv` of RGB `images` as a stride-1 convolution of pixel blocks."""
    stride = conv.stride[0]
    padding = int(conv.padding[0])
    kernel_size = conv.kernel_size[0]
    kernel_padding = -kernel_size % stride
    channel_padding = 1 if stride == 2 else 0  # gives blocks of 16 or 48 values

    def fold_blocks(maps: Tensor, top_left: int, bottom: int, right: int) -> Tensor:
        paddings = (0, channel_padding, top_left, right, top_left, bottom)
        padded = F.pad(maps.permute(0, 2, 3, 1), paddings)
        blocks = padded.unflatten(2, (-1, stride)).unflatten(1, (-1, stride)).transpose(2, 3)
        return blocks.flatten(3).permute(0, 3, 1, 2)

    bottom, right = (
        padding + kernel_padding - (side + 2 * padding - kernel_size) % stride
        for side in images.shape[-2:]
    )
    kernel = fold_blocks(conv.weight, 0, kernel_padding, kernel_padding)
    return F.conv2d(fold_blocks(images, padding, bottom, right), kernel, conv.bias)


class _SpaceToDepthConv2d(nn.Conv2d):
    """For RGB input on a GPU, whose tensor cores need a multiple of eight channels."""

    def forward(self, images: Tensor) -> Tensor:
        return convolve_space_to_depth(self, images) if images.is_cuda else super().forward(images)


class _IndexOnlyMaxPool(torch.autograd.Function):
    """Max-pooling that saves only the indices. torch also saves the input, for its shape."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, *settings: Any) -> Tensor:
        pooled, indices = torch.ops.aten.max_pool2d_with_indices(maps, *settings)
        ctx.save_for_backward(indices.int())
        ctx.shape = maps.shape
        ctx.settings = settings
        return cast(Tensor, pooled)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        grad_input = torch.empty(ctx.shape, memory_format=torch.channels_last)
        torch.ops.aten.max_pool2d_with_indices_backward.grad_input(
            grad_output,
            grad_input,
            *ctx.settings,
            ctx.saved_tensors[0].long(),
            grad_input=grad_input,
        )
        return grad_input, *(None for _ in ctx.settings)


class _ReluMaxPool2d(nn.MaxPool2d):
    """ReLU and max-pooling. They commute, and pooling first needs a fifth of the memory."""

    def forward(self, maps: Tensor) -> Tensor:
        if not winograd.is_supported(maps):
            return super().forward(maps.relu_())
        if not maps.requires_grad:
            return super().forward(maps).relu_()
        sizes = self.kernel_size, self.stride, self.padding, self.dilation
        pooled: Tensor = _IndexOnlyMaxPool.apply(maps, *([size] for size in sizes), self.ceil_mode)
        return pooled.relu_()


class _MatmulAvgPool2d(nn.AdaptiveAvgPool2d):
    """AlexNet's pooling as a matmul. torch's kernel is slow, and nondeterministic on a GPU."""

    def forward(self, maps: Tensor) -> Tensor:
        shape = maps.shape[-2:]
        basis = torch.eye(shape.numel(), device=maps.device).view(-1, *shape)
        pooled = super().forward(basis)
        return (maps.flatten(2) @ pooled.flatten(1).to(maps.dtype)).unflatten(2, pooled.shape[1:])


class _Float32Linear(nn.Linear):
    """Computes logits in float32. In bfloat16 they tie, and argmax favours the first class."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float())


def substitute_fast_layers(model: nn.Module) -> nn.Module:
    """Replace, in place, the class of each layer that has a faster implementation."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and _supports_space_to_depth(layer):
            layer.__class__ = _SpaceToDepthConv2d
        elif type(layer) is nn.Conv2d and _is_plain_square_conv(layer) and layer.stride[0] == 1:
            layer.__class__ = FastConv2d
        elif type(layer) is nn.AdaptiveAvgPool2d and layer.output_size == (6, 6):
            layer.__class__ = _MatmulAvgPool2d
    # Only in these models is it known that nothing else reads the ReLU's output.
    if type(model).__module__ in RELU_POOL_MODULE_NAMES:
        parent = getattr(model, "features", model)
        for (name, first), (_, second) in itertools.pairwise(list(parent.named_children())):
            if (type(first), type(second)) == (nn.ReLU, nn.MaxPool2d):
                setattr(parent, name, nn.Identity())
                second.__class__ = _ReluMaxPool2d
    if linears := [layer for layer in model.modules() if type(layer) is nn.Linear]:
        linears[-1].__class__ = _Float32Linear
    return model


def _is_plain_square_conv(conv: nn.Conv2d) -> bool:
    shapes = conv.kernel_size, conv.stride, conv.padding
    has_default_options = (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")
    is_square = all(isinstance(pair, tuple) and pair[0] == pair[1] for pair in shapes)
    return has_default_options and is_square


def _supports_space_to_depth(conv: nn.Conv2d) -> bool:
    return _is_plain_square_conv(conv) and conv.in_channels == 3 and conv.stride[0] in (2, 4)


def cast_weights(model: nn.Module, dtype: torch.dtype) -> None:
    """Cast weights to `dtype` once for inference, so that autocast need not at every call."""
    for layer in model.modules():
        if type(layer) in (nn.Conv2d, _SpaceToDepthConv2d, FastConv2d, nn.Linear):
            layer.to(dtype)
