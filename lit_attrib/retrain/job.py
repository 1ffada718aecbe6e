"""What a worker does with the fits it is handed."""

import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.retrain.environment import fit_environment
from lit_attrib.retrain.reloading import Reloader
from lit_attrib.storage.bank import Fit, History
from lit_attrib.storage.bank_writer import BankWriter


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


@dataclass(frozen=True)
class Job:
    """Everything that a worker needs, sent to it once."""

    fit_one: Callable[[Fit, torch.device], Trained]
    fit_stack: Callable[[Sequence[Fit], torch.device], list[Trained]] | None = None
    threads: int = 1
    reloader: Reloader | None = None

    def run(self, bank: BankWriter, fits: Sequence[Fit], device_name: str) -> Outcome:
        """Train `fits` together if possible and one by one if not, storing each model as it finishes."""
        outcome, stacked, device, start = Outcome(), {}, torch.device(device_name), time.perf_counter()
        with fit_environment(self.threads):
            if self.fit_stack is not None and len(fits) > 1:
                try:
                    stacked = dict(zip(fits, self.fit_stack(fits, device), strict=True))
                except Exception as error:
                    outcome.remarks["A stack could not finish, so its models get plain fits"] = one_line(error)
            for fit in fits:
                try:
                    if not bank.holds(fit):  # a finished file is never rewritten
                        self._store(bank, fit, stacked.get(fit) or self.fit_one(fit, device), device, outcome)
                    outcome.finished.append(fit)
                except Exception as error:
                    outcome.failed[fit] = one_line(error)
                    outcome.trace = outcome.trace or traceback.format_exc()
                if outcome.fatal:
                    break
        outcome.seconds = time.perf_counter() - start
        return outcome

    def _store(self, bank: BankWriter, fit: Fit, trained: Trained, device: torch.device, outcome: Outcome) -> None:
        _require_finite(trained.state)
        kept = trained.state
        if self.reloader is not None:
            try:
                kept = self.reloader.to_keep(trained.state, device, outcome.remarks)
            except InputError as error:
                outcome.fatal = f"a trained model cannot be used again. {error}"
                if self.reloader.queries is not None:
                    raise
        try:
            bank.add_model(fit, kept, trained.history)
        except OSError:
            if not bank.holds(fit):
                outcome.fatal = "the bank cannot be written to. Is its disk full?"
                raise


def _require_finite(state: dict[str, Tensor]) -> None:
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"the state dict's {name} is no tensor, and only tensors are stored")
        # Buffers such as attention masks hold minus infinity on purpose.
        if value.isnan().any() or value.isposinf().any():
            raise FloatingPointError(f"training diverged ({name} is not finite); lower the learning rate")
