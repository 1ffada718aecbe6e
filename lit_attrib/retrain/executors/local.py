"""Fits on this machine: in this process, or in long-lived workers."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

import loky
import torch

from lit_attrib.exceptions import one_line
from lit_attrib.retrain.devices import Devices, seen_alone
from lit_attrib.retrain.executors import worker
from lit_attrib.retrain.executors.protocol import Running
from lit_attrib.retrain.job import Job, Outcome, WorkerSlot
from lit_attrib.retrain.shards import Task
from lit_attrib.retrain.work import Work, packed
from lit_attrib.storage.bank_writer import BankWriter


@dataclass(frozen=True)
class LocalExecutor:
    keep_out: bool = False  # of this process even with one device, because a fit takes over its signal handlers

    def check(self, devices: Devices) -> None:
        devices.gpus()

    @contextmanager
    def start(self, work: Work, devices: Devices) -> Iterator[Running]:
        slots = devices.slots()[: max(1, len(work.missing()))]
        seat = WorkerSlot(slots[0], len(slots) * work.shard.total, slots.count(slots[0]))
        with ExitStack() as undo:
            apart = len(slots) > 1 or self.keep_out
            workers = undo.enter_context(closing(_Workers(work.job, slots))) if apart else None
            tasks = work.tasks(partial(work.job.stack_size, seat))  # while the workers start
            here = (work.job.run(work.bank, task, slots[0]) for task in tasks)
            yield Running(workers.run(work.bank, tasks) if workers else here, min(len(slots), len(tasks)))


class _Workers:
    """One process per slot. Each has an executor to itself, because loky lets one death end a whole pool."""

    def __init__(self, job: Job, slots: Sequence[torch.device]) -> None:
        self._job, self._threads = packed(job), job.threads
        self._devices, self._variables = zip(*map(seen_alone, slots), strict=True)
        self._pools = [self._start(slot) for slot in range(len(slots))]

    def run(self, bank: BankWriter, tasks: Sequence[Task]) -> Iterator[Outcome]:
        waiting, idle = list(reversed(tasks)), list(range(len(self._pools)))
        running: dict[Future[Outcome], tuple[int, Task]] = {}
        while waiting or running:
            while waiting and idle:
                slot, task = idle.pop(0), waiting.pop()
                running[self._submit(slot, bank, task)] = slot, task
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, task = running.pop(future)
                idle.append(slot)
                if (error := future.exception()) is None:
                    yield future.result()
                else:
                    yield Outcome.lost(bank, task, f"its worker process ended ({one_line(error)})")

    def close(self) -> None:
        for pool in self._pools:
            pool.shutdown(kill_workers=True)

    def _submit(self, slot: int, bank: BankWriter, task: Task) -> Future[Outcome]:
        try:
            return self._pools[slot].submit(worker.run, bank, task, self._devices[slot])
        except loky.BrokenProcessPool:
            self._pools[slot].shutdown(kill_workers=True)
            self._pools[slot] = self._start(slot)
            return self._pools[slot].submit(worker.run, bank, task, self._devices[slot])

    def _start(self, slot: int) -> loky.ProcessPoolExecutor:
        variables = {f"{library}_NUM_THREADS": str(self._threads) for library in ("OMP", "MKL", "OPENBLAS")}
        # loky takes 300 MB of growth for a leak and replaces the worker, but a fit's activations are often more.
        variables |= {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"} | self._variables[slot]
        pool = loky.ProcessPoolExecutor(1, initializer=worker.start, initargs=(os.getpid(), self._job), env=variables)
        pool.submit(worker.ready)
        return pool
