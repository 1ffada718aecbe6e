"""What a worker does with the fits it is handed."""

import gc
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.retrain.environment import Numerics, fit_environment
from lit_attrib.retrain.reloading import Reloader
from lit_attrib.storage.bank import Fit, History


class ModelSink(Protocol):
    """Where finished models go: the bank itself, or a parcel for a machine that can reach it."""

    def holds(self, fit: Fit) -> bool: ...

    def add_model(self, fit: Fit, state: dict[str, Tensor], history: History) -> None: ...


class WorkerSlot(NamedTuple):
    """A worker's place among the others."""

    device: torch.device
    workers: int = 1  # in the whole job
    sharing: int = 1  # on this device


@dataclass(frozen=True)
class Trained:
    state: dict[str, Tensor]
    history: History


@dataclass
class Outcome:
    """What became of one task."""

    finished: list[Fit] = field(default_factory=list)
    failed: dict[Fit, str] = field(default_factory=dict)
    trace: str = ""  # of the first failure
    remarks: dict[str, str] = field(default_factory=dict)  # each kind is shown once
    fatal: str | None = None  # why no further fit should start
    seconds: float = 0.0

    @classmethod
    def lost(cls, shelf: ModelSink, fits: Sequence[Fit], reason: str) -> Self:
        """Of a task whose worker never reported."""
        finished = list(filter(shelf.holds, fits))
        return cls(finished, {fit: reason for fit in fits if fit not in finished})

    def store(self, shelf: ModelSink, fit: Fit, trained: Trained) -> None:
        try:
            shelf.add_model(fit, trained.state, trained.history)
        except OSError:
            if not shelf.holds(fit):
                self.fatal = "the bank cannot be written to. Is its disk full?"
                raise

    def fail(self, fit: Fit, error: Exception) -> None:
        self.failed[fit] = one_line(error)
        self.trace = self.trace or "".join(traceback.format_exception(error))


@dataclass(frozen=True)
class Job:
    """Everything that a worker needs, sent to it once."""

    fit_one: Callable[[Fit, torch.device], Trained]
    fit_stack: Callable[[Sequence[Fit], torch.device], list[Trained]] | None = None
    choose_stack: Callable[[WorkerSlot, int | None], int] | None = None
    threads: int = 1
    reloader: Reloader | None = None
    numerics: Numerics = field(default_factory=Numerics.current)

    def stack_size(self, seat: WorkerSlot, recorded: int | None) -> int:
        with fit_environment(self.threads), self.numerics.applied(seat.device):
            size = self.choose_stack(seat, recorded) if self.choose_stack else 1
            _release(seat.device)
        return size

    def run(self, shelf: ModelSink, fits: Sequence[Fit], device: torch.device) -> Outcome:
        """Train `fits` together if possible and one by one if not, storing each model as it finishes."""
        outcome, start = Outcome(), time.perf_counter()
        with fit_environment(self.threads), self.numerics.applied(device):
            self._train(shelf, fits, device, outcome)
        outcome.seconds = time.perf_counter() - start
        return outcome

    def _train(self, shelf: ModelSink, fits: Sequence[Fit], device: torch.device, outcome: Outcome) -> None:
        stacked: dict[Fit, Trained] = {}
        too_large = False
        if self.fit_stack is not None and len(fits) > 1 and not outcome.fatal:
            try:
                stacked = dict(zip(fits, self.fit_stack(fits, device), strict=True))
            except Exception as error:
                too_large = is_out_of_memory(error)
                remark = "was halved for lack of memory" if too_large else "could not finish, so it gets plain fits"
                outcome.remarks[f"A stack {remark}"] = one_line(error)
        if too_large:  # only here, where the error no longer keeps the stack's tensors alive
            gc.collect()
            for half in (fits[: len(fits) // 2], fits[len(fits) // 2 :]):
                self._train(shelf, half, device, outcome)
            return
        for fit in fits:
            if outcome.fatal:
                break
            try:
                if not shelf.holds(fit):  # a finished file is never rewritten
                    trained = stacked.pop(fit) if fit in stacked else self.fit_one(fit, device)
                    self._store(shelf, fit, trained, device, outcome)
                outcome.finished.append(fit)
            except Exception as error:
                outcome.fail(fit, error)
            if not stacked:
                _release(device)

    def _store(self, shelf: ModelSink, fit: Fit, trained: Trained, device: torch.device, outcome: Outcome) -> None:
        _require_finite(trained.state)
        kept = trained.state
        if self.reloader is not None:
            try:
                kept = self.reloader.to_keep(trained.state, device, outcome.remarks)
            except InputError as error:
                outcome.fatal = f"a trained model cannot be used again. {error}"
                if self.reloader.queries is not None:
                    raise
        outcome.store(shelf, fit, Trained(kept, trained.history))


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "DefaultCPUAllocator" in str(error)


def _release(device: torch.device) -> None:
    """A finished Trainer and its module refer to each other, and would hold their GPU memory until collected."""
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()


def _require_finite(state: dict[str, Tensor]) -> None:
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"the state dict's {name} is no tensor, and only tensors are stored")
        # Buffers such as attention masks hold minus infinity on purpose.
        if value.isnan().any() or value.isposinf().any():
            raise FloatingPointError(f"training diverged ({name} is not finite); lower the learning rate")
