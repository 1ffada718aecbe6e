"""Fits on this machine: in this process, or in workers that stay warm."""

import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from multiprocessing import context, get_context
from typing import Any

import loky
import torch
from threadpoolctl import ThreadpoolController

from lit_attrib.exceptions import one_line
from lit_attrib.retrain.designs import FitGroup
from lit_attrib.retrain.devices import Devices, seen_alone
from lit_attrib.retrain.executors import worker
from lit_attrib.retrain.executors.protocol import Running
from lit_attrib.retrain.job import Outcome, Work, WorkerSlot, packed
from lit_attrib.samples import cache

_HARD_PAUSE = 2
_IDLE = 120  # seconds after which a worker ends, and gives its memory back


class LocalExecutor:
    """With `keep_out`, even one device gets a process of its own, because a fit takes over the signal handlers."""

    def __init__(self, *, keep_out: bool = False) -> None:
        self._keep_out = keep_out
        self.pool = WorkerPool()

    def check(self, devices: Devices) -> None:
        devices.gpus()

    @contextmanager
    def start(self, work: Work, devices: Devices) -> Iterator[Running]:
        slots, slot = devices.slots()[: max(1, len(work.missing()))], first_slot(work, devices)
        apart = len(slots) > 1 or self._keep_out
        try:
            if apart:
                self.pool.start(slots, devices.threads, work.job)
            groups = work.groups(partial(work.job.stack_size, work.design, slot))  # while the workers start
            here = (work.job.run(work.bank, *work.arguments(group), slots[0]) for group in groups)
            yield Running(self._in_workers(work, groups) if apart else here, min(len(slots), len(groups)))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.pool.close()

    def _in_workers(self, work: Work, groups: Sequence[FitGroup]) -> Iterator[Outcome]:
        calls = ((group, (work.bank, *work.arguments(group))) for group in groups)
        for group, future in self.pool.each(work.job, calls):
            if (error := future.exception()) is None:
                yield future.result()
            else:
                yield Outcome.lost(work.bank, group, f"its worker process ended ({one_line(error)})")


def first_slot(work: Work, devices: Devices) -> WorkerSlot:
    every = devices.slots()
    return WorkerSlot(every[0], len(every) * work.shard.total, every[: max(1, len(work.missing()))].count(every[0]))


class WorkerPool:
    """One process for each slot. Each has an executor to itself, because loky lets one death end a whole pool.

    A job is any object with a `key` and a method `run(*arguments, device)`. It is sent to a worker only once.
    """

    def __init__(self) -> None:
        self._workers: list[loky.ProcessPoolExecutor] = []
        self._slots: list[tuple[torch.device, dict[str, str]]] = []
        self._message: tuple[str, bytes] | None = None
        weakref.finalize(self, _end, self._workers)

    def __reduce__(self) -> Any:
        return WorkerPool, ()  # a copy of a loop starts its own

    @property
    def cpu_workers(self) -> int:
        return sum(device.type == "cpu" for device, _ in self._slots)

    def start(self, slots: Sequence[torch.device], threads: int, job: Any) -> None:
        """Start those of the workers that are not running yet, and let them load `job` meanwhile."""
        self._pack(job)  # first, so that what cannot be sent costs no process
        for device in slots[len(self._workers) :]:
            device, variables = seen_alone(device)
            variables |= {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
            self._slots.append((device, variables))
            self._workers.append(self._launch(len(self._workers)))
            self._workers[-1].submit(worker.load, *self._pack(job))

    def each(self, job: Any, calls: Iterator[tuple[Any, tuple[Any, ...]]]) -> Iterator[tuple[Any, Future[Any]]]:
        """Run `job` for each pair of a tag and arguments, and yield the tags with their futures as these finish."""
        running: dict[Future[Any], tuple[int, Any, tuple[Any, ...]]] = {}
        idle = list(range(len(self._workers)))
        while True:
            for slot, (tag, arguments) in zip(list(idle), calls, strict=False):
                idle.remove(slot)
                running[self._submit(slot, job.key, None, arguments)] = slot, tag, arguments
            if not running:
                self._message = None  # which may be as large as the data
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, tag, arguments = running.pop(future)
                if isinstance(future.exception(), worker.UnknownJob):
                    running[self._submit(slot, *self._pack(job), arguments)] = slot, tag, arguments
                else:
                    idle.append(slot)
                    yield tag, future

    def close(self) -> None:
        _end(self._workers)
        self._slots.clear()

    def _pack(self, job: Any) -> tuple[str, bytes]:
        if self._message is None or self._message[0] != job.key:
            self._message = job.key, packed(job)
        return self._message

    def _submit(self, slot: int, key: str, message: bytes | None, arguments: tuple[Any, ...]) -> Future[Any]:
        task = worker.run, key, message, os.getcwd(), *arguments, self._slots[slot][0]  # noqa: PTH109
        try:
            return self._workers[slot].submit(*task)
        except loky.BrokenProcessPool:
            self._workers[slot].shutdown(kill_workers=True)
            self._workers[slot] = self._launch(slot)
            return self._workers[slot].submit(*task)

    def _launch(self, slot: int) -> loky.ProcessPoolExecutor:
        device, variables = self._slots[slot]
        options = {"context": _Forking()} if device.type == "cpu" and _can_fork() else {"env": variables}
        arguments = os.getpid(), variables, cache.home()
        return loky.ProcessPoolExecutor(1, timeout=_IDLE, initializer=worker.start, initargs=arguments, **options)


class _Forking(context.BaseContext):
    """A forked worker has everything imported, which saves each of them the five to ten seconds that this takes."""

    _name = "fork"

    def Process(self, *args: Any, **kwargs: Any) -> Any:
        # A child would wait for ever on OpenMP's threads, which it does not inherit. Paused, they start anew.
        for library in _openmp():
            library.omp_pause_resource_all(_HARD_PAUSE)
        return get_context("fork").Process(*args, **kwargs)


def _can_fork() -> bool:
    """As a DataLoader does on Linux. Autograd refuses to run in the child of a process that has an accelerator."""
    alone = sys.platform == "linux" and not torch.accelerator.is_available()
    return alone and all(hasattr(library, "omp_pause_resource_all") for library in _openmp())


def _openmp() -> list[Any]:
    return [one.dynlib for one in ThreadpoolController().select(user_api="openmp").lib_controllers]


def _end(workers: list[loky.ProcessPoolExecutor]) -> None:
    while workers:
        workers.pop().shutdown(kill_workers=True)
