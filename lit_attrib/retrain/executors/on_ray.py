"""RayExecutor."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_attrib.exceptions import InputError, RetrainError, one_line
from lit_attrib.retrain.designs import Assignment, Design, FitGroup
from lit_attrib.retrain.devices import Devices
from lit_attrib.retrain.executors.protocol import Running
from lit_attrib.retrain.executors.ray_connection import connected, require_ray
from lit_attrib.retrain.executors.worker import unpacked
from lit_attrib.retrain.job import Job, Outcome, Trained, Work, WorkerSlot, packed
from lit_attrib.storage.bank import Fit, History
from lit_attrib.storage.bank_writer import BankWriter
from lit_attrib.storage.model_file import unshared


@dataclass(frozen=True)
class RayExecutor:
    """Runs each stack of fits as a Ray task. The models come back through Ray, so the nodes need no shared disk.

    Args:
        address: A cluster's `host:port`, or "auto" for the one that this machine is part of. By default the cluster
            that this process has joined already, or else a new local instance, which listens on loopback only.
    """

    address: str | None = None

    def check(self, devices: Devices) -> None:
        if devices.indices:
            raise InputError("Ray chooses the GPUs itself. Give devices as a number, or as 'auto' for all.")
        require_ray(self.address)

    @contextmanager
    def start(self, work: Work, devices: Devices) -> Iterator[Running]:
        with connected(self.address) as ray:
            needs, slot = _placement(devices, [node["Resources"] for node in ray.nodes() if node["Alive"]])
            # As an array it is stored once per node. Inside a list it is fetched once per process, not per task.
            payload = [ray.put(np.frombuffer(packed((work.job, work.shared)), np.uint8))]
            # Without max_calls=0, each GPU task would get a new process. Ray redoes the task of a lost worker.
            size, train = (ray.remote(max_calls=0, max_retries=3, **needs)(task) for task in (_stack_size, _train))

            def choose_stack(wanted: int | None) -> int:
                try:
                    return ray.get(size.remote(payload, work.design, slot, wanted))
                except ray.exceptions.RayError as error:
                    raise RetrainError(
                        f"The job cannot start on Ray ({one_line(getattr(error, 'cause', None) or error)}). Install "
                        "the same packages, and your own code, on every node."
                    ) from error

            def submit(group: FitGroup) -> Any:
                return train.remote(payload, set(filter(work.bank.holds, group)), *work.arguments(group), slot.device)

            tasks = work.groups(choose_stack)
            # With devices="auto" all are queued, so that nodes which join later find work.
            outcomes = _collect(ray, submit, tasks, work.bank, slot.workers if devices.count else len(tasks))
            try:
                yield Running(outcomes, min(slot.workers, len(tasks)))
            finally:
                outcomes.close()

    def close(self) -> None:
        """Ray keeps and ends its own workers."""


def _placement(devices: Devices, nodes: Sequence[dict[str, float]]) -> tuple[dict[str, float], WorkerSlot]:
    """What one task needs, and how many such fit on `nodes` at once."""
    gpus = sum(node.get("GPU", 0) for node in nodes)
    on_gpu = bool(gpus) if devices.gpu is None else devices.gpu
    sharing = devices.workers_per_gpu if on_gpu else 1
    room = sum(
        min(node.get("CPU", 0) // devices.threads, node.get("GPU", 0) * sharing if on_gpu else math.inf)
        for node in nodes
    )
    if not room or (on_gpu and (devices.count or 1) > gpus):
        raise InputError(
            f"The Ray cluster has {gpus:g} GPUs and at most {max(node.get('CPU', 0) for node in nodes):g} CPUs a node, "
            f"and the job needs {(devices.count or 1) * on_gpu} and {devices.threads}. Add nodes, or ask for less."
        )
    # Ray counts in ten-thousandths, and rounding up would leave the last worker no room.
    needs = {"num_cpus": devices.threads, "num_gpus": 10_000 // sharing / 10_000 * on_gpu}
    workers = int(min(room, (devices.count or math.inf) * sharing))
    return needs, WorkerSlot(torch.device("cuda:0" if on_gpu else "cpu"), workers, sharing)


def _collect(
    ray: Any, submit: Callable[[FitGroup], Any], tasks: Sequence[FitGroup], bank: BankWriter, at_once: int
) -> Any:
    waiting = list(reversed(tasks))
    running: dict[Any, FitGroup] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                task = waiting.pop()
                running[submit(task)] = task
            (ready,), _ = ray.wait(list(running))
            task = running.pop(ready)
            try:
                outcome, models = ray.get(ready)
            except ray.exceptions.RayError as error:
                outcome, models = Outcome.lost(bank, task, f"Ray gave up on its task ({one_line(error)})"), {}
            for fit, trained in models.items():
                try:
                    outcome.store(bank, fit, trained)
                except OSError as error:
                    outcome.finished.remove(fit)
                    outcome.fail(fit, error)
            yield outcome
    finally:
        for reference in running:
            ray.cancel(reference, force=True)


@dataclass
class _Parcel:
    """Stands in for the bank on a node that cannot reach it."""

    held: set[Fit]
    shared: dict[str, Tensor]
    models: dict[Fit, Trained] = field(default_factory=dict)

    def holds(self, fit: Fit) -> bool:
        return fit in self.held

    def add_model(self, fit: Fit, state: dict[str, Tensor], history: History) -> None:
        # Copies, because a view would take its whole stack along.
        own = {name: value.detach().to("cpu", copy=True) for name, value in unshared(state, self.shared).items()}
        self.models[fit] = Trained(own, history)


@lru_cache(maxsize=1)
def _fetched(reference: Any) -> tuple[Job, dict[str, Tensor]]:
    return unpacked(require_ray().get(reference))


def _stack_size(payload: list[Any], design: Design, slot: WorkerSlot, wanted: int | None) -> int:
    return _fetched(*payload)[0].stack_size(design, slot, wanted)


def _train(
    payload: list[Any], held: set[Fit], assignments: list[Assignment], keep_outputs: bool, device: torch.device
) -> tuple[Outcome, dict[Fit, Trained]]:
    job, shared = _fetched(*payload)
    parcel = _Parcel(held, shared)
    return job.run(parcel, assignments, keep_outputs, device), parcel.models
