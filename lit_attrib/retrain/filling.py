"""Filling a bank: following the executor, and saying what went wrong."""

import logging
from collections.abc import Callable
from pathlib import Path

from lit_attrib.exceptions import RetrainError, listed
from lit_attrib.reports.progress import progress_bar
from lit_attrib.retrain import budget
from lit_attrib.retrain.devices import Devices
from lit_attrib.retrain.environment import signals_as_exceptions
from lit_attrib.retrain.executors.protocol import Executor, Running
from lit_attrib.retrain.job import Outcome
from lit_attrib.retrain.work import Work
from lit_attrib.storage.bank import Fit, ModelBank
from lit_attrib.storage.bank_writer import BankWriter
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.recipe import Recipe, recipe_hash

log = logging.getLogger(__name__)

OnProgress = Callable[[int, int], None]
# With this many failed tasks and not one model in the bank, the fault is not in a subset.
_HOPELESS = 10


def bank_at(dirpath: PathLike, recipe: Recipe) -> BankWriter:
    # Absolute, because a worker may change its directory.
    return BankWriter(Path(str(dirpath).replace("{recipe}", recipe_hash(recipe))).expanduser().absolute(), recipe)


def fill(
    work: Work, executor: Executor, devices: Devices, on_progress: OnProgress | None = None, title: str = "Retraining"
) -> ModelBank:
    """Train what is missing."""
    if missing := work.missing():
        budget.require_room(work.bank.path, len(missing), work.model_bytes)
        with signals_as_exceptions(work.bank.path), executor.start(work, devices) as running:
            _Tally(work, running).follow(title, on_progress)
    work.bank.remove_drafts()
    return work.claim(None)


class _Tally:
    def __init__(self, work: Work, running: Running) -> None:
        self._writer, self._alone, self._running = work.bank, work.shard.total == 1, running
        self._total, self._missing = len(work.own_fits()), work.missing()
        self._failed: dict[Fit, str] = {}
        self._trace, self._estimated = "", False
        self._said: set[str] = set()

    @property
    def _done(self) -> int:
        return self._total - len(self._missing)

    def follow(self, title: str, on_progress: OnProgress | None) -> None:
        fatal = None
        with progress_bar(title, self._total, done=self._done) as show:
            for number, outcome in enumerate(self._running.outcomes, start=1):
                self._note(outcome)
                show(self._done)
                if on_progress is not None:
                    on_progress(self._done, self._total)
                if (fatal := outcome.fatal) or (number >= _HOPELESS and not self._done):
                    break
                self._estimate(outcome)
        if self._failed or fatal:
            if self._alone:  # other shards may be about to finish their first models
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
            if outcome.seconds:  # a scheduler's jobs report theirs too late
                seconds = outcome.seconds / len(outcome.finished) / self._running.workers
                budget.show_estimate(len(self._missing), size, seconds)
            budget.require_room(self._writer.path, len(self._missing), size)

    def _report(self, fatal: str | None) -> str:
        by_reason: dict[str, list[str]] = {}
        for fit, reason in sorted(self._failed.items()):
            by_reason.setdefault(reason, []).append(str(fit))
        lines = [f"Retraining stopped: {fatal}"] if fatal else []
        lines += [f"{len(self._failed)} fits failed:"] if self._failed else []
        lines += [f"  {listed(fits, 10)}: {reason}" for reason, fits in list(by_reason.items())[:10]]
        kept = f"{self._done} of {self._total} models are in {self._writer.path}."
        return "\n".join([*lines, f"{kept} Fix the cause and run again to train the rest."])
