"""Fits whose steps get their frozen part from the cache."""

from collections.abc import Callable, Collection, Mapping
from itertools import product
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lit_attrib import compat
from lit_attrib.capture.callback import Callback
from lit_attrib.capture.frozen import Absent, FrozenPart
from lit_attrib.capture.hooks import TRANSFER_HOOKS, overrides, step_arity
from lit_attrib.capture.watch import StepWatch
from lit_attrib.retrain.loader import CACHED, LENGTH
from lit_attrib.samples.batches import tensors_in
from lit_attrib.samples.cache import Layout
from lit_attrib.samples.samples import Samples

Step = Callable[[Any, int], Any]


class FrozenSkipper(Callback):
    """Has each of the steps that `parts` names run on cached batches."""

    def __init__(self, parts: Mapping[str, FrozenPart]) -> None:
        self._parts = parts

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = {name: _from_the_loader(trainer, pl_module, name) for name in self._parts}
        compat.patch(pl_module, **{name: _skipping(pl_module, self._parts[name], steps[name]) for name in steps})
        for owner, hook in product([pl_module, compat.datamodule_of(trainer)], TRANSFER_HOOKS):
            if overrides(owner, hook):
                compat.patch(owner, **{hook: _unless_cached(pl_module, hook, getattr(owner, hook))})

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if part := self._parts.get("training_step"):
            part.require_as_traced(pl_module, weights=True)


def find_frozen_part(
    trainer: Trainer, module: LightningModule, name: str, samples: Samples, frozen: Collection[str]
) -> FrozenPart:
    """Of the step `name`, in a fit that is about to take that step and will then be thrown away."""
    step = _from_the_loader(trainer, module, name)
    logged: list[Tensor] = []

    def outcome(batch: Any) -> list[Tensor]:
        """A validation step may return nothing, so what it logs and its last layer's output count too."""
        logged.clear()
        with torch.no_grad(), trainer.precision_plugin.forward_context(), StepWatch(module, None) as watch:
            returned = step(batch, 0)
        found = [
            *tensors_in([returned, *logged]),
            *(output.tensor for output in watch.outputs[-1:] if output.has_weights),
        ]
        # Anything with more axes may have padding, where the cache need not be right.
        return [tensor for tensor in found if not isinstance(tensor, Absent) and tensor.ndim <= 2]

    def log(name: Any = None, value: Any = None, *args: Any, **kwargs: Any) -> None:
        logged.extend(one for one in compat.flatten([name, value])[0] if isinstance(one, Tensor))

    with compat.patched(module, log=log, log_dict=log):
        return FrozenPart.of(module, frozen, Layout.of(samples), outcome)


def _from_the_loader(trainer: Trainer, module: LightningModule, name: str) -> Step:
    """The step with all that the user does to a batch before it, since the frozen part begins there."""
    datamodule, step = compat.datamodule_of(trainer), getattr(module, name)
    owners = {hook: datamodule if overrides(datamodule, hook) else module for hook in TRANSFER_HOOKS}
    hooks = {hook: getattr(owner, hook) for hook, owner in owners.items() if overrides(owner, hook)}
    arity = step_arity(step)

    def whole_step(batch: Any, batch_idx: int) -> Any:
        batch = trainer.precision_plugin.convert_input(batch)
        for hook, call in hooks.items():
            batch = call(batch, module.device, 0) if hook == "transfer_batch_to_device" else call(batch, 0)
        return step(*(batch, batch_idx, 0)[:arity])

    return whole_step


def _skipping(module: LightningModule, part: FrozenPart, step: Step) -> Step:
    def cached_step(batch: Any, batch_idx: int) -> Any:
        if batch_idx == 0:
            part.require_as_traced(module)
        with part.skipping(module, batch[CACHED], batch[LENGTH].shape[1]) as content:
            return step(content, batch_idx)

    return cached_step


def _unless_cached(module: LightningModule, hook: str, own: Callable[..., Any]) -> Callable[..., Any]:
    def transfer(batch: Any, *args: Any, **kwargs: Any) -> Any:
        is_cached = isinstance(batch, dict) and CACHED in batch
        return (getattr(LightningModule, hook).__get__(module) if is_cached else own)(batch, *args, **kwargs)

    return transfer
