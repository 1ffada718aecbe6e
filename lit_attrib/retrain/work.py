"""What an executor is asked to do."""

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import cloudpickle
from torch import Tensor

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.job import Job
from lit_attrib.retrain.plan import Plan
from lit_attrib.retrain.shards import Shard, Task
from lit_attrib.storage.bank import Fit, ModelBank
from lit_attrib.storage.bank_writer import BankWriter


@dataclass(frozen=True)
class Work:
    """Have `job` train the models of `plan` that `bank` lacks, as far as they belong to `shard`."""

    plan: Plan
    data: TrainingData
    job: Job
    bank: BankWriter
    shard: Shard = field(default_factory=Shard)
    shared: dict[str, Tensor] = field(default_factory=dict)  # weights that every model will have
    model_bytes: int = 0  # of the rest, if that is known beforehand

    def own_fits(self) -> list[Fit]:
        """The shard's. Until the bank has a stack size, any fit may be."""
        if (agreed := self._recorded_stack()) is None:
            return self.plan.fits
        return [fit for task in self.shard.tasks(self.plan.fits, agreed, agreed) for fit in task]

    def missing(self) -> set[Fit]:
        return {fit for fit in self.own_fits() if not self.bank.holds(fit)}

    def tasks(self, choose_stack: Callable[[int | None], int]) -> list[Task]:
        """Create the bank, and list the unfinished stacks. `choose_stack` gets the size that the bank has, if any."""
        recorded = self._recorded_stack()
        stack = choose_stack(recorded)
        # A bank of one model says nothing about the best size for later ones.
        agreed = self.claim(stack if len(self.plan.fits) > 1 else None).stack or stack
        if recorded is None and agreed != stack:  # another process was first
            stack = choose_stack(agreed)
        missing = self.missing()
        return [task for task in self.shard.tasks(self.plan.fits, agreed, stack) if not missing.isdisjoint(task)]

    def claim(self, stack: int | None) -> ModelBank:
        plan = self.plan
        bank = self.bank.claim(
            train_size=self.data.size, num_subsets=plan.num_subsets, runs_per_subset=plan.runs_per_subset, stack=stack
        )
        self.bank.add_shared(self.shared)
        for subset in range(plan.num_subsets):
            self.bank.add_subset(subset, self.data.subset(plan, subset))
        return bank

    def _recorded_stack(self) -> int | None:
        return (self.bank.recorded() or {}).get("stack")


def packed(message: object) -> bytes:
    """For another process of this job, with the path on which it may find the user's own modules."""
    try:
        return pickle.dumps((sys.path, cloudpickle.dumps(message)))
    except Exception as error:
        raise InputError(
            f"The factories and the data cannot be sent to worker processes ({one_line(error)}). Open files and "
            "connections on first use, or set devices=1."
        ) from error
