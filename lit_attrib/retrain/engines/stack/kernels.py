"""Faster ways to compute common layers and optimiser steps for a whole stack."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim
from torch.nn import functional as F

from lit_attrib.compat import patch, replace_convolution

_NARROW = 16  # outputs; a matrix product with so few columns leaves a CPU's vector registers half empty


def is_narrow(layer: nn.Linear) -> bool:
    """Whether the layer is computed as weight x inputs', and so gets its gradient in the weight's own layout."""
    return type(layer) is nn.Linear and layer.out_features <= _NARROW and layer.weight.device.type == "cpu"


def speed_up_linear_layers(module: nn.Module) -> None:
    for layer in module.modules():
        if type(layer) is nn.Linear and "forward" not in vars(layer):
            patch(layer, forward=partial(_linear, layer))


def separate_dropout(module: nn.Module, sources: Sequence[np.random.SFC64]) -> None:
    """Give each copy masks from its own source, which the rest of its stack cannot change. None turn dropout off."""
    for layer in module.modules():
        if type(layer) is nn.Dropout and "forward" not in vars(layer):
            patch(layer, forward=partial(_dropout, layer, sources))


def fuse(optimizer: optim.Optimizer) -> None:
    """Before its first step, have the optimiser pass over the weights once rather than once per operation."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    # The fused kernels cannot take on a weight that gets its first gradient later.
    steady = all(weight.grad is not None and not weight.grad.is_sparse for weight in weights)
    plain = all(weight.is_cpu and weight.dtype in (torch.float32, torch.float64) for weight in weights)
    if type(optimizer) in (optim.SGD, optim.Adam, optim.AdamW) and steady and plain and not optimizer.state:
        for group in optimizer.param_groups:
            if group["fused"] is None and group["foreach"] is None:
                group["fused"] = True


def _linear(layer: nn.Linear, input: Tensor) -> Tensor:
    # After a stacked convolution the batch is the last axis, and mixed layouts are several times slower.
    if input.ndim == 2 and input.device.type == "cpu" and (is_narrow(layer) or input.stride(0) == 1):
        output = (layer.weight @ input.T).T.contiguous()
    else:
        output = nn.functional.linear(input, layer.weight)
    # Left to vmap, the bias would turn a mixed-precision product back into float32.
    return output if layer.bias is None else output + layer.bias.to(output.dtype)


def _dropout(layer: nn.Dropout, sources: Sequence[np.random.SFC64], input: Tensor) -> Tensor:
    if layer.training and not layer.inplace and 0 < layer.p < 1 and input.is_cpu:
        with suppress(NotImplementedError):  # an input that all copies share
            return input * on_whole_stack(partial(_masks, layer.p, sources), input.detach()) if sources else input
    return nn.Dropout.forward(layer, input)


def _masks(dropped: float, sources: Sequence[np.random.SFC64], like: Tensor) -> Tensor:
    """torch draws a double for each element. NumPy's raw bits take a quarter of the time."""
    size = like[0].numel()
    bits = np.stack([source.random_raw((size + 1) // 2) for source in sources]).view(np.uint32)[:, :size]
    return torch.from_numpy(bits >= int(dropped * 2**32)).to(like.dtype).mul_(1 / (1 - dropped)).view(like.shape)


# vmap turns a stack's convolutions into one grouped convolution, which on a CPU is slower than running them one by one.
# With few channels it is faster than either to copy out the patches and multiply matrices, with the batch as the last
# axis so that every copy and every sum runs over contiguous memory.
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
            replace_convolution(layer, partial(_convolve, layer))


def _convolve(
    layer: nn.Conv2d, original: Callable[..., Tensor], images: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    patch_bytes = images.numel() * images.element_size() * math.prod(layer.kernel_size) / math.prod(layer.stride)
    if images.ndim != 4 or patch_bytes > _PATCH_BYTES or torch.is_autocast_enabled("cpu"):
        return original(images, weight, bias)
    rows, columns = map(int, layer.padding)
    padded = F.pad(images, (columns, columns, rows, rows)) if rows or columns else images
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    return on_whole_stack(lambda *stacked: _Stacked.apply(*stacked, layer.stride), padded, weight, bias)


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
        for_biases = weights.new_empty(weights.shape[:2])
        patches = _patches(images, weights, ctx.stride)
        for own, gradient, for_weight, for_bias in zip(patches, gradients, for_weights, for_biases, strict=True):
            torch.mm(own.reshape(len(for_weight), -1), gradient.T, out=for_weight)
            torch.sum(gradient, dim=1, out=for_bias)
        for_images = _for_images(images, weights, gradients, ctx.stride) if ctx.needs_input_grad[0] else None
        return for_images, for_weights.mT.reshape(weights.shape), for_biases, None


def _for_images(images: Tensor, weights: Tensor, gradients: Tensor, stride: tuple[int, int]) -> Tensor:
    # Patches overlap, so each pixel sums several of their rows, which is what an embedding bag is fast at.
    pixels = torch.arange(images[0, ..., 0].numel())
    sources, rows = _patches(pixels.view(1, *images.shape[1:-1], 1), weights, stride).flatten().sort(stable=True)
    starts = torch.searchsorted(sources, pixels)
    result = torch.empty_like(images)
    for image, weight, gradient in zip(result.flatten(1, -2), weights.flatten(2), gradients, strict=True):
        image.copy_(F.embedding_bag(rows, (weight.T @ gradient).view(len(rows), -1), starts, mode="sum"))
    return result.movedim(-1, 1)


def _patches(images: Tensor, weights: Tensor, stride: tuple[int, int]) -> Tensor:
    """A view (copies, channels, kh, kw, output height, output width, batch)."""
    windows = images.unfold(2, weights.shape[-2], stride[0]).unfold(3, weights.shape[-1], stride[1])
    return windows.permute(0, 1, 5, 6, 2, 3, 4)


def on_whole_stack(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Under vmap, call `function` once, on `tensors` with the copies as their first axis."""
    return _UnderVmap.apply(function, *tensors)


class _UnderVmap(torch.autograd.Function):
    """Only here for its vmap rule, which is the one public way out of vmap."""

    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        raise NotImplementedError("a layer of the stack was called on no copy's own data")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None: ...

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> tuple[Tensor, int]:
        function, *tensors = inputs
        stacked = [
            tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, axes[1:], strict=True)
        ]
        return function(*stacked), 0
