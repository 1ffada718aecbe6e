"""One layer's per-sample gradients, from its input and the gradient at its output."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional as F


class Call(NamedTuple):
    """A layer on one batch. Both tensors have a row for each sample."""

    layer: Any
    given: Tensor
    gradient: Tensor

    def factors(self) -> tuple[Tensor, Tensor]:
        """For an affine layer, g (batch, places, outputs) and a (batch, places, inputs): a sample's gradient is g'a.

        A place is a token or a pixel. A bias is the weight of one more input, which is always 1.
        """
        layer, given, gradient = self
        if isinstance(layer, nn.Conv2d):
            given = F.unfold(given, layer.kernel_size, layer.dilation, layer.padding, layer.stride).mT  # type: ignore[arg-type]
            gradient = gradient.flatten(2).mT
        given, gradient = (factor.reshape(len(factor), -1, factor.shape[-1]) for factor in (given, gradient))
        return gradient, F.pad(given, (0, 1), value=1.0) if "bias" in trainable(layer) else given

    def per_sample(self) -> Tensor:
        """(batch, parameters), in the order of `side_by_side`."""
        if is_affine(self.layer):
            gradient, given = self.factors()
            return (gradient.mT @ given).flatten(1)

        def along_gradient(parameters: dict[str, Tensor], given: Tensor, gradient: Tensor) -> Tensor:
            return (functional_call(self.layer, state | parameters, given[None]) * gradient).sum()

        tensors = [*self.layer.named_parameters(), *self.layer.named_buffers()]
        state = {name: tensor.detach().to(self.gradient) for name, tensor in tensors if tensor.is_floating_point()}
        parameters = {name: state[name] for name in trainable(self.layer)}
        gradients = vmap(grad(along_gradient), (None, 0, 0))(parameters, self.given, self.gradient)
        return torch.cat([part.reshape(len(part), -1) for part in gradients.values()], dim=1)


def trainable(layer: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in layer.named_parameters() if parameter.requires_grad}


def size_of(layer: nn.Module) -> int:
    return sum(parameter.numel() for parameter in trainable(layer).values())


def is_affine(layer: Any) -> bool:
    """Whether it multiplies each token, or each patch of an image, by one trainable matrix."""
    plain_convolution = (
        type(layer) is nn.Conv2d
        and (layer.groups, layer.padding_mode) == (1, "zeros")
        and not isinstance(layer.padding, str)
    )
    return (type(layer) is nn.Linear or plain_convolution or _is_transposed(layer)) and "weight" in trainable(layer)


def _is_transposed(layer: nn.Module) -> bool:
    """GPT-2's linear layers keep their weight as (inputs, outputs)."""
    return type(layer).__name__ == "Conv1D" and type(layer).__module__.startswith("transformers.")


def side_by_side(layer: nn.Module, gradients: dict[str, Tensor]) -> Tensor:
    """The gradients of a layer's parameters as one vector."""
    if is_affine(layer):
        weight, *bias = (gradients[name] for name in ("weight", "bias") if name in gradients)
        return torch.column_stack([weight.T if _is_transposed(layer) else weight.flatten(1), *bias]).flatten()
    return torch.cat([part.flatten() for part in gradients.values()])


@contextmanager
def tapped(layers: Sequence[nn.Module]) -> Iterator[dict[nn.Module, list[tuple[Any, Any]]]]:
    """Collect the input and the output of each call. The input is None unless there is exactly one."""
    calls: dict[nn.Module, list[tuple[Any, Any]]] = {layer: [] for layer in layers}

    def tap(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        given = [*args, *kwargs.values()]
        calls[layer].append((given[0] if len(given) == 1 else None, output))
        with torch.inference_mode(False), torch.enable_grad():  # which an evaluation step may have switched off
            return output.clone() if isinstance(output, Tensor) else output  # an in-place activation may follow

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(tap, with_kwargs=True, prepend=True))
        yield calls


def once_per_sample(calls: list[tuple[Any, Any]], samples: int) -> bool:
    return len(calls) == 1 and all(isinstance(end, Tensor) and end.shape[:1] == (samples,) for end in calls[0])
