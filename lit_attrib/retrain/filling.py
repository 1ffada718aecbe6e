"""Filling a bank: what is missing, who trains it, and what went wrong."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_attrib.exceptions import RetrainError
from lit_attrib.reports.progress import progress_bar
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.executors import Executor, Task, executor_for
from lit_attrib.retrain.job import Job
from lit_attrib.retrain.plan import Plan
from lit_attrib.storage.bank import Fit, ModelBank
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

    @property
    def recipe(self) -> dict[str, Any]:
        plan = {"ratio": float(self.plan.ratio), "seed": self.plan.seed, "stream": self.plan.stream}
        return plan | self.data.recipe() | self.training_recipe

    def folder(self, dirpath: PathLike) -> Path:
        """Absolute, because a worker may change its directory."""
        return Path(str(dirpath).replace("{recipe}", recipe_hash(self.recipe))).expanduser().absolute()

    def run(
        self, dirpath: PathLike, choose_stack: Callable[[int | None], int], on_progress: OnProgress | None = None
    ) -> ModelBank:
        """Train what is missing. `choose_stack` gets the size that the bank has recorded, if it has."""
        path, fits = self.folder(dirpath), self.plan.fits
        found = ModelBank.find(path, self.recipe)
        missing = {fit for fit in fits if found is None or not found.holds(fit)}
        if not missing:
            return self._claim(path, None)
        recorded = found.stack if found else None
        with executor_for(self.job, self.devices[: len(missing)]) as executor:
            stack = choose_stack(recorded)  # while the workers start
            # A bank of one model says nothing about the best size for later ones.
            bank = self._claim(path, stack if len(fits) > 1 else None)
            if recorded is None and bank.stack not in (None, stack):  # another process was first
                stack = choose_stack(bank.stack)
            # Stacks are cut from the whole plan, because dropout in a stack depends on its members.
            stacks = [fits[start : start + stack] for start in range(0, len(fits), stack)]
            _train(executor, bank, [task for task in stacks if missing.intersection(task)], missing, on_progress)
        return bank

    def _claim(self, path: Path, stack: int | None) -> ModelBank:
        plan = self.plan
        bank = ModelBank.claim(
            path,
            self.recipe,
            train_size=self.data.size,
            num_subsets=plan.num_subsets,
            runs_per_subset=plan.runs_per_subset,
            stack=stack,
        )
        for subset in range(plan.num_subsets):
            bank.add_subset(subset, self.data.subset(plan, subset))
        return bank


def _train(
    executor: Executor, bank: ModelBank, tasks: list[Task], missing: set[Fit], on_progress: OnProgress | None
) -> None:
    failed: dict[Fit, str] = {}
    trace, unstacked = "", False
    with progress_bar(
        "Extra models" if bank.recipe["stream"] else "Retraining", len(bank), done=len(bank) - len(missing)
    ) as show:
        for number, outcome in enumerate(executor.run(bank, tasks), start=1):
            missing.difference_update(outcome.finished)
            failed |= outcome.failed
            trace = trace or outcome.trace
            if outcome.unstacked and not unstacked:
                unstacked = True
                log.warning("A stack could not finish, so its models get plain fits: %s", outcome.unstacked)
            show(len(bank) - len(missing))
            if on_progress is not None:
                on_progress(len(bank) - len(missing), len(bank))
            if number >= _HOPELESS and len(missing) == len(bank):
                break
    if failed:
        bank.discard_if_empty()
        error = RetrainError(_failure_report(bank, failed, len(bank) - len(missing)))
        error.add_note(f"\nThe first failure:\n{trace}" if trace else "")
        raise error


def _failure_report(bank: ModelBank, failed: dict[Fit, str], kept: int) -> str:
    by_reason: dict[str, list[str]] = {}
    for fit, reason in sorted(failed.items()):
        by_reason.setdefault(reason, []).append(str(fit))
    lines = [
        f"  {', '.join(fits[:10])}{f' and {len(fits) - 10} more' if len(fits) > 10 else ''}: {reason}"
        for reason, fits in list(by_reason.items())[:10]
    ]
    closing = f"{kept} of {len(bank)} models are in {bank.path}. Fix the cause and run again to train the rest."
    return "\n".join([f"{len(failed)} fits failed:", *lines, closing])
