"""Where tasks run: in this process, or in long-lived workers."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Protocol

import cloudpickle
import loky

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.retrain import worker
from lit_attrib.retrain.job import Job, Outcome
from lit_attrib.storage.bank import Fit
from lit_attrib.storage.bank_writer import BankWriter

Task = Sequence[Fit]


class Executor(Protocol):
    def run(self, bank: BankWriter, tasks: Sequence[Task]) -> Iterator[Outcome]:
        """Yield each task's outcome as it ends."""


@contextmanager
def executor_for(job: Job, devices: Sequence[str]) -> Iterator[Executor]:
    if len(devices) == 1:
        yield InProcess(job, devices[0])
        return
    workers = Workers(job, devices)
    try:
        yield workers
    finally:
        workers.close()


class InProcess:
    def __init__(self, job: Job, device: str) -> None:
        self._job, self._device = job, device

    def run(self, bank: BankWriter, tasks: Sequence[Task]) -> Iterator[Outcome]:
        for task in tasks:
            yield self._job.run(bank, task, self._device)


class Workers:
    """One process per device. Each has an executor to itself, because loky lets one death end a whole pool."""

    def __init__(self, job: Job, devices: Sequence[str]) -> None:
        try:
            self._job = cloudpickle.dumps(job)
        except Exception as error:
            raise InputError(
                f"The factories and the data cannot be sent to worker processes ({one_line(error)}). Open files and "
                "connections on first use, or set devices=1."
            ) from error
        self._devices, self._threads = devices, job.threads
        self._slots = [self._start() for _ in devices]

    def run(self, bank: BankWriter, tasks: Sequence[Task]) -> Iterator[Outcome]:
        waiting, idle = list(reversed(tasks)), list(range(len(self._slots)))
        running: dict[Future[Outcome], tuple[int, Task]] = {}
        while waiting or running:
            while waiting and idle:
                slot, task = idle.pop(0), waiting.pop()
                running[self._submit(slot, bank, task)] = slot, task
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, task = running.pop(future)
                idle.append(slot)
                yield future.result() if future.exception() is None else _lost(bank, task, future.exception())

    def close(self) -> None:
        for slot in self._slots:
            slot.shutdown(kill_workers=True)

    def _submit(self, slot: int, bank: BankWriter, task: Task) -> Future[Outcome]:
        try:
            return self._slots[slot].submit(worker.run, bank, task, self._devices[slot])
        except loky.BrokenProcessPool:
            self._slots[slot].shutdown(kill_workers=True)
            self._slots[slot] = self._start()
            return self._slots[slot].submit(worker.run, bank, task, self._devices[slot])

    def _start(self) -> loky.ProcessPoolExecutor:
        variables = {f"{library}_NUM_THREADS": str(self._threads) for library in ("OMP", "MKL", "OPENBLAS")}
        # loky takes 300 MB of growth for a leak and replaces the worker, but a fit's activations are often more.
        variables["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e15"
        slot = loky.ProcessPoolExecutor(1, initializer=worker.start, initargs=(os.getpid(), self._job), env=variables)
        slot.submit(worker.ready)
        return slot


def _lost(bank: BankWriter, task: Task, error: BaseException | None) -> Outcome:
    reason = f"its worker process ended ({one_line(error or RuntimeError())})"
    return Outcome([fit for fit in task if bank.holds(fit)], {fit: reason for fit in task if not bank.holds(fit)})
