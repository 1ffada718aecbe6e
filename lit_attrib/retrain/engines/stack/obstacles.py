"""What rules stacking out before a single step is tried."""

from collections.abc import Sequence

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import nn, optim

from lit_attrib.capture.hooks import is_a
from lit_attrib.retrain.trainers import monitored

# These update each element from its own gradient alone, so one optimiser over a stack is one optimiser per copy.
_ELEMENTWISE = (
    *(optim.SGD, optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam),
    *(optim.RMSprop, optim.Adadelta),
)


class NotStackable(Exception):
    """A stacked fit would not be the same training as the plain ones."""


def obstacle(trainer: Trainer, module: LightningModule, callbacks: Sequence[Callback]) -> str | None:
    """Why this fit, set up but not begun, cannot be stacked; None if it may be."""
    if monitors := monitored(trainer):
        return f"each model's own validation steers its {' and '.join(monitors)}"
    if not module.automatic_optimization:
        return "the module optimises manually"
    if not trainer.optimizers or type(trainer.optimizers[0]) not in _ELEMENTWISE:
        return f"{type(next(iter(trainer.optimizers), None)).__name__} is not known to update each weight on its own"
    if trainer.precision == "16-mixed":
        return "the loss scale of 16-mixed would be shared between the models"
    if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
        return "lazy layers have no shape before their first step"
    if any(hasattr(layer, "_orig_mod") or layer._compiled_call_impl for layer in module.modules()):
        return "the module is compiled"
    for callback in callbacks:
        if not is_a(callback, "GradientAccumulationScheduler"):
            return f"the callback {type(callback).__name__} expects one model per fit"
    return None
