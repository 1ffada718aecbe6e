"""One Trainer fit that trains many copies of the user's module."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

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
from lit_attrib.retrain.engines.stack.guards import NotStackable
from lit_attrib.retrain.engines.stack.weights import StackedWeights
from lit_attrib.retrain.inspection import python_state

_DIRECT_USE = "training_step reaches weights through a list or an attribute of its own, rather than through their layer"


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
        self.shares_draws = False

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        lead, datamodule = python_state(pl_module), compat.datamodule_of(trainer)
        others = (self._build(trainer, assignment, lead) for assignment in self._assignments[1:])
        self.weights = StackedWeights(pl_module, others, self._engine.frozen)
        guards.mute_logging(pl_module)
        kernels.lower_convolutions(pl_module, shared=self.weights.shared.values())
        kernels.speed_up_linear_layers(pl_module)
        kernels.separate_dropout(pl_module, [] if self._trial else [one.training_seed for one in self._assignments])
        transfer = hooks.batch_transfer(pl_module, datamodule)
        compat.patch(pl_module, training_step=self._stacked(pl_module.training_step, transfer))
        # The user's transfer hooks expect one copy's batch, so they have moved inside the step.
        for owner, hook in product([pl_module, datamodule], hooks.TRANSFER_HOOKS):
            if hooks.overrides(owner, hook):
                compat.patch(owner, **{hook: _unchanged})
        by_norm = trainer.gradient_clip_val and trainer.gradient_clip_algorithm != "value"
        if by_norm and not hooks.overrides(pl_module, "configure_gradient_clipping"):
            compat.patch(pl_module, configure_gradient_clipping=self._clip)
        guards.guard_hooks(pl_module, self.weights.tensors)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights.follow_move()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights.require_in_place("a hook")

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights.require_still_frozen()
        self.weights.spare_padding()
        if trainer.global_step == 0:
            kernels.fuse(trainer.optimizers[0])

    def _build(self, trainer: Trainer, assignment: Assignment, lead: dict[str, list[Any]]) -> LightningModule:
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

        def one_copy(weights: list[Tensor], tensors: list[Tensor], *, rebuild: Any, batch_idx: int) -> Tensor:
            with self.weights.replaced_by(weights), guards.out_of_reach(self.weights.tensors, _DIRECT_USE):
                output = step(*(transfer(rebuild(tensors)), batch_idx)[:arity])
            loss = output["loss"] if isinstance(output, Mapping) else output
            if not isinstance(loss, Tensor):
                raise NotStackable("training_step returns no loss, or a metric object as its loss")
            return loss.reshape(())

        all_copies = torch.vmap(one_copy, randomness="same" if self._trial else "different")

        def training_step(batch: dict[str, Any], batch_idx: int) -> dict[str, Tensor]:
            before, all_before = python_rng_state(), rng_state() if batch_idx == 0 else None
            # Views, because the tensors themselves are out of reach during the step.
            weights = self.weights.views()
            losses = all_copies(weights, batch["tensors"], rebuild=batch["rebuild"], batch_idx=batch_idx)
            if python_rng_state() != before:
                raise NotStackable("training_step draws from NumPy or `random`, and the models would share the draws")
            self.shares_draws |= batch_idx == 0 and rng_state() != all_before
            # The sum gives each copy the gradient of its own loss. A mean would divide its learning rate.
            return {"loss": losses.sum(), "losses_of_stack": losses.detach()}

        return training_step


def _unchanged(batch: Any, *args: Any, **kwargs: Any) -> Any:
    return batch
