"""Reaching all copies' tensors from inside one copy's step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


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
