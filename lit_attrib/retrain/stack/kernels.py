"""Faster ways to compute common layers and optimiser steps for a whole stack."""

from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn, optim

from lit_attrib.retrain.stack.reaching import on_whole_stack

_NARROW = 16  # outputs; a matrix product with so few columns leaves a CPU's vector registers half empty


def is_narrow(layer: nn.Linear) -> bool:
    """Whether the layer is computed as weight x inputs', and so gets its gradient in the weight's own layout."""
    return type(layer) is nn.Linear and layer.out_features <= _NARROW and layer.weight.device.type == "cpu"


def speed_up_linear_layers(module: nn.Module) -> None:
    for layer in module.modules():
        if type(layer) is nn.Linear and "forward" not in vars(layer):
            vars(layer)["forward"] = partial(_linear, layer)


def speed_up_dropout(module: nn.Module) -> None:
    for layer in module.modules():
        if type(layer) is nn.Dropout and "forward" not in vars(layer):
            vars(layer)["forward"] = partial(_dropout, layer)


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


def _dropout(layer: nn.Dropout, input: Tensor) -> Tensor:
    if layer.training and not layer.inplace and 0 < layer.p < 1 and input.is_cpu and input.dtype == torch.float32:
        with suppress(NotImplementedError):  # an input that all copies share
            return input * on_whole_stack(partial(_mask, layer.p), input.detach())
    return nn.Dropout.forward(layer, input)


def _mask(dropped: float, like: Tensor) -> Tensor:
    """torch draws a double for each element. NumPy's raw bits take a quarter of the time."""
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = source.random_raw((like.numel() + 1) // 2).view(np.uint32)[: like.numel()]
    return torch.from_numpy(np.multiply(bits >= int(dropped * 2**32), np.float32(1 / (1 - dropped)))).view(like.shape)
