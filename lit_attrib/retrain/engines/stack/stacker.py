"""Turning the user's module into a stack of many copies."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lit_attrib import compat
from lit_attrib.capture import hooks
from lit_attrib.capture.callback import Callback
from lit_attrib.isolation import python_rng_state, rng_state
from lit_attrib.retrain.designs import Assignment
from lit_attrib.retrain.engines.plain import PlainEngine
from lit_attrib.retrain.engines.stack import guards, kernels
from lit_attrib.retrain.engines.stack.building import Build, repeating_draws
from lit_attrib.retrain.engines.stack.guards import NotStackable
from lit_attrib.retrain.engines.stack.weights import StackedWeights
from lit_attrib.retrain.inspection import python_state
from lit_attrib.retrain.pairing import DropoutByRow

_DIRECT_USE = "training_step reaches weights through a list or an attribute of its own, rather than through their layer"

_FEW = 4  # copies, which are built sooner than a short cut to them is checked


class Stacker(Callback):
    """Turns the fit of the first of `assignments` into the fit of them all.

    The Trainer goes on fitting the user's own object, so its optimiser, schedules, hooks and `self.trainer` are the
    real ones. Only its weights gain an axis, and its `training_step` runs under `vmap` along it. In a `trial`, dropout
    layers are off and all copies draw the same random numbers.

    Attributes:
        shares_draws: Whether the step has drawn from torch's generator, whose numbers depend on a stack's members.
    """

    weights: StackedWeights

    def __init__(self, engine: PlainEngine, assignments: Sequence[Assignment], *, trial: bool = False) -> None:
        self._engine, self._assignments, self._trial = engine, assignments, trial
        self._sources = [] if trial else [np.random.SFC64(one.training_seed) for one in assignments]
        self._drawing: list[np.random.SFC64] = []  # those of the copies that are taking a step
        self.shares_draws = False

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        lead, datamodule = python_state(pl_module), compat.datamodule_of(trainer)
        build: Build = partial(self._build, trainer, lead)
        if self._engine.frozen and len(self._assignments) > _FEW:
            build = repeating_draws(build, *self._assignments[:2])
        self.weights = StackedWeights(pl_module, map(build, self._assignments[1:]), self._engine.frozen)
        guards.mute_logging(pl_module)
        kernels.lower_convolutions(pl_module, shared=self.weights.shared.values())
        kernels.speed_up_linear_layers(pl_module)
        if not self._assignments[0].paired:
            kernels.separate_dropout(pl_module, self._drawing)
        transfer = hooks.batch_transfer(pl_module, datamodule)
        compat.patch(pl_module, training_step=self._stacked(pl_module.training_step, transfer))
        # The user's transfer hooks expect one copy's batch, so they have moved inside the step.
        for owner, hook in product([pl_module, datamodule], hooks.TRANSFER_HOOKS):
            if hooks.overrides(owner, hook):
                compat.patch(owner, **{hook: _unchanged})
        by_norm = trainer.gradient_clip_val and trainer.gradient_clip_algorithm != "value"
        if by_norm and not hooks.overrides(pl_module, "configure_gradient_clipping"):
            compat.patch(pl_module, configure_gradient_clipping=self._clip)
        theirs = [callback for callback in compat.callbacks_of(trainer) if not isinstance(callback, Callback)]
        guards.guard_hooks(pl_module, theirs, self.weights.tensors)

    def keep(self, copies: Sequence[int], optimizer: torch.optim.Optimizer) -> None:
        self.weights.keep(copies, optimizer)
        self._sources = self._sources and [self._sources[copy] for copy in copies]

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights.follow_move()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights.require_in_place("a hook")

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights.require_still_frozen()
        self.weights.spare_padding()
        if trainer.global_step == 0:
            kernels.fuse(trainer.optimizers[0])

    def _build(self, trainer: Trainer, lead: dict[str, list[Any]], assignment: Assignment) -> LightningModule:
        module = self._engine.module(assignment)
        module.trainer = trainer
        module.setup(stage="fit")
        with trainer.precision_plugin.module_init_context():
            module.configure_model()
        if trainer.precision.endswith("-true"):
            trainer.precision_plugin.convert_module(module)
        guards.require_same_python_state(lead, module)
        return module

    def _clip(self, optimizer: Any, gradient_clip_val: float, gradient_clip_algorithm: Any = None) -> None:
        self.weights.clip_gradient_norms(optimizer, gradient_clip_val)

    def _stacked(self, step: Callable[..., Any], transfer: Callable[[Any], Any]) -> Callable[..., Any]:
        arity = hooks.step_arity(step)

        def one_copy(weights: list[Tensor], tensors: list[Tensor], *keys: Tensor, rebuild: Any, index: int) -> Tensor:
            with self.weights.replaced_by(weights), guards.out_of_reach(self.weights.tensors, _DIRECT_USE):
                batch = transfer(rebuild(tensors))
                with DropoutByRow(*keys) if keys else nullcontext():
                    output = step(*(batch, index)[:arity])
            loss = output["loss"] if isinstance(output, Mapping) else output
            if not isinstance(loss, Tensor):
                raise NotStackable("training_step returns no loss, or a metric object as its loss")
            return loss.reshape(())

        all_copies = torch.vmap(one_copy, randomness="same" if self._trial else "different")

        def some_copies(part: dict[str, Any], weights: list[Tensor], batch_idx: int) -> Tensor:
            self._drawing[:] = self._sources and [self._sources[copy] for copy in part["copies"].tolist()]
            keys = [part["keys"]] if "keys" in part else []
            losses = all_copies(weights, part["tensors"], *keys, rebuild=part["rebuild"], index=batch_idx)
            return losses * part["counts"] if keys else losses

        def training_step(batch: list[dict[str, Any]], batch_idx: int) -> dict[str, Tensor]:
            before, all_before = python_rng_state(), rng_state() if batch_idx == 0 else None
            with self.weights.divided([part["copies"] for part in batch]) as shares:
                losses, *others = (some_copies(*one, batch_idx) for one in zip(batch, shares, strict=True))
            if others:
                losses = torch.cat([losses, *others])[torch.cat([part["copies"] for part in batch]).argsort()]
            if python_rng_state() != before:
                raise NotStackable("training_step draws from NumPy or `random`, and the models would share the draws")
            self.shares_draws |= batch_idx == 0 and rng_state() != all_before
            # The sum gives each copy the gradient of its own loss. A mean would divide its learning rate.
            return {"loss": losses.sum(), "losses_of_stack": losses.detach()}

        return training_step


def _unchanged(batch: Any, *args: Any, **kwargs: Any) -> Any:
    return batch
