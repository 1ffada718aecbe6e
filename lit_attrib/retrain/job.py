"""What a worker does with the fits it is handed."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lit_attrib.exceptions import one_line
from lit_attrib.retrain.environment import fit_environment
from lit_attrib.storage.bank import Fit, History, ModelBank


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
    unstacked: str | None = None  # why a stack was trained as plain fits after all


@dataclass(frozen=True)
class Job:
    """Everything that a worker needs, sent to it once."""

    fit_one: Callable[[Fit, torch.device], Trained]
    fit_stack: Callable[[Sequence[Fit], torch.device], list[Trained]] | None = None
    threads: int = 1

    def run(self, bank: ModelBank, fits: Sequence[Fit], device: str) -> Outcome:
        """Train `fits` together if possible and one by one if not, storing each model as it finishes."""
        outcome, stacked = Outcome(), {}
        with fit_environment(self.threads):
            if self.fit_stack is not None and len(fits) > 1:
                try:
                    stacked = dict(zip(fits, self.fit_stack(fits, torch.device(device)), strict=True))
                except Exception as error:
                    outcome.unstacked = one_line(error)
            for fit in fits:
                try:
                    if not bank.holds(fit):
                        _store(bank, fit, stacked.get(fit) or self.fit_one(fit, torch.device(device)))
                    outcome.finished.append(fit)
                except Exception as error:
                    outcome.failed[fit] = one_line(error)
                    outcome.trace = outcome.trace or traceback.format_exc()
        return outcome


def _store(bank: ModelBank, fit: Fit, trained: Trained) -> None:
    for name, value in trained.state.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"the state dict's {name} is no tensor, and only tensors are stored")
        # Buffers such as attention masks hold minus infinity on purpose.
        if value.isnan().any() or value.isposinf().any():
            raise FloatingPointError(f"training diverged ({name} is not finite); lower the learning rate")
    bank.add_model(fit, trained.state, trained.history)
