"""Filling banks: finding the right folder, following the executor, and saying what went wrong."""

import logging
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.filesize import decimal

from lit_attrib.exceptions import InputError, RetrainError, listed
from lit_attrib.reports.progress import progress_bar
from lit_attrib.reports.terminal import say
from lit_attrib.retrain.checks import Checks, agree
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.designs import Assignment, Design, Shard, Stream
from lit_attrib.retrain.devices import Devices
from lit_attrib.retrain.environment import fit_environment, signals_as_exceptions
from lit_attrib.retrain.estimate import Estimate, estimate
from lit_attrib.retrain.executors.local import LocalExecutor, WorkerPool, first_slot
from lit_attrib.retrain.executors.protocol import Executor, Running
from lit_attrib.retrain.job import Job, Outcome, Work, WorkerSlot
from lit_attrib.retrain.setup import TrainingSetup
from lit_attrib.retrain.trajectory import Segment, trajectory
from lit_attrib.storage.bank import Fit, ModelBank
from lit_attrib.storage.bank_writer import BankWriter
from lit_attrib.storage.files import PathLike, as_path
from lit_attrib.storage.recipe import Recipe, recipe_hash

log = logging.getLogger(__name__)

OnProgress = Callable[[int, int], None]
_HOPELESS = 10  # with this many failed groups and not one model in the bank, the fault is not in a subset
_KINDS = {Stream.TRUTH: "bank", Stream.EXTRA: "extra", Stream.PROOF: "proof", Stream.PAIRED: "extra"}
_MISMATCHES = {
    "data": "its training data differs",
    "step": "the first training step gives another gradient now",
    "unknown": "one of its fits was repeated, and gave another model",
}


@dataclass(eq=False)
class Retrainer:
    """Trains the models of any design by one recipe, with workers that stay warm from one bank to the next.

    Attributes:
        design: That of the main bank, whose folder also holds the extra models and the proofs.
        outputs: Recipe entries of the main bank alone, if it keeps outputs rather than weights.
        stacks: The stack size that was asked for, by the kind of bank.
    """

    setup: TrainingSetup
    data: TrainingData
    job: Job
    design: Design
    dirpath: PathLike
    executor: Executor
    devices: Devices
    stacks: Mapping[str, int] = field(default_factory=dict)
    outputs: Recipe = field(default_factory=dict)
    _banks: dict[tuple[str, str], BankWriter] = field(default_factory=dict, init=False)

    @property
    def recipe(self) -> dict[str, object]:
        return self._recipe_of(self.design)

    @property
    def path(self) -> Path:
        return self._bank(self.design, self.dirpath).path

    @property
    def workers(self) -> WorkerPool | None:
        """Those on this machine, which can also evaluate a bank."""
        return self.executor.pool if isinstance(self.executor, LocalExecutor) else None

    def train(
        self, shard: Shard | None = None, on_progress: OnProgress | None = None, deadline: float = math.inf
    ) -> ModelBank:
        """Train what the main bank lacks, and start no fit after the `deadline`."""
        work = replace(self._main_work(shard), deadline=deadline)
        bank = self._fill(work, "Retraining", on_progress)
        if time.time() > deadline and (missing := work.missing()):
            say(f"The time limit has passed with {len(missing):,} models to go. A rerun trains those.")
        return bank

    def estimate(self, shard: Shard | None = None) -> Estimate:
        return self._estimate(self._main_work(shard))

    def extra_models(self, count: int, *, keep_paired: bool = False) -> ModelBank:
        """Each has seeds of its own, unless a paired bank is to `keep_paired` with those of its first run."""
        if keep_paired and self.design.paired:
            design = replace(self.design.drawn_from(Stream.PAIRED, count), paired=True)
            return self._beside(design, "paired/extra", "Extra models")
        return self._beside(self.design.drawn_from(Stream.EXTRA, count), "extra", "Extra models")

    def train_on(self, subsets: Sequence[np.ndarray], title: str, *, paired: bool = False) -> ModelBank:
        """A model for each row of dataset indices. Row k starts from the same weights in every call.

        If they are `paired`, it also has the same batches and dropout in every call.
        """
        options: dict[str, Any] = {"runs_per_subset": 1, "stream": Stream.PROOF, "paired": paired}
        return self._beside(self.design.given(subsets, self.data.sampling.rows, **options), "proof/{recipe}", title)

    def train_paired(self, subsets: Sequence[np.ndarray], title: str, runs: int = 1) -> ModelBank:
        """Paired models for each row of dataset indices, under the seeds that replay follows."""
        return self._beside(self.paired_design(subsets, runs), "paired/{recipe}", title)

    def paired_design(self, subsets: Sequence[np.ndarray], runs: int) -> Design:
        if self.setup.engine.make_loader is not None:
            raise InputError("This needs fits that share their batches, and make_loader draws its own.")
        rows = self.data.sampling.rows
        return self.design.given(subsets, rows, runs_per_subset=runs, stream=Stream.PAIRED, paired=True)

    def trajectory(self, run: int, segments: int, device: torch.device, *, centred: bool) -> list[Segment]:
        with fit_environment(self.job.threads, device):
            design = self.design.drawn_from(Stream.TRAJECTORY)
            return trajectory(self.setup.engine, design, run, segments, device, centred=centred)

    def close(self) -> None:
        """End the workers now. They end by themselves once they have been idle for a while."""
        self.executor.close()

    def _beside(self, design: Design, folder: str, title: str) -> ModelBank:
        main = self._bank(self.design, self.dirpath)
        bank = self._bank(design, main.path / folder, ours=True)
        bank.link_shared_with(main)
        work = self._work(design, bank)
        if work.missing() and isinstance(self.executor, LocalExecutor):
            with suppress(Exception):  # the fits themselves will report it
                say(f"{title}: {self._estimate(work)}")
        return self._fill(work, title)

    def _main_work(self, shard: Shard | None) -> Work:
        return replace(self._work(self.design, self._bank(self.design, self.dirpath)), shard=shard or Shard())

    def _estimate(self, work: Work) -> Estimate:
        if isinstance(self.executor, LocalExecutor):
            return estimate(work, self.setup, first_slot(work, self.devices))
        found = estimate(work, self.setup, WorkerSlot(Devices().slots()[0]))
        return replace(found, notes=("That is for one worker like this machine; a cluster's share it.", *found.notes))

    def _recipe_of(self, design: Design) -> dict[str, object]:
        own = self.outputs if design.stream == Stream.TRUTH else {}
        return design.recipe() | self.data.recipe() | self.setup.recipe | dict(own)

    def _work(self, design: Design, bank: BankWriter) -> Work:
        work = Work(
            design, self.data.sampling.rows, self.data.size, self.job, bank, self.stacks.get(_KINDS[design.stream])
        )
        if "store" in bank.recipe:
            return replace(work, keep_outputs=True)
        return replace(work, shared=self.setup.shared, model_bytes=self.setup.model_bytes)

    def _bank(self, design: Design, dirpath: PathLike, *, ours: bool = False) -> BankWriter:
        """The folder for `design`. One that the user did not name gets a numbered sibling if other code made it."""
        recipe = self._recipe_of(design)
        key = str(dirpath), recipe_hash(recipe)
        if key not in self._banks:
            self._banks[key] = self._choose(design, recipe, str(dirpath), ours or "{recipe}" in str(dirpath))
        self._banks[key].recorded()
        return self._banks[key]

    def _choose(self, design: Design, recipe: Recipe, dirpath: str, numbered: bool) -> BankWriter:
        def candidates() -> Iterator[BankWriter]:
            named = dirpath.replace("{recipe}", recipe_hash(recipe))
            # Absolute, because a worker may change its directory.
            first = as_path(named).absolute()
            for number in count(1) if numbered else [1]:
                path = first.with_name(f"{first.name}-{number}") if number > 1 else first
                yield BankWriter(path, recipe, asdict(self.setup.checks))

        existing = list(takewhile(lambda bank: bank.path.exists(), candidates()))
        verdicts = {bank: self._verdict(bank) for bank in existing}
        for wanted in ("same", "empty", "unknown"):  # so that no fit is repeated if some bank is known to match
            for bank in (bank for bank, verdict in verdicts.items() if verdict == wanted):
                if wanted != "unknown" or self._earns_checks(design, bank):
                    return bank
        if existing and not numbered:
            raise InputError(
                f"The bank {existing[0].path} was made by other code or data: {_MISMATCHES[verdicts[existing[0]]]}. "
                "Undo the edit, or use another folder. ModelBank still opens this one."
            )
        return next(bank for bank in candidates() if not bank.path.exists() or not numbered)

    def _verdict(self, bank: BankWriter) -> str:
        bank.recorded()
        stored = Checks.stored(bank.stored_checks())
        verdict = self.setup.checks.compare(stored)
        return verdict if verdict == "same" or bank.some_fit() else "empty"

    def _earns_checks(self, design: Design, bank: BankWriter) -> bool:
        """Repeat one stored fit. If it comes out the same, the bank is today's code's too."""
        fit = bank.some_fit()
        assert fit is not None
        stored, same = ModelBank(bank.path), design.assignment(fit)
        history = stored.history(*fit)
        say(f"{bank.path} may have been made by other code, so one of its fits is repeated.")

        def repeat(disturbed: Assignment) -> tuple[bool, str | None]:
            # Beside the bank if possible, since a cluster's nodes can reach that.
            home = bank.path if os.access(bank.path, os.W_OK) else None
            with tempfile.TemporaryDirectory(prefix="check-", dir=home) as folder:
                work = self._work(design.repeating([same, disturbed]), BankWriter(Path(folder), bank.recipe))
                twins = self._fill(replace(work, stack=min(history.stack, 2)), "Repeating a stored fit")
                return agree(stored.tensors(*fit), twins.tensors(0), twins.tensors(1)), twins.history(0).draws

        agreed, draws = repeat(replace(same, nudged=True))
        if not agreed and (draws is None or draws != history.draws):  # then dropout cannot have been the same
            agreed, _ = repeat(replace(same, training_seed=same.training_seed ^ 1))
        if agreed:
            known = Checks.stored(bank.stored_checks())
            bank.checks = asdict(
                replace(self.setup.checks, code=[*(known.code if known else []), *self.setup.checks.code])
            )
            if os.access(bank.path, os.W_OK):
                bank.write_checks()
        return agreed

    def _fill(self, work: Work, title: str, on_progress: OnProgress | None = None) -> ModelBank:
        if missing := work.missing():
            _require_room(work.bank.path, len(missing), work.model_bytes)
            with signals_as_exceptions(work.bank.path), self.executor.start(work, self.devices) as running:
                _Tally(work, running).follow(title, on_progress)
        work.bank.remove_drafts()
        bank = work.claim(None)
        bank.workers = self.workers
        return bank


def has_bank(dirpath: PathLike, recipe: Recipe) -> bool:
    """Whether the folder that `dirpath` names for `recipe` holds a bank of it."""
    try:
        return BankWriter(as_path(str(dirpath).replace("{recipe}", recipe_hash(recipe))), recipe).recorded() is not None
    except InputError:
        return False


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
                if (fatal := outcome.fatal) or (number >= _HOPELESS and self._failed and not self._done):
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
                rest = len(self._missing)
                time = timedelta(seconds=round(rest * seconds))
                say(f"The rest, {rest} more, will take about {time} and {decimal(rest * size)}.")
            _require_room(self._writer.path, len(self._missing), size)

    def _report(self, fatal: str | None) -> str:
        by_reason: dict[str, list[str]] = {}
        for fit, reason in sorted(self._failed.items()):
            by_reason.setdefault(reason, []).append(str(fit))
        lines = [f"Retraining stopped: {fatal}"] if fatal else []
        lines += [f"{len(self._failed)} fits failed:"] if self._failed else []
        lines += [f"  {listed(fits, 10)}: {reason}" for reason, fits in list(by_reason.items())[:10]]
        kept = f"{self._done} of {self._total} models are in {self._writer.path}."
        return "\n".join([*lines, f"{kept} Fix the cause and run again to train the rest."])


def _require_room(path: Path, models: int, bytes_each: int) -> None:
    free = shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free
    if models * bytes_each > free:
        raise InputError(
            f"{models} more models need {decimal(models * bytes_each)}, and {path} has {decimal(free)} free. Make "
            "room, retrain fewer, or store only the queries' outputs with store='outputs'."
        )
