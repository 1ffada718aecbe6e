"""Recording a real fit, so that any of its steps can be taken again."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from lit_attrib import compat
from lit_attrib.capture.callback import Callback
from lit_attrib.exceptions import InputError
from lit_attrib.retrain.designs import Assignment
from lit_attrib.retrain.engines.plain import PlainEngine, SeenEnough
from lit_attrib.retrain.engines.trainers import mute_callbacks
from lit_attrib.retrain.inspection import settings_of
from lit_attrib.retrain.loader import Epoch
from lit_attrib.retrain.replay.optimizers import OPTIMIZERS, Clipping


class NotReplayable(InputError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"This fit cannot be replayed, because {reason}. Use another method, such as influence.")
        self.reason = reason


class Settings(NamedTuple):
    """What hooks change about a module between steps: its layers' modes and plain attributes, and what is frozen."""

    attributes: list[dict[str, Any]]
    trainable: list[bool]

    @classmethod
    def of(cls, layers: Iterable[nn.Module], weights: Iterable[Tensor]) -> Self:
        return cls(list(map(settings_of, layers)), [weight.requires_grad for weight in weights])


class TakenBatch(NamedTuple):
    epoch: Epoch
    number: int  # in the epoch
    current_epoch: int
    settings: Settings
    divisor: int  # the number of batches that a step accumulates


@dataclass
class Step:
    """One step of the optimiser."""

    batches: list[TakenBatch] = field(default_factory=list)
    groups: list[dict[str, Any]] = field(default_factory=list)  # the optimiser's, with that step's learning rates
    clipping: Clipping | None = None


class Checkpoint(NamedTuple):
    weights: dict[Tensor, Tensor]  # those that have been trained so far
    state: dict[Tensor, dict[str, Tensor]]
    buffers: list[Tensor]


class Tape(Callback):
    """One paired fit: what each step was given, and checkpoints about sqrt(steps) steps apart.

    Attributes:
        loader, module, trainer: The fit's own.
        initial: The first value of each weight that the fit trains.
        checkpoints: By the number of steps before them.
        final: The state dict that a bank would store.
    """

    final: dict[str, Tensor]

    def __init__(self, engine: PlainEngine, assignment: Assignment, device: torch.device) -> None:
        self.engine, self.device = engine, device
        self.loader: Any = engine.loader(assignment, device, inline=True)
        self.trainer = engine.trainer(device, [engine.recorder(assignment), self])
        self.module = engine.module(assignment)
        self.steps: list[Step] = []
        self.initial: dict[Tensor, Tensor] = {}
        self.checkpoints: dict[int, Checkpoint] = {}
        self._step, self._stride, self._limit = Step(), 1, -1
        self._settings = Settings([], [])

    def record(self, trial_steps: int | None = None) -> Self:
        """Fit. A trial ends after so many steps, and is hidden from the user's callbacks."""
        self._limit, best = trial_steps or -1, None
        with suppress(SeenEnough):
            best = self.engine.run(self.trainer, self.module, self.loader)
        self.final = {name: one.to("cpu", copy=name not in self.engine.frozen) for name, one in self._state(best)}
        if best is not None:
            del self.steps[self.trainer.strategy.checkpoint_io.step :]  # type: ignore[attr-defined]
        if not self.steps:
            raise NotReplayable("it takes no step")
        self.module.to(self.device)
        return self

    def buffers(self) -> list[Tensor]:
        return [table[name] for table, name in self.buffer_slots]

    def checkpoint(self) -> Checkpoint:
        state = self.optimizer.state
        return Checkpoint(
            {weight: weight.detach().clone() for weight in self.initial},
            {weight: cloned(state[weight]) for weight in self.initial if weight in state},
            [buffer.detach().clone() for buffer in self.buffers()],
        )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not pl_module.automatic_optimization:
            raise NotReplayable("the module optimises manually")
        if (kind := type(next(iter(trainer.optimizers), None))) not in OPTIMIZERS:
            raise NotReplayable(f"its optimiser is {kind.__name__}, and replay knows SGD, Adam and AdamW")
        if trainer.precision == "16-mixed":
            raise NotReplayable("16-mixed scales its loss and skips steps, which bf16-mixed does not")
        if self._limit > 0:
            mute_callbacks(trainer)
        plugin = trainer.precision_plugin
        compat.patch(plugin, clip_gradients=self._noting(plugin.clip_gradients))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.optimizer = trainer.optimizers[0]
        self.layers, self.weights = list(pl_module.modules()), list(pl_module.parameters())
        named = {
            compat.uncompiled_name(f"{path}.{name}".lstrip(".")): (table, name)
            for path, layer in pl_module.named_modules()
            for table in compat.tensor_tables(layer)[1:]
            for name, buffer in table.items()
            if buffer is not None
        }
        self.buffer_names = [name for name in named if name not in self.engine.frozen]
        self.buffer_slots = [named[name] for name in self.buffer_names]
        self.checkpoints[0] = self.checkpoint()
        self.training_step = pl_module.training_step
        compat.patch(pl_module, training_step=self._training_step)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        self._step.groups = [group | {"lr": float(group["lr"])} for group in self.optimizer.param_groups]
        for weight in (weight for group in self._step.groups for weight in group["params"]):
            if weight.grad is not None and weight not in self.initial:
                self.initial[weight] = weight.detach().clone()

    def on_train_batch_end(self, *_: Any) -> None:
        if not self._step.groups:  # gradients are accumulating
            return
        self.steps.append(self._step)
        self._step = Step()
        if len(self.steps) == self._limit:
            raise SeenEnough
        if len(self.steps) % self._stride == 0:
            self.checkpoints[len(self.steps)] = self.checkpoint()
        # Early stopping leaves the number of steps open, so every other checkpoint is dropped as they grow many.
        if len(self.checkpoints) > 2 * self._stride + 1:
            self._stride *= 2
            self.checkpoints = {place: one for place, one in self.checkpoints.items() if place % self._stride == 0}

    def _training_step(self, batch: Any, batch_idx: int) -> Any:
        if (settings := Settings.of(self.layers, self.weights)) != self._settings:
            self._settings = settings
        progress = self.trainer.current_epoch, self._settings, self.trainer.accumulate_grad_batches
        self._step.batches.append(TakenBatch(self.loader.epoch, batch_idx, *progress))
        return self.training_step(batch, batch_idx)

    def _noting(self, clip: Callable[..., None]) -> Callable[..., None]:
        def clip_gradients(optimizer: Any, clip_val: float = 0.0, gradient_clip_algorithm: Any = "norm") -> None:
            self._step.clipping = Clipping(clip_val, gradient_clip_algorithm == "value") if clip_val > 0 else None
            clip(optimizer, clip_val, gradient_clip_algorithm)

        return clip_gradients

    def _state(self, best: dict[str, Tensor] | None) -> Iterable[tuple[str, Tensor]]:
        return compat.weights_by_name(self.module.state_dict() if best is None else best).items()


def cloned(state: dict[str, Any]) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in state.items() if value is not None}
