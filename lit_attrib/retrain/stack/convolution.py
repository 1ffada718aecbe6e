"""Small convolutions in a stack on a CPU.

vmap turns a stack's convolutions into one grouped convolution, which is slower than running them one by one. With few
channels it is faster than either to copy out the patches and multiply matrices, with the batch as the last axis so
that every copy and every sum runs over contiguous memory.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_attrib.retrain.stack.reaching import on_whole_stack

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


def _convolve(layer: nn.Conv2d, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    patch_bytes = images.numel() * images.element_size() * math.prod(layer.kernel_size) / math.prod(layer.stride)
    if images.ndim != 4 or patch_bytes > _PATCH_BYTES or torch.is_autocast_enabled("cpu"):
        return nn.Conv2d._conv_forward(layer, images, weight, bias)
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
