"""Validating each copy of a stack, and acting on it as the copy's plain fit would.

Each copy has a module and a real Trainer of its own, with the user's early stopping, checkpoint and plateau schedule.
That Trainer takes one idle step in each epoch, before which it waits for the stack and takes on the copy's weights. So
Lightning itself decides when to validate, stop, save or lower the rate. The Trainers live in threads only so that they
can wait: no two ever run at once.
"""

import copy
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torchmetrics import Metric

from lit_attrib import compat
from lit_attrib.capture.callback import Callback
from lit_attrib.capture.hooks import TRANSFER_HOOKS, callback_hooks, is_a, namespace, overrides
from lit_attrib.isolation import Generators, do_nothing
from lit_attrib.retrain.designs import Assignment
from lit_attrib.retrain.engines.plain import HistoryRecorder, PlainEngine, SeenEnough
from lit_attrib.retrain.engines.stack.guards import OPTIMISER_HOOKS, NotStackable
from lit_attrib.retrain.engines.stack.loader import StackLoader
from lit_attrib.retrain.engines.stack.stacker import Stacker
from lit_attrib.retrain.engines.trainers import is_plateau
from lit_attrib.retrain.inspection import settings_of

_STEP_HOOKS = (
    *("on_train_batch_start", "on_train_batch_end", "on_before_zero_grad", "on_before_backward"),
    *("on_after_backward", "on_before_optimizer_step"),
)
_TRAINING_HOOKS = (*_STEP_HOOKS, "on_train_epoch_start", "on_train_epoch_end", "on_train_end", "on_fit_end")


def watches_validation(callback: Any) -> bool:
    return bool(getattr(callback, "monitor", None)) or any("validation" in hook for hook in callback_hooks(callback))


def obstacle_to_validating(trainer: Trainer, callbacks: Sequence[Any]) -> str | None:
    """Why the copies of this fit cannot be validated between the epochs of a stack; None if they can."""
    if trainer.val_check_interval != 1.0 or type(trainer.val_check_interval) is int:
        return "val_check_interval asks for validation within an epoch"
    if trainer.max_steps != -1 or trainer.min_steps:
        return "the fit is validated, and its length is given in steps rather than epochs"
    for callback in filter(watches_validation, callbacks):
        if is_a(callback, "ModelCheckpoint"):
            by_step = compat.steps_between_checkpoints(callback)
        else:
            by_step = bool(callback_hooks(callback) & {*_STEP_HOOKS}) and not hasattr(callback, "measuring_only")
        if by_step:
            return f"the callback {type(callback).__name__} follows both the validation and the training steps"
    schedules = trainer.lr_scheduler_configs
    if any(map(is_plateau, schedules)) and (len(schedules) > 1 or schedules[0].interval == "step"):
        return "ReduceLROnPlateau is stepped within an epoch, or beside another schedule"
    return None


class Validator(Callback):
    """In the stack's own fit, which does not validate. A copy that stops leaves the stack.

    In a `trial`, each validation is one batch, and no copy stops.
    """

    def __init__(
        self,
        engine: PlainEngine,
        assignments: Sequence[Assignment],
        stacker: Stacker,
        loader: StackLoader,
        recorder: HistoryRecorder,
        *,
        trial: bool = False,
    ) -> None:
        self._engine, self._first, self._stacker, self._loader = engine, assignments[0], stacker, loader
        self._recorder, self._counted = recorder, 0.0
        validating = replace(engine, data=engine.data.changed(frozen_part=None))
        self.followers = [Follower(validating, trial=trial) for _ in assignments]
        self._active = list(self.followers)
        self._scales: list[tuple[list[Tensor], Tensor]] = []  # for groups whose copies have rates of their own
        self._before: list[list[Tensor]] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        theirs = compat.callbacks_of(trainer)
        theirs[:] = [callback for callback in theirs if not watches_validation(callback)]
        trainer.limit_val_batches = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.lr_scheduler_configs[:] = [one for one in trainer.lr_scheduler_configs if not is_plateau(one)]
        self._rates, self._initial = _rates(trainer), dict(_settings(pl_module, self._engine.frozen_layers))
        with Generators().preserved():
            template = self._engine.module(self._first, bare=True)
        # A frozen backbone is not copied.
        shared = {id(layer): layer for name, layer in template.named_modules() if name in self._engine.frozen_layers}
        for follower in self.followers:
            follower.start(copy.deepcopy(template, dict(shared)), trainer.strategy.root_device)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        self._before = [[weight.detach().clone() for weight in weights] for weights, _ in self._scales]

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        """The update of each optimiser that can be stacked is proportional to its learning rate."""
        for (weights, scales), before in zip(self._scales, self._before, strict=False):
            for weight, old in zip(weights, before, strict=True):
                torch.lerp(old, weight, scales.to(old).view(-1, *[1] * (old.ndim - 1)), out=weight.detach())
        self._before = []

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = (self._recorder.step_size_sum or 0) - self._counted
        self._counted += steps
        now = _settings(pl_module, self._engine.frozen_layers)
        settings = {key: value for key, value in now if self._initial.get(key) != value}
        weights, losses = self._stacker.weights, self._recorder.epoch_losses[-1].tolist()
        for place, follower in enumerate(self._active):
            follower.losses.append(losses[place])
            follower.step_size_sum += steps * follower.scales[0]
            follower.end_epoch(weights.of_copy(place), settings)
        kept = [place for place, follower in enumerate(self._active) if follower.state is None]
        if not kept:
            trainer.should_stop = True
        elif len(kept) < len(self._active):
            self._active = [self._active[place] for place in kept]
            self._stacker.keep(kept, trainer.optimizers[0])
            self._loader.keep(kept)
        scales = torch.tensor([follower.scales for follower in self._active], dtype=torch.float64).T
        groups = zip(trainer.optimizers[0].param_groups, scales, strict=True)
        self._scales = [(weights.among(group["params"]), own) for group, own in groups if (own != 1).any()]

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if self._scales and _rates(trainer) != self._rates:
            raise NotStackable("both the validation and a hook or a schedule set the learning rate")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if any(follower.state is None for follower in self.followers) and trainer.should_stop:
            raise NotStackable("a hook stops the training")


class Follower(Callback):
    """One copy's own Trainer.

    Attributes:
        state: The copy's final or best weights, once its fit has ended.
        scales: Each parameter group's learning rate, as a multiple of its first.
        logged: What it has logged, up to each epoch of a trial.
    """

    def __init__(self, engine: PlainEngine, *, trial: bool) -> None:
        self._engine, self._trial = engine, trial
        self._its_turn, self._stacks_turn = threading.Semaphore(0), threading.Semaphore(0)
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._closing, self._threads = False, torch.get_num_threads()
        self.state: dict[str, Tensor] | None = None
        self.scales, self.step_size_sum = [1.0], 0.0
        self.losses: list[float] = []
        self.logged: list[dict[str, float]] = []

    def start(self, module: LightningModule, device: torch.device) -> None:
        self._module, self._trainer = self._engine.prepared(module), self._engine.trainer(device, [self])
        # Moving a frozen backbone back to the CPU would move it for the other copies too.
        compat.patch(module, cpu=lambda: module)
        self._trainer.limit_train_batches = 1
        if self._trial:
            never_stop(self._trainer)
        self._thread = threading.Thread(target=self._fit, daemon=True)
        self._thread.start()
        self._take_turn()

    def end_epoch(self, weights: dict[str, Tensor], settings: dict[tuple[str, str], Any]) -> None:
        """Validate with these `weights`, and with the `settings` that the training's hooks have changed."""
        module, frozen = self._module, self._engine.frozen_layers
        own = {name: self._tensors[name].detach().copy_(value) for name, value in weights.items()}
        for (path, name), value in settings.items():
            setattr(module.get_submodule(path), name, value)
        before = dict(_settings(module, frozen)), self._levers()
        self._take_turn()
        if self._trial:
            self.logged.append(watched_values(self._trainer, self._engine.watched))
        changed = {name for (_, name), _ in set(_settings(module, frozen)) - set(before[0].items())}
        untouched = all(torch.equal(own[name].nan_to_num(), value.nan_to_num()) for name, value in weights.items())
        if self._levers() != before[1] or not untouched or changed & {"p", "training", *self._engine.read_in_training}:
            raise NotStackable("the validation changes the weights, or something else that training reads")
        self.scales = [
            now / first if first else 1.0 for now, first in zip(_rates(self._trainer), self._rates, strict=True)
        ]

    def close(self) -> None:
        if self._thread is not None:
            self._closing = True
            self._its_turn.release()
            self._thread.join()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        theirs = compat.callbacks_of(trainer)
        theirs[:] = [one for one in theirs if one is self or watches_validation(one) or isinstance(one, Callback)]
        compat.patch(pl_module, **dict.fromkeys(_TRAINING_HOOKS, do_nothing))
        defaults = namespace(pl_module).LightningModule
        compat.patch(pl_module, **{name: getattr(defaults, name).__get__(pl_module) for name in OPTIMISER_HOOKS})

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.lr_scheduler_configs[:] = filter(is_plateau, trainer.lr_scheduler_configs)
        self._rates = _rates(trainer)
        self._tensors = dict(
            [*pl_module.named_parameters(remove_duplicate=False), *pl_module.named_buffers(remove_duplicate=False)]
        )
        compat.patch(pl_module, training_step=lambda *_: torch.zeros((), requires_grad=True))
        for owner in (pl_module, compat.datamodule_of(trainer)):
            for hook in (hook for hook in TRANSFER_HOOKS if overrides(owner, hook)):
                compat.patch(owner, **{hook: _unless_training(trainer, getattr(owner, hook))})

    def on_train_batch_start(self, *_: Any) -> None:
        """Waits for the stack. Inside the step it could not, because a precision may set torch's default type there."""
        if not self._closing:
            self._stacks_turn.release()
            self._its_turn.acquire()
        if self._closing:
            raise SeenEnough

    def _fit(self) -> None:
        self._its_turn.acquire()
        torch.set_num_threads(self._threads)
        try:
            best = self._engine.run(self._trainer, self._module, [torch.zeros(1)], trial=self._trial)
            self.state = self._module.state_dict() if best is None else best
        except BaseException as error:  # the stack's own thread raises it
            self._error = error
        finally:
            self._stacks_turn.release()

    def _take_turn(self) -> None:
        with Generators().preserved():
            self._its_turn.release()
            self._stacks_turn.acquire()
        if self._error is not None:
            raise self._error

    def _levers(self) -> list[Any]:
        groups = [
            group | {"params": len(group["params"]), "lr": 0} for group in self._trainer.optimizers[0].param_groups
        ]
        return [groups, [tensor.requires_grad for tensor in self._tensors.values()]]


def never_stop(trainer: Trainer) -> None:
    """For a trial, whose every epoch must be seen, and whose validation need be no more than a batch."""
    trainer.fit_loop.min_epochs = 2**31
    trainer.limit_val_batches = trainer.limit_val_batches and 1


def watched_values(trainer: Trainer, keys: Collection[str]) -> dict[str, float]:
    return {key: float(value) for key, value in trainer.callback_metrics.items() if key in keys}


def _rates(trainer: Trainer) -> list[float]:
    return [float(group["lr"]) for group in trainer.optimizers[0].param_groups]


def _settings(layer: nn.Module, frozen: Collection[str], path: str = "") -> Iterator[tuple[tuple[str, str], Any]]:
    """The plain attributes of each layer, by its path and their name."""
    if path not in frozen and not isinstance(layer, Metric):
        yield from (((path, name), one) for name, one in settings_of(layer).items())
        for name, child in layer.named_children():
            yield from _settings(child, frozen, f"{path}.{name}".lstrip("."))


def _unless_training(trainer: Trainer, hook: Any) -> Any:
    return lambda batch, *args, **kwargs: batch if trainer.training else hook(batch, *args, **kwargs)
