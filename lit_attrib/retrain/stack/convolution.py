"""Small convolutions in a stack on a CPU.

vmap turns a stack's convolutions into one grouped convolution, which is slower than running them one by one. With few
channels it is faster than either to copy out the patches and multiply matrices, with the batch as the last axis so
that every copy and every sum runs over contiguous memory.
"""

import math
from collections.abc import Iterable
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_PATCH_BYTES = 2**23  # per copy; larger patch matrices leave the cache, and the library's kernels win


def lower_convolutions(module: nn.Module, shared: Iterable[Tensor] = ()) -> None:
    """A layer with `shared` weights is left alone: vmap makes it one plain convolution over a larger batch."""
    left = set(map(id, shared))
    for layer in module.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
            and id(layer.weight) not in left
            and not isinstance(layer.padding, str)
            and layer.weight.device.type == "cpu"
        ):
            vars(layer)["_conv_forward"] = partial(_convolve, layer)
    if any("_conv_forward" in vars(layer) for layer in module.modules()):
        for layer in module.modules():
            if type(layer) is nn.Linear:
                vars(layer)["forward"] = partial(_linear, layer)


def _linear(layer: nn.Linear, input: Tensor) -> Tensor:
    if input.ndim != 2 or input.stride(0) != 1:
        return nn.Linear.forward(layer, input)
    # Transposed, so that the gradient comes back with the batch last too. Mixed layouts are several times slower.
    output = (layer.weight @ input.T).T.contiguous()
    return output if layer.bias is None else output + layer.bias


def _convolve(layer: nn.Conv2d, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    patch_bytes = images.numel() * images.element_size() * math.prod(layer.kernel_size) / math.prod(layer.stride)
    if images.ndim != 4 or patch_bytes > _PATCH_BYTES or torch.is_autocast_enabled("cpu"):
        return nn.Conv2d._conv_forward(layer, images, weight, bias)
    rows, columns = map(int, layer.padding)
    padded = F.pad(images, (columns, columns, rows, rows)) if rows or columns else images
    return _UnderVmap.apply(padded, weight, weight.new_zeros(len(weight)) if bias is None else bias, layer.stride)


class _UnderVmap(torch.autograd.Function):
    """Only here for its vmap rule, which is the one way to reach all copies' tensors from inside one copy's step."""

    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        raise NotImplementedError("a stacked convolution was called outside training_step")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None: ...

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> tuple[Tensor, int]:
        *tensors, stride = inputs
        stacked = [
            tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, axes, strict=False)
        ]
        return _Stacked.apply(*stacked, stride), 0


class _Stacked(torch.autograd.Function):
    """Images (copies, batch, channels, height, width) convolved with weights (copies, out, channels, kh, kw).

    It takes one copy at a time, and gathers its patches again for the backward pass, so that they stay in the cache.
    """

    @staticmethod
    def forward(ctx: Any, images: Tensor, weights: Tensor, biases: Tensor, stride: tuple[int, int]) -> Tensor:
        images = images.movedim(1, -1).contiguous()
        ctx.save_for_backward(images, weights)
        ctx.stride = stride
        patches = _patches(images, weights, stride)
        outputs = images.new_empty(*weights.shape[:2], *patches.shape[-3:])
        for own, weight, bias, output in zip(patches, weights.flatten(2), biases, outputs.flatten(2), strict=True):
            torch.addmm(bias[:, None], weight, own.reshape(weight.shape[1], -1), out=output)
        return outputs.movedim(-1, 1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        images, weights = ctx.saved_tensors
        gradients = gradients.movedim(1, -1).flatten(2).contiguous()
        for_weights = weights.new_empty(weights.flatten(2).mT.shape)  # transposed, this product takes half the time
        for own, gradient, out in zip(_patches(images, weights, ctx.stride), gradients, for_weights, strict=True):
            torch.mm(own.reshape(len(out), -1), gradient.T, out=out)
        for_images = _for_images(images, weights, gradients, ctx.stride) if ctx.needs_input_grad[0] else None
        return for_images, for_weights.mT.reshape(weights.shape), gradients.sum(dim=2), None


def _for_images(images: Tensor, weights: Tensor, gradients: Tensor, stride: tuple[int, int]) -> Tensor:
    result = torch.empty_like(images)
    copies = zip(result, _patches(result, weights, stride), weights.flatten(2), gradients, strict=True)
    for image, patches, weight, gradient in copies:
        image.zero_()
        spread = (weight.T @ gradient).view(patches.shape)
        # Patches overlap, so they are added one kernel position at a time.
        for row, column in product(*map(range, weights.shape[-2:])):
            patches[:, row, column].add_(spread[:, row, column])
    return result.movedim(-1, 1)


def _patches(images: Tensor, weights: Tensor, stride: tuple[int, int]) -> Tensor:
    """A view (copies, channels, kh, kw, output height, output width, batch)."""
    windows = images.unfold(2, weights.shape[-2], stride[0]).unfold(3, weights.shape[-1], stride[1])
    return windows.permute(0, 1, 5, 6, 2, 3, 4)
