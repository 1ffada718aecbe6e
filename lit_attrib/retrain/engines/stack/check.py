"""The proof, on a few steps, that a stacked fit is the same training as the plain ones."""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_attrib.capture.callback import Callback
from lit_attrib.capture.hooks import step_arity
from lit_attrib.retrain.engines.stack.fit import Stacker
from lit_attrib.retrain.engines.stack.loader import StackLoader
from lit_attrib.retrain.engines.stack.obstacles import NotStackable
from lit_attrib.retrain.fitter import Fitter
from lit_attrib.retrain.survey import SeenEnough
from lit_attrib.storage.bank import Fit

_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout)
_EPOCHS, _STEPS = 2, 2
# Rounding can flip one ReLU, which moves a small batch's gradient by about a percent. Another training moves it more.
_TOLERANCE = 0.02


def check_against_plain_fits(fitter: Fitter, fits: Sequence[Fit], device: torch.device) -> None:
    """Train `fits` for the first steps of two epochs, stacked and alone, and raise `NotStackable` if they differ."""
    batches = _STEPS * fitter.trainer(device, []).accumulate_grad_batches
    replays = [_Replay(fitter.loader(fit, inline=True), batches) for fit in fits]

    def trial(fit: Fit, loader: Any, stacker: Stacker | None = None) -> _Trace:
        trace = _Trace(fitter.frozen, stacker)
        callbacks = [trace] if stacker is None else [stacker, trace]
        with suppress(SeenEnough):
            fitter.run(fitter.trainer(device, callbacks), fitter.module(fit), loader)
        return trace

    stacked = trial(fits[0], StackLoader(replays), Stacker(fitter, fits[1:], randomness="same"))
    for slot, (fit, replay) in enumerate(zip(fits, replays, strict=True)):
        _compare(trial(fit, replay), stacked, slot)


class _Replay:
    """A loader's first batches, again in each epoch, so that both fits see the same augmentations."""

    def __init__(self, loader: Any, batches: int) -> None:
        self._loader, self._batches = loader, list(islice(loader, batches))

    def __len__(self) -> int:
        return len(self._loader)  # schedules must see the true length

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_loader"], name)

    def __iter__(self) -> Iterator[Any]:
        return iter(copy.deepcopy(self._batches))


class _NoDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func in _DROPOUTS else func(*args, **(kwargs or {}))


class _Trace(Callback):
    """Records a fit's gradients and weights, with dropout off and any other noise the same in every fit."""

    def __init__(self, frozen: Collection[str], stacker: Stacker | None) -> None:
        self._frozen, self._stacker = frozen, stacker
        self.start: list[Tensor] = []
        self.end: list[Tensor] = []
        self.gradients: list[list[Tensor]] = []

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.start = self._snapshot(pl_module)
        vars(pl_module)["training_step"] = _without_dropout(pl_module.training_step)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch == _EPOCHS:
            raise SeenEnough
        torch.manual_seed(0)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        self.gradients.append(
            [self._copied(p, 0 * p if p.grad is None else p.grad) for p in self._own(pl_module.named_parameters())]
        )

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.end = self._snapshot(pl_module)
        torch.manual_seed(trainer.global_step)

    def _snapshot(self, module: LightningModule) -> list[Tensor]:
        return [self._copied(t, t) for t in self._own([*module.named_parameters(), *module.named_buffers()])]

    def _copied(self, weight: Tensor, values: Tensor) -> Tensor:
        values = values if self._stacker is None else self._stacker.weights.upright(weight, values)
        return values.detach().to("cpu", copy=True).to_dense()

    def _own(self, named: Iterable[tuple[str, Tensor]]) -> list[Tensor]:
        return [tensor for name, tensor in named if name not in self._frozen]


def _without_dropout(step: Any) -> Any:
    arity = step_arity(step)

    def training_step(batch: Any, batch_idx: int) -> Any:
        with _NoDropout():
            return step(*(batch, batch_idx)[:arity])

    return training_step


def _compare(plain: _Trace, stacked: _Trace, slot: int) -> None:
    def flat(tensors: list[Tensor], *index: int) -> Tensor:
        return torch.cat([tensor[index].double().flatten() for tensor in tensors]).nan_to_num(neginf=0)

    start, end = flat(plain.start), flat(plain.end)
    if not torch.equal(flat(stacked.start, slot), start) or len(plain.gradients) != len(stacked.gradients):
        raise NotStackable("a stacked model does not start or step as its plain twin does")
    matters = torch.ones_like(start, dtype=torch.bool)
    for own, of_stack in zip(plain.gradients, stacked.gradients, strict=True):
        gradient = flat(own)
        _require_close("gradients", flat(of_stack, slot) - gradient, gradient.norm())
        # Adam turns a gradient that is only rounding error, such as a bias's before batch norm, into a full step.
        matters[: len(gradient)] &= gradient.abs() > 1e-4 * gradient.square().mean().sqrt()
    rounding = torch.finfo(plain.start[0].dtype).eps * start.norm()
    moved = (end - start)[matters].norm() + rounding / _TOLERANCE
    _require_close("weights", (flat(stacked.end, slot) - end)[matters], moved)


def _require_close(what: str, difference: Tensor, scale: Tensor) -> None:
    if not difference.norm() <= _TOLERANCE * scale:
        raise NotStackable(f"a stacked model's {what} differ from its plain twin's by {difference.norm() / scale:.0%}")
