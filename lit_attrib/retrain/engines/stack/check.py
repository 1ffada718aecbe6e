"""The evidence that a stacked fit is the same training as the plain ones."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn, optim
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_attrib import compat
from lit_attrib.capture.callback import Callback
from lit_attrib.capture.hooks import step_arity
from lit_attrib.retrain.designs import Assignment
from lit_attrib.retrain.engines.plain import PlainEngine, SeenEnough
from lit_attrib.retrain.engines.stack.fit import StackedFit
from lit_attrib.retrain.engines.stack.guards import NotStackable
from lit_attrib.retrain.engines.stack.stacker import Stacker
from lit_attrib.retrain.engines.stack.validation import never_stop, watched_values
from lit_attrib.retrain.engines.trainers import monitored
from lit_attrib.retrain.loader import Epoch

# These update each element from its own gradient alone, so one optimiser over a stack is one optimiser per copy.
_ELEMENTWISE = (
    *(optim.SGD, optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam),
    *(optim.RMSprop, optim.Adadelta),
)
_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout)
_MOST_EPOCHS = 200
_COMPARED = 2**14  # elements of each tensor
# Rounding can flip one ReLU, which moves a small batch's gradient by about a percent. Another training moves it more.
_TOLERANCE = 0.02


class Trial(NamedTuple):
    activation_bytes: int  # that one model's step keeps for its backward pass
    shares_draws: bool  # the step draws from a generator that all copies of a stack have in common


def obstacle(trainer: Trainer, module: LightningModule) -> str | None:
    """Why this fit, set up but not begun, cannot be stacked; None if it may be."""
    for watcher, key in monitored(trainer).items():
        if "train" in str(key):
            return f"{watcher} watches {key!r}, which a stack does not log for each model"
    if not module.automatic_optimization:
        return "the module optimises manually"
    if not trainer.optimizers or type(trainer.optimizers[0]) not in _ELEMENTWISE:
        return f"{type(next(iter(trainer.optimizers), None)).__name__} is not known to update each weight on its own"
    if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
        return "lazy layers have no shape before their first step"
    if any(map(compat.is_compiled, module.modules())):
        return "the module is compiled"
    if hooked := [
        name for name, one in (*module.named_parameters(), *module.named_modules()) if compat.has_backward_hooks(one)
    ]:
        return f"a hook on the gradient of {hooked[0] or 'the module'} would see all models at once"
    return None


def check_against_plain_fit(engine: PlainEngine, pair: Sequence[Assignment], device: torch.device) -> Trial:
    """Take the first step of every epoch in a stack of two and alone, and raise `NotStackable` if they differ.

    After each step the weights are put back. Otherwise rounding would compound, and could not be told from an error.
    """
    batches = engine.trainer(device, []).accumulate_grad_batches
    loaders = [_FirstBatches(engine.loader(one, device, inline=True, trial=True), batches) for one in pair]
    stack, plain = StackedFit(engine, pair, loaders, trial=True), _Trace(engine, batches, None)
    stacked = _Trace(engine, batches, stack.stacker)
    with suppress(SeenEnough):
        stack.run(device, [stacked])
    with suppress(SeenEnough):
        never_stop(trainer := engine.trainer(device, [plain]))
        engine.run(trainer, engine.module(pair[1]), loaders[1], trial=True)
    shares_draws = stack.stacker.shares_draws or stacked.dropout.skipped
    if pair[0].paired and shares_draws:
        raise NotStackable("training_step draws random numbers besides ordinary dropout, which a stack cannot pair")
    _compare(plain, stacked)
    if stack.followers:
        _compare_logged(plain.logged, stack.followers[1].logged)
    return Trial(plain.activation_bytes, shares_draws)


class NoDropout(TorchFunctionMode):
    skipped = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _DROPOUTS:
            return func(*args, **kwargs)
        self.skipped |= bool(kwargs.get("p", 1) and kwargs.get("training", True))
        return args[0]


def without_dropout(step: Callable[..., Any], mode: NoDropout | None = None) -> Callable[..., Any]:
    arity = step_arity(step)

    def training_step(batch: Any, batch_idx: int) -> Any:
        with mode or NoDropout():
            return step(*(batch, batch_idx)[:arity])

    return training_step


class _FirstBatches:
    """A loader's first batches, again in each epoch, so that both fits see the same augmentations."""

    def __init__(self, loader: Any, batches: int) -> None:
        self._loader = loader
        if hasattr(loader, "is_indexed") and loader.is_indexed():
            members, view, pairing = loader.next_epoch()
            self._epoch = Epoch(members[:batches], view, pairing)
        self._batches = list(loader.batches(self._epoch) if "_epoch" in vars(self) else islice(loader, batches))

    def next_epoch(self) -> Epoch:
        return self._epoch

    def __len__(self) -> int:
        return len(self._loader)  # schedules must see the true length

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_loader"], name)

    def __iter__(self) -> Iterator[Any]:
        return iter(copy.deepcopy(self._batches))


class _Trace(Callback):
    """Records a fit's gradients and updates, with dropout off and any other noise the same in every fit.

    Of a stack it records the second copy, which unlike the first has nothing of its own but its weights.
    """

    def __init__(self, engine: PlainEngine, batches: int, stacker: Stacker | None) -> None:
        self._frozen, self._watched, self._batches, self._stacker = engine.frozen, engine.watched, batches, stacker
        self.logged: list[dict[str, float]] = []
        self.dropout, self.activation_bytes = NoDropout(), 0
        self.gradients: list[Tensor] = []
        self.ends: list[Tensor] = []

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        named = (*pl_module.named_parameters(), *pl_module.named_buffers())
        self._names = [name for name, _ in named if name not in self._frozen]
        self._weights = [p for name, p in pl_module.named_parameters() if name not in self._frozen]
        self._initial = [weight.detach().clone() for weight in self._weights]
        self.start, self.dtype = self._snapshot(pl_module), self._weights[0].dtype
        step = without_dropout(pl_module.training_step, self.dropout)
        compat.patch(pl_module, training_step=step if self._stacker else self._measuring(step, pl_module))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps_in_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        self._epochs = min(_MOST_EPOCHS, trainer.estimated_stepping_batches / steps_in_epoch)
        compat.shorten_epochs(trainer, self._batches)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch >= self._epochs:
            raise SeenEnough

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.logged += [] if self._stacker else [watched_values(trainer, self._watched)]

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        torch.manual_seed(trainer.global_step)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        self.gradients.append(torch.cat([self._sample(p, 0 * p if p.grad is None else p.grad) for p in self._weights]))

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if len(self.ends) < len(self.gradients):
            self.ends.append(self._snapshot(pl_module))
            for weight, initial in zip(self._weights, self._initial, strict=True):
                weight.data.copy_(initial)

    def _snapshot(self, module: LightningModule) -> Tensor:
        named = dict([*module.named_parameters(), *module.named_buffers()])
        return torch.cat([self._sample(named[name], named[name]) for name in self._names])

    def _sample(self, weight: Tensor, values: Tensor) -> Tensor:
        values = values.detach().to_dense()
        flat = (values if self._stacker is None else self._stacker.weights.upright(weight, values)[1]).flatten()
        return flat[:: (len(flat) // _COMPARED) | 1].cpu().double().nan_to_num(neginf=0).clone()

    def _measuring(self, step: Callable[..., Any], module: LightningModule) -> Callable[..., Any]:
        weights = {parameter.untyped_storage().data_ptr() for parameter in module.parameters()}

        def training_step(batch: Any, batch_idx: int) -> Any:
            saved: dict[int, int] = {}

            def note(tensor: Tensor) -> Tensor:
                if tensor.layout is torch.strided and tensor.untyped_storage().data_ptr() not in weights:
                    saved[tensor.data_ptr()] = tensor.nbytes
                return tensor.detach()

            with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                output = step(batch, batch_idx)
            self.activation_bytes = max(self.activation_bytes, sum(saved.values()))
            return output

        return training_step


def _compare(plain: _Trace, stacked: _Trace) -> None:
    start = plain.start
    if not torch.equal(stacked.start, start) or len(plain.ends) != len(stacked.ends):
        raise NotStackable("a stacked model does not start or step as its plain twin does")
    matters = torch.ones_like(start, dtype=torch.bool)
    rounding = torch.finfo(plain.dtype).eps * start.norm()
    for own, theirs, end, their_end in zip(plain.gradients, stacked.gradients, plain.ends, stacked.ends, strict=False):
        _require_close("gradients", theirs - own, own.norm())
        # Adam turns a gradient that is only rounding error, such as a bias's before batch norm, into a full step.
        noise = torch.maximum(1e-4 * own.square().mean().sqrt(), 4 * (theirs - own).abs())
        matters[: len(own)] &= own.abs() >= noise
        _require_close("weights", (their_end - end)[matters], (end - start)[matters].norm() + rounding / _TOLERANCE)


def _compare_logged(plain: list[dict[str, float]], stacked: list[dict[str, float]]) -> None:
    for own, theirs in zip(plain, stacked, strict=False):
        for key, value in own.items():
            close = math.isclose(value, theirs.get(key, math.inf), rel_tol=_TOLERANCE, abs_tol=1e-4)
            if not close and not math.isnan(value):
                raise NotStackable(f"{key!r} depends on more than a model's weights and its validation")


def _require_close(what: str, difference: Tensor, scale: Tensor) -> None:
    if not difference.norm() <= _TOLERANCE * scale:
        raise NotStackable(f"a stacked model's {what} differ from its plain twin's by {difference.norm() / scale:.0%}")
