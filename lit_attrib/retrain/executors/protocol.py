"""What all executors have in common."""

import importlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from lit_attrib.exceptions import InputError
from lit_attrib.retrain.devices import Devices
from lit_attrib.retrain.job import Outcome
from lit_attrib.retrain.work import Work


class Running(NamedTuple):
    outcomes: Iterator[Outcome]  # as they arrive; the models that they name are in the bank by then
    workers: int


class Executor(Protocol):
    def check(self, devices: Devices) -> None:
        """Refuse at once what is sure to fail."""

    def start(self, work: Work, devices: Devices) -> AbstractContextManager[Running]:
        """Leaving the context ends whatever still runs."""


def from_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This executor needs {module}. Install lit_attrib with its extra: pip install '.[{extra}]'"
        ) from error
