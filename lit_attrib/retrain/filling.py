"""Filling a bank: what is missing, who trains it, and what went wrong."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from lit_attrib.exceptions import RetrainError
from lit_attrib.reports.progress import progress_bar
from lit_attrib.retrain import budget
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.environment import signals_as_exceptions
from lit_attrib.retrain.executors import Executor, Task, executor_for
from lit_attrib.retrain.job import Job, Outcome
from lit_attrib.retrain.plan import Plan
from lit_attrib.storage.bank import Fit, ModelBank
from lit_attrib.storage.bank_writer import BankWriter
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.recipe import recipe_hash

log = logging.getLogger(__name__)

OnProgress = Callable[[int, int], None]
# With this many failed tasks and not one model in the bank, the fault is not in a subset.
_HOPELESS = 10


@dataclass(frozen=True)
class Filling:
    """What `SubsetRetrainLoop` and `retrain_subset` share."""

    plan: Plan
    data: TrainingData
    training_recipe: dict[str, Any]
    job: Job
    devices: Sequence[str]
    shared: dict[str, Tensor] = field(default_factory=dict)  # weights that every model will have
    model_bytes: int = 0  # of the rest, if that is known beforehand

    @property
    def recipe(self) -> dict[str, Any]:
        return self.plan.recipe() | self.data.recipe() | self.training_recipe

    def writer(self, dirpath: PathLike) -> BankWriter:
        # Absolute, because a worker may change its directory.
        folder = Path(str(dirpath).replace("{recipe}", recipe_hash(self.recipe))).expanduser().absolute()
        return BankWriter(folder, self.recipe)

    def run(
        self, dirpath: PathLike, choose_stack: Callable[[int | None], int], on_progress: OnProgress | None = None
    ) -> ModelBank:
        """Train what is missing. `choose_stack` gets the size that the bank has recorded, if it has."""
        writer, fits = self.writer(dirpath), self.plan.fits
        recorded = (writer.recorded() or {}).get("stack")
        missing = {fit for fit in fits if not writer.holds(fit)}
        if not missing:
            return self._claim(writer, None)
        budget.require_room(writer.path, len(missing), self.model_bytes)
        with signals_as_exceptions(writer.path), executor_for(self.job, self.devices[: len(missing)]) as executor:
            stack = choose_stack(recorded)  # while the workers start
            # A bank of one model says nothing about the best size for later ones.
            bank = self._claim(writer, stack if len(fits) > 1 else None)
            if recorded is None and bank.stack not in (None, stack):  # another process was first
                stack = choose_stack(bank.stack)
            # Stacks are cut from the whole plan, because dropout in a stack depends on its members.
            stacks = [fits[start : start + stack] for start in range(0, len(fits), stack)]
            tasks: list[Task] = [task for task in stacks if not missing.isdisjoint(task)]
            _Tally(writer, len(fits), missing, min(len(self.devices), len(tasks))).follow(executor, tasks, on_progress)
        writer.remove_drafts()
        return bank

    def _claim(self, writer: BankWriter, stack: int | None) -> ModelBank:
        plan = self.plan
        bank = writer.claim(
            train_size=self.data.size, num_subsets=plan.num_subsets, runs_per_subset=plan.runs_per_subset, stack=stack
        )
        writer.add_shared(self.shared)
        for subset in range(plan.num_subsets):
            writer.add_subset(subset, self.data.subset(plan, subset))
        return bank


class _Tally:
    def __init__(self, writer: BankWriter, total: int, missing: set[Fit], workers: int) -> None:
        self._writer, self._total, self._missing, self._workers = writer, total, missing, workers
        self._failed: dict[Fit, str] = {}
        self._trace, self._estimated = "", False
        self._said: set[str] = set()

    @property
    def _done(self) -> int:
        return self._total - len(self._missing)

    def follow(self, executor: Executor, tasks: list[Task], on_progress: OnProgress | None) -> None:
        fatal, title = None, "Extra models" if self._writer.path.name == "extra" else "Retraining"
        with progress_bar(title, self._total, done=self._done) as show:
            for number, outcome in enumerate(executor.run(self._writer, tasks), start=1):
                self._note(outcome)
                show(self._done)
                if on_progress is not None:
                    on_progress(self._done, self._total)
                if (fatal := outcome.fatal) or (number >= _HOPELESS and not self._done):
                    break
                self._estimate(outcome)
        if self._failed or fatal:
            self._writer.discard_if_empty()
            error = RetrainError(self._report(fatal))
            error.add_note(f"\nThe first failure:\n{self._trace}" if self._trace else "")
            raise error

    def _note(self, outcome: Outcome) -> None:
        self._missing.difference_update(outcome.finished)
        self._failed |= outcome.failed
        self._trace = self._trace or outcome.trace
        for kind, message in outcome.remarks.items():
            if kind not in self._said:
                self._said.add(kind)
                log.warning("%s: %s", kind, message)

    def _estimate(self, outcome: Outcome) -> None:
        if outcome.finished and self._missing and not self._estimated:
            self._estimated, size = True, self._writer.size_of(outcome.finished[0])
            budget.show_estimate(len(self._missing), size, outcome.seconds / len(outcome.finished) / self._workers)
            budget.require_room(self._writer.path, len(self._missing), size)

    def _report(self, fatal: str | None) -> str:
        by_reason: dict[str, list[str]] = {}
        for fit, reason in sorted(self._failed.items()):
            by_reason.setdefault(reason, []).append(str(fit))
        lines = [f"Retraining stopped: {fatal}"] if fatal else []
        lines += [f"{len(self._failed)} fits failed:"] if self._failed else []
        lines += [
            f"  {', '.join(fits[:10])}{f' and {len(fits) - 10} more' if len(fits) > 10 else ''}: {reason}"
            for reason, fits in list(by_reason.items())[:10]
        ]
        kept = f"{self._done} of {self._total} models are in {self._writer.path}."
        return "\n".join([*lines, f"{kept} Fix the cause and run again to train the rest."])
