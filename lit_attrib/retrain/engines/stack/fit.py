"""One Trainer fit that trains many copies of the user's module."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lit_attrib.capture import hooks
from lit_attrib.capture.callback import Callback
from lit_attrib.isolation import python_rng_state
from lit_attrib.retrain.engines.stack import kernels
from lit_attrib.retrain.engines.stack.kernels import lower_convolutions
from lit_attrib.retrain.engines.stack.loader import StackLoader
from lit_attrib.retrain.engines.stack.muting import guard_hooks, mute_logging
from lit_attrib.retrain.engines.stack.obstacles import NotStackable
from lit_attrib.retrain.engines.stack.weights import StackedWeights
from lit_attrib.retrain.fitter import Fitter
from lit_attrib.retrain.job import Trained
from lit_attrib.storage.bank import Fit


def fit_stack(fitter: Fitter, fits: Sequence[Fit], device: torch.device) -> list[Trained]:
    meter, stacker = fitter.meter(fits[0]), Stacker(fitter, fits[1:])
    loaders = [fitter.loader(fit, inline=True) for fit in fits]
    fitter.run(fitter.trainer(device, [stacker, meter]), fitter.module(fits[0]), StackLoader(loaders))
    return [Trained(stacker.weights.state_dict(copy), meter.history(copy, len(fits))) for copy in range(len(fits))]


class Stacker(Callback):
    """Turns the fit of one module into the fit of that module and the modules of `others`.

    The Trainer goes on fitting the user's own object, so its optimiser, schedules, hooks and `self.trainer` are the
    real ones. Only its weights gain an axis, and its `training_step` runs under `vmap` along it.
    """

    weights: StackedWeights

    def __init__(self, fitter: Fitter, others: Sequence[Fit], *, randomness: str = "different") -> None:
        self._fitter, self._others, self._randomness = fitter, others, randomness

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights = StackedWeights(
            pl_module, (self._build(trainer, fit) for fit in self._others), self._fitter.frozen
        )
        mute_logging(pl_module)
        lower_convolutions(pl_module, shared=self.weights.shared.values())
        kernels.speed_up_linear_layers(pl_module)
        if self._randomness == "different":
            kernels.speed_up_dropout(pl_module)
        transfer = hooks.batch_transfer(pl_module, hooks.datamodule_of(trainer))
        vars(pl_module)["training_step"] = self._stacked(pl_module.training_step, transfer)
        # The user's transfer hooks expect one copy's batch, so they have moved inside the step.
        for owner, hook in product([pl_module, hooks.datamodule_of(trainer)], hooks.TRANSFER_HOOKS):
            if hooks.overrides(owner, hook):
                vars(owner)[hook] = _unchanged
        by_norm = trainer.gradient_clip_val and trainer.gradient_clip_algorithm != "value"
        if by_norm and not hooks.overrides(pl_module, "configure_gradient_clipping"):
            vars(pl_module)["configure_gradient_clipping"] = self._clip
        guard_hooks(pl_module, self.weights.tensors)

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights.require_still_frozen()
        self.weights.spare_padding()
        if trainer.global_step == 0:
            kernels.fuse(trainer.optimizers[0])

    def _build(self, trainer: Trainer, fit: Fit) -> LightningModule:
        module = self._fitter.module(fit)
        module.trainer = trainer
        module.setup(stage="fit")
        with trainer.precision_plugin.module_init_context():
            module.configure_model()
        return module

    def _clip(self, optimizer: Any, gradient_clip_val: float, gradient_clip_algorithm: Any = None) -> None:
        self.weights.clip_gradient_norms(optimizer, gradient_clip_val)

    def _stacked(self, step: Callable[..., Any], transfer: Callable[[Any], Any]) -> Callable[..., Any]:
        arity = hooks.step_arity(step)

        def one_copy(weights: list[Tensor], tensors: list[Tensor], *, rebuild: Any, batch_idx: int) -> Tensor:
            with self.weights.replaced_by(weights):
                output = step(*(transfer(rebuild(tensors)), batch_idx)[:arity])
            loss = output["loss"] if isinstance(output, Mapping) else output
            if not isinstance(loss, Tensor):
                raise NotStackable("training_step returns no loss, or a metric object as its loss")
            return loss.reshape(())

        all_copies = torch.vmap(one_copy, randomness=self._randomness)

        def training_step(batch: dict[str, Any], batch_idx: int) -> dict[str, Tensor]:
            before = python_rng_state()
            weights = list(map(self.weights.upright, self.weights.tensors))
            losses = all_copies(weights, batch["tensors"], rebuild=batch["rebuild"], batch_idx=batch_idx)
            if python_rng_state() != before:
                raise NotStackable("training_step draws from NumPy or `random`, and the models would share the draws")
            # The sum gives each copy the gradient of its own loss. A mean would divide its learning rate.
            return {"loss": losses.sum(), "losses_of_stack": losses.detach()}

        return training_step


def _unchanged(batch: Any, *args: Any, **kwargs: Any) -> Any:
    return batch
