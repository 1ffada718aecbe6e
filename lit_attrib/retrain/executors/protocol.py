"""What all executors have in common."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from lit_attrib.retrain.devices import Devices
from lit_attrib.retrain.job import Outcome, Work


class Running(NamedTuple):
    outcomes: Iterator[Outcome]  # as they arrive; the models that they name are in the bank by then
    workers: int


class Executor(Protocol):
    def check(self, devices: Devices) -> None:
        """Refuse at once what is sure to fail."""

    def start(self, work: Work, devices: Devices) -> AbstractContextManager[Running]:
        """Leaving the context ends whatever still runs."""

    def close(self) -> None:
        """End any workers that were kept warm."""
