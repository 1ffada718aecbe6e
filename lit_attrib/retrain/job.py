"""What an executor is asked to do, and what a worker does with the fits that it is handed."""

import gc
import importlib
import io
import math
import pickle
import sys
import time
import traceback
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple, Protocol, Self

import cloudpickle
import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from lit_attrib.compat import weights_by_name
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.retrain.designs import Assignment, Design, FitGroup, Shard
from lit_attrib.retrain.environment import Numerics, fit_environment
from lit_attrib.retrain.reloading import Reloader
from lit_attrib.storage.bank import Fit, History, ModelBank
from lit_attrib.storage.bank_writer import BankWriter

_finite = WeakIdKeyDictionary()  # the models of a stack share their frozen tensors, which need one look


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
    """What became of one group of fits."""

    finished: list[Fit] = field(default_factory=list)
    failed: dict[Fit, str] = field(default_factory=dict)
    trace: str = ""  # of the first failure
    remarks: dict[str, str] = field(default_factory=dict)  # each kind is shown once
    fatal: str | None = None  # why no further fit should start
    seconds: float = 0.0

    @classmethod
    def lost(cls, sink: ModelSink, fits: Sequence[Fit], reason: str) -> Self:
        """Of a group whose worker never reported."""
        finished = list(filter(sink.holds, fits))
        return cls(finished, {fit: reason for fit in fits if fit not in finished})

    def store(self, sink: ModelSink, fit: Fit, trained: Trained) -> None:
        try:
            sink.add_model(fit, trained.state, trained.history)
        except OSError:
            if not sink.holds(fit):
                self.fatal = "the bank cannot be written to. Is its disk full?"
                raise

    def fail(self, fit: Fit, error: Exception) -> None:
        self.failed[fit] = one_line(error)
        self.trace = self.trace or "".join(traceback.format_exception(error))


class Engine(Protocol):
    """A way to train models."""

    def train(self, assignments: Sequence[Assignment], device: torch.device) -> list[Trained]: ...


class StackingEngine(Engine, Protocol):
    def size(self, design: Design, slot: WorkerSlot, wanted: int | None) -> int:
        """How many fits to train together. 1, with the reason logged, if they cannot be."""

    def plan(self, design: Design, slot: WorkerSlot, wanted: int | None) -> tuple[int, str | None]:
        """The same, with the reason returned."""


@dataclass(frozen=True, eq=False)
class Job:
    """All that a worker needs for any bank of one recipe. It is sent once, and kept under its `key`."""

    plain: Engine
    stacked: StackingEngine | None = None
    threads: int = 1
    reloader: Reloader | None = None
    numerics: Numerics = field(default_factory=Numerics.current)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def stack_size(self, design: Design, slot: WorkerSlot, wanted: int | None) -> int:
        with fit_environment(self.threads, slot.device), self.numerics.applied(slot.device):
            size = self.stacked.size(design, slot, wanted) if self.stacked else 1
            _release(slot.device)
        return size

    def run(
        self,
        sink: ModelSink,
        assignments: Sequence[Assignment],
        keep_outputs: bool,
        deadline: float,
        device: torch.device,
    ) -> Outcome:
        """Train the fits together if possible and one by one if not, storing each model as it finishes."""
        outcome, start = Outcome(), time.perf_counter()
        with fit_environment(self.threads, device), self.numerics.applied(device):
            for fit, trained in self._train(sink, assignments, deadline, device, outcome):
                try:
                    self._store(sink, fit, trained, keep_outputs, device, outcome)
                    outcome.finished.append(fit)
                except Exception as error:
                    outcome.fail(fit, error)
                if outcome.fatal:
                    break
        outcome.seconds = time.perf_counter() - start
        return outcome

    def _train(
        self,
        sink: ModelSink,
        assignments: Sequence[Assignment],
        deadline: float,
        device: torch.device,
        outcome: Outcome,
    ) -> Iterator[tuple[Fit, Trained]]:
        stacked: list[Trained] = []
        too_large = False
        if self.stacked is not None and len(assignments) > 1 and time.time() < deadline:
            try:
                stacked = self.stacked.train(assignments, device)
            except Exception as error:
                too_large = is_out_of_memory(error)
                remark = "was halved for lack of memory" if too_large else "could not finish, so it gets plain fits"
                outcome.remarks[f"A stack {remark}"] = one_line(error)
        if too_large:  # only here, where the error no longer keeps the stack's tensors alive
            gc.collect()
            middle = len(assignments) // 2
            for half in (assignments[:middle], assignments[middle:]):
                yield from self._train(sink, half, deadline, device, outcome)
            return
        for place, assignment in enumerate(assignments):
            if sink.holds(assignment.fit):  # a finished file is never rewritten
                outcome.finished.append(assignment.fit)
                continue
            if not stacked and time.time() >= deadline:
                return
            try:
                trained = stacked[place] if stacked else self.plain.train([assignment], device)[0]
            except Exception as error:
                outcome.fail(assignment.fit, error)
            else:
                yield assignment.fit, trained
            if not stacked:
                _release(device)

    def _store(
        self, sink: ModelSink, fit: Fit, trained: Trained, keep_outputs: bool, device: torch.device, outcome: Outcome
    ) -> None:
        _require_finite(trained.state)
        kept = weights_by_name(trained.state) if self.reloader else trained.state
        try:
            if self.reloader is not None and keep_outputs:
                kept = self.reloader.outputs(trained.state, device)
            elif self.reloader is not None:
                self.reloader.try_out(trained.state, device, outcome.remarks)
        except InputError as error:
            outcome.fatal = f"a trained model cannot be used again. {error}"
            if keep_outputs:
                raise
        outcome.store(sink, fit, Trained(kept, trained.history))


@dataclass(frozen=True)
class Work:
    """Have `job` train the models of `design` that `bank` lacks, as far as they belong to `shard`."""

    design: Design
    rows: np.ndarray  # the positions in the dataset that the loader covers
    train_size: int
    job: Job
    bank: BankWriter
    stack: int | None = None  # the size that was asked for
    keep_outputs: bool = False
    shard: Shard = field(default_factory=Shard)
    shared: dict[str, Tensor] = field(default_factory=dict)  # weights that every model will have
    model_bytes: int = 0  # of the rest, if that is known beforehand
    deadline: float = math.inf  # after which no fit starts, by `time.time`

    def own_fits(self) -> list[Fit]:
        """The shard's. Until the bank has a stack size, any fit may be."""
        if (agreed := self.recorded_stack()) is None:
            return self.design.fits
        return [fit for group in self.shard.groups(self.design.fits, agreed, agreed) for fit in group]

    def missing(self) -> set[Fit]:
        return {fit for fit in self.own_fits() if not self.bank.holds(fit)}

    def groups(self, choose_stack: Callable[[int | None], int]) -> list[FitGroup]:
        """Create the bank, and list the unfinished stacks. `choose_stack` gets the size to use, if there is one."""
        recorded, fits = self.recorded_stack(), self.design.fits
        stack = choose_stack(self.stack or recorded)
        # A bank of one model says nothing about the best size for later ones.
        agreed = self.claim(stack if len(fits) > 1 else None).stack or stack
        if recorded is None and agreed != stack:  # another process was first
            stack = choose_stack(self.stack or agreed)
        missing = self.missing()
        return [group for group in self.shard.groups(fits, agreed, stack) if not missing.isdisjoint(group)]

    def arguments(self, group: FitGroup) -> tuple[list[Assignment], bool, float]:
        """For `Job.run`, between its sink and its device."""
        return list(map(self.design.assignment, group)), self.keep_outputs, self.deadline

    def claim(self, stack: int | None) -> ModelBank:
        design = self.design
        shape = {"num_subsets": design.num_subsets, "runs_per_subset": design.runs_per_subset}
        bank = self.bank.claim(train_size=self.train_size, stack=stack, **shape)
        self.bank.add_shared(self.shared)
        self.bank.add_subsets(self.rows, map(design.members, range(design.num_subsets)))
        return bank

    def recorded_stack(self) -> int | None:
        return (self.bank.recorded() or {}).get("stack")


def packed(message: object) -> bytes:
    """For another process of this job, with the path on which it may find the user's own modules."""
    try:
        _Pickler(content := io.BytesIO()).dump(message)
    except Exception as error:
        raise InputError(
            f"The factories and the data cannot be sent to worker processes ({one_line(error)}). Open files and "
            "connections on first use, or set devices=1."
        ) from error
    return pickle.dumps((sys.path, content.getvalue()))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        """cloudpickle sends along the submodules that a function names, but fails on the likes of torch's `cudnn`."""
        if isinstance(thing, ModuleType) and type(thing) is not ModuleType:
            return importlib.import_module, (thing.__name__,)
        return super().reducer_override(thing)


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
        if value not in _finite and (value.isnan().any() or value.isposinf().any()):
            raise FloatingPointError(f"training diverged ({name} is not finite); lower the learning rate")
        _finite[value] = True
