"""A first look at a user's fit: its recipe, and what it needs."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from lit_attrib.capture.callback import Callback
from lit_attrib.capture.hooks import callbacks_of, overrides, weights_by_name
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import do_nothing
from lit_attrib.retrain.engines.stack.obstacles import obstacle
from lit_attrib.retrain.fitter import Fitter
from lit_attrib.retrain.recipe import training_recipe
from lit_attrib.retrain.trainers import monitored
from lit_attrib.storage.bank import Fit


class SeenEnough(BaseException):
    """Ends a trial fit. `should_stop` would wait for `min_epochs`."""


@dataclass(frozen=True)
class TrainingSetup:
    fitter: Fitter  # with what was found
    recipe: dict[str, Any]
    obstacle: str | None  # why the fits cannot be stacked
    shared: dict[str, Tensor]  # the frozen part of the state dict
    model_bytes: int  # of the rest


def survey(fitter: Fitter) -> TrainingSetup:
    """Set the first fit up twice, and another for one step, and look at them."""
    first, twin = _Look.at(fitter, Fit(0, 0)), _Look.at(fitter, Fit(0, 0))
    common = _addresses(first.tensors) & _addresses(twin.tensors)
    if common & _addresses({name: t for name, t in first.tensors.items() if t.requires_grad}):
        raise InputError(
            "Two modules from make_module share weights, so each fit would continue the last. Build the network "
            "inside make_module, or copy.deepcopy it there."
        )
    _require_validation(fitter, first)
    # What differs between two identical starts, such as a time stamp, cannot be part of a recipe.
    recipe = {key: value for key, value in first.recipe.items() if twin.recipe.get(key) == value}
    del twin
    fitter = replace(
        fitter,
        validate=fitter.validate or bool(first.monitors),
        watched=frozenset(map(str, first.monitors.values())),
        copy_modules=bool(common),
    )
    frozen = _frozen(fitter, first.tensors)
    state = weights_by_name(first.module.state_dict())
    shared = {name: value for name, value in state.items() if name in frozen}
    size = sum(
        v.nbytes for k, v in state.items() if k not in frozen and isinstance(v, Tensor) and not nn.parameter.is_lazy(v)
    )
    return TrainingSetup(
        replace(fitter, frozen=frozen),
        recipe,
        first.obstacle or ("each model is validated" if fitter.validate else None),
        shared,
        size,
    )


def _frozen(fitter: Fitter, start: dict[str, Tensor]) -> frozenset[str]:
    """What a fit with another seed starts with too, and does not touch in a step: a frozen or `no_grad` backbone."""
    try:
        other = _Look.at(fitter, Fit(0, 1), step=True)
    except Exception:  # a step that fails is reported by the fits themselves
        return frozenset()
    same = {
        name: tensor
        for name, tensor in other.tensors.items()
        if name in start and name not in other.with_gradient and torch.equal(tensor, start[name].to(tensor))
    }
    return frozenset(same if any(isinstance(tensor, nn.Parameter) for tensor in same.values()) else ())


def _require_validation(fitter: Fitter, look: "_Look") -> None:
    if fitter.best and "ModelCheckpoint" not in look.monitors:
        raise InputError("weights='best' needs to know what is best. Give the Trainer a ModelCheckpoint(monitor=...).")
    owners = (fitter.datamodule, look.module)
    if fitter.val_loader is None and not any(overrides(owner, "val_dataloader") for owner in owners):
        for watcher, key in look.monitors.items():
            if str(key).startswith("val"):
                raise InputError(f"{watcher} monitors {key!r}, but there is no validation data. Pass val_loader=.")


class _Look(Callback):
    module: LightningModule

    def __init__(self, step: bool) -> None:
        self._step = step
        self.with_gradient: set[str] = set()

    @classmethod
    def at(cls, fitter: Fitter, fit: Fit, *, step: bool = False) -> "_Look":
        look = cls(step)
        with suppress(SeenEnough):
            fitter.run(fitter.trainer(torch.device("cpu"), [look]), fitter.module(fit), fitter.loader(fit, inline=True))
        return look

    @property
    def tensors(self) -> dict[str, Tensor]:
        named = (
            *self.module.named_parameters(remove_duplicate=False),
            *self.module.named_buffers(remove_duplicate=False),
        )
        return weights_by_name({name: tensor for name, tensor in named if not nn.parameter.is_lazy(tensor)})

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.module = pl_module
        if not self._step:
            callbacks = [callback for callback in callbacks_of(trainer) if callback is not self]
            self.recipe = training_recipe(trainer, pl_module, callbacks)
            self.monitors, self.obstacle = monitored(trainer), obstacle(trainer, pl_module, callbacks)
            raise SeenEnough
        for callback in callbacks_of(trainer):  # a trial must not count as one of the user's fits
            if callback is not self:
                vars(callback).update({name: do_nothing for name in dir(Callback) if name.startswith("on_")})

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.with_gradient |= {name for name, tensor in self.tensors.items() if tensor.grad is not None}

    def on_train_batch_end(self, *_: Any) -> None:
        raise SeenEnough


def _addresses(tensors: dict[str, Tensor]) -> set[int]:
    return {tensor.data_ptr() for tensor in tensors.values() if tensor.numel()}
