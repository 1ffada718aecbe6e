"""A torch module as a predict function."""

import inspect
from collections.abc import Callable, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn
from torch.utils.data import default_collate

from lit_attrib.behavior.outputs import Kind

if TYPE_CHECKING:
    from lit_attrib.behavior.steps import StepRoute


class ModuleAdapter:
    """Calls `forward`, unless a LightningModule's own evaluation step shows that it would say something else."""

    def __init__(self, module: nn.Module, prepare: Callable[[list[Any]], Any] | None, datamodule: Any) -> None:
        self._module, self._prepare = module, prepare or self._collate
        self._route: StepRoute | None = None
        if any(base.__name__ == "LightningModule" for base in type(module).__mro__):
            from lit_attrib.behavior import steps  # a plain module does not wait for Lightning's import

            self._route = steps.StepRoute(module, datamodule, forward)

    @property
    def kind(self) -> Kind | None:
        """What the outputs are, if the step's loss has shown it."""
        return None if self._route is None else self._route.kind

    def release(self) -> None:
        if self._route is not None:
            self._route.release()

    def __call__(self, inputs: list[Any]) -> Any:
        if self._route is not None:
            return self._route.predict(inputs, self._prepare)
        return forward(self._module, self._prepare(inputs), len(inputs))

    def _collate(self, inputs: list[Any]) -> Any:
        if isinstance(inputs[0], np.ndarray):
            return torch.from_numpy(np.array(inputs))
        if isinstance(inputs[0], dict):
            return {key: self._collate([row[key] for row in inputs]) for key in inputs[0]}
        if isinstance(inputs[0], list | int | float | None):
            # JSON does not tell token ids from measurements that happen to be whole.
            embeds = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in self._module.modules())
            numbers = np.array(inputs)
            return torch.from_numpy(numbers if embeds and numbers.dtype.kind == "i" else numbers.astype(float))
        return default_collate(inputs)


def forward(module: nn.Module, batch: Any, size: int) -> Any:
    """The module's output for a batch, which is given the module's device and precision."""
    tensors = chain(module.parameters(), module.buffers())
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
    batch = dict(batch) if isinstance(batch, Mapping) else batch
    batch = apply_to_collection(batch, Tensor, lambda x: x.to(like if x.is_floating_point() else like.device))
    by_name = isinstance(batch, dict) and _takes(module.forward, batch)
    output = module(**batch) if by_name else module(batch)
    output = output[0] if isinstance(output, tuple) and not hasattr(output, "logits") else output
    output = getattr(output, "logits", output)
    squeezed = isinstance(output, Tensor) and size == 1 and output.ndim < 2
    return output.reshape(1, -1) if squeezed else output


def _takes(function: Callable[..., Any], batch: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(**batch)
    except (TypeError, ValueError):
        return False
    return True
