"""Convolutions whose second derivative is fast. torch's own swaps the batch and channel axes, which is slow.

The inner product of a convolution's output with a gradient is linear in the images, the weight and that gradient.
So a derivative of any order is one of three library calls, each of which gives a missing tensor from the other two.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

CONVOLUTIONS = {F.conv1d, F.conv2d, F.conv3d}
_IMAGES, _WEIGHT, _OUTPUT = range(3)
_FEW_CHANNELS = 4  # for a first layer on so few, a CPU multiplies matrices faster than it convolves


class _Geometry(NamedTuple):
    shapes: tuple[torch.Size, torch.Size]  # of the images and of the weight
    options: tuple[Any, ...]  # of aten's convolution, from the stride on


def convolve(
    function: Any,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """What `function`, one of `CONVOLUTIONS`, gives."""
    if isinstance(padding, str) or input.ndim != weight.ndim or torch.is_autocast_enabled(input.device.type):
        return function(input, weight, bias, stride, padding, dilation, groups)
    axes = weight.ndim - 2
    stride, padding, dilation = ([one] * axes if isinstance(one, int) else one for one in (stride, padding, dilation))
    if axes == 2 and groups == 1 and input.is_cpu and not input.requires_grad and input.shape[1] <= _FEW_CHANNELS:
        patches = F.unfold(input, weight.shape[2:], dilation, padding, stride)
        height = (input.shape[2] + 2 * padding[0] - dilation[0] * (weight.shape[2] - 1) - 1) // stride[0] + 1
        output = torch.bmm(weight.flatten(1).expand(len(input), -1, -1), patches).unflatten(2, (height, -1))
    else:
        geometry = _Geometry((input.shape, weight.shape), (stride, padding, dilation, False, [0] * axes, groups))
        output = _Missing.apply(geometry, input, weight, None)
    return output if bias is None else output + bias.view(-1, *[1] * axes)


class _Missing(torch.autograd.Function):
    """Of the images, the weight and the output, the one that is given as None."""

    @staticmethod
    def forward(ctx: Any, geometry: _Geometry, *tensors: Tensor | None) -> Tensor:
        ctx.geometry, ctx.missing = geometry, [tensor is None for tensor in tensors].index(True)
        ctx.save_for_backward(*tensors)
        if ctx.missing == _OUTPUT:
            return torch.ops.aten.convolution(*tensors[:2], None, *geometry.options)
        given: list[Any] = list(tensors)
        given[ctx.missing] = given[_OUTPUT].new_empty(geometry.shapes[ctx.missing])
        wanted = [ctx.missing == _IMAGES, ctx.missing == _WEIGHT, False]
        return torch.ops.aten.convolution_backward(given[2], *given[:2], None, *geometry.options, wanted)[ctx.missing]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tensors = [gradient if place == ctx.missing else one for place, one in enumerate(ctx.saved_tensors)]
        return None, *(
            _Missing.apply(ctx.geometry, *tensors[:place], None, *tensors[place + 1 :]) if needed else None
            for place, needed in enumerate(ctx.needs_input_grad[1:])
        )
