"""RayExecutor."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lit_attrib.exceptions import InputError, RetrainError, one_line
from lit_attrib.retrain.designs import Assignment, Design, FitGroup
from lit_attrib.retrain.devices import Devices
from lit_attrib.retrain.executors.protocol import Running
from lit_attrib.retrain.executors.ray_connection import connected, require_ray
from lit_attrib.retrain.executors.worker import unpacked
from lit_attrib.retrain.job import Outcome, Trained, Work, WorkerSlot, packed
from lit_attrib.storage.bank import Fit, History
from lit_attrib.storage.model_file import unshared

log = logging.getLogger(__name__)

_RETRIES = 3  # of a task whose worker was lost
_QUEUED = 256  # workers that devices="auto" may ask for, so that nodes which join later find work


@dataclass(frozen=True)
class RayExecutor:
    """Runs the fits in Ray actors. The models come back through Ray, so the nodes need no shared disk.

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
            placement = _placement(devices, [node["Resources"] for node in ray.nodes() if node["Alive"]])
            most = placement.workers if devices.count else max(placement.workers, _QUEUED)
            one_device = replace(devices, count=1, gpu=devices.gpu if placement.needs["num_gpus"] else False)
            # As an array it is stored once per node.
            message = ray.put(np.frombuffer(packed((work.job, work.shared, one_device)), np.uint8))
            with closing(_ActorPool(ray, placement.needs, message, most)) as pool:
                groups = work.groups(partial(_stack_size, pool, work.design, placement))
                yield Running(_train(pool, work, groups), min(placement.workers, len(groups)))

    def close(self) -> None:
        """The actors have ended by the time that `start` is left, since others may be waiting for their GPUs."""


class _Placement(NamedTuple):
    needs: dict[str, float]  # of one worker
    workers: int  # that the cluster has room for
    sharing: int  # one device


def _placement(devices: Devices, nodes: Sequence[dict[str, float]]) -> _Placement:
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
    return _Placement(needs, workers, sharing)


class _ActorPool:
    """Workers that each keep their share of a node until they are dismissed.

    They are actors, because Ray would hand the process of a plain task another GPU for its next task, and CUDA stays
    with the first that a process sees.
    """

    def __init__(self, ray: Any, needs: dict[str, float], message: Any, most: int) -> None:
        self._ray, self._message, self._most = ray, message, most
        self._actor = ray.remote(**needs)(_Worker)
        self._idle: list[Any] = []
        self._starting: dict[Any, Any] = {}  # both by the reply that is awaited
        self._busy: dict[Any, tuple[Any, Any]] = {}
        self._warned = False

    def each(self, submit: Callable[[Any, Any], Any], tasks: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        """Call `submit(worker, task)` for each task, and yield the tasks with their results, or with Ray's errors."""
        waiting, losses = deque(range(len(tasks))), Counter[int]()
        while waiting or self._busy:
            while waiting and self._idle:
                worker, number = self._idle.pop(), waiting.popleft()
                self._busy[submit(worker, tasks[number])] = worker, number
            self._resize(min(len(waiting), self._most - len(self._busy)))
            (reply,), _ = self._ray.wait([*self._busy, *self._starting])
            result = self._result(reply)
            if reply in self._starting:
                self._admit(self._starting.pop(reply), result)
                continue
            worker, number = self._busy.pop(reply)
            # Ray's own restart is no use: if the node is gone, it waits for room that the other workers hold.
            lost = isinstance(result, Exception) and not isinstance(result, self._ray.exceptions.RayTaskError)
            if lost:
                self._ray.kill(worker)
                losses[number] += 1
            else:
                self._idle.append(worker)
            if lost and losses[number] <= _RETRIES:
                waiting.appendleft(number)
            else:
                yield tasks[number], result

    def close(self) -> None:
        self._resize(0)
        while self._busy:
            _, (worker, _) = self._busy.popitem()
            self._ray.kill(worker)

    def _resize(self, starting: int) -> None:
        """Have so many workers on their way, and none idle. Ray starts each as soon as some node has room."""
        while len(self._starting) < starting:
            worker = self._actor.remote()
            self._starting[worker.load.remote(self._message)] = worker
        while len(self._starting) > starting:
            self._ray.kill(self._starting.popitem()[1])
        while self._idle:
            self._ray.kill(self._idle.pop())

    def _result(self, reply: Any) -> Any:
        try:
            return self._ray.get(reply)
        except self._ray.exceptions.RayError as error:
            return error

    def _admit(self, worker: Any, error: Exception | None) -> None:
        if error is None:
            self._idle.append(worker)
            return
        self._ray.kill(worker)
        self._most -= 1  # its replacement would land on the same node
        if not self._busy:
            raise _cannot_start(error) from error
        if not self._warned:
            self._warned = True
            log.warning("A Ray worker cannot start (%s). The others carry on.", _cause(error))


def _stack_size(pool: _ActorPool, design: Design, placement: _Placement, wanted: int | None) -> int:
    ((_, size),) = pool.each(lambda worker, _: worker.stack_size.remote(design, placement, wanted), [None])
    if isinstance(size, Exception):
        raise _cannot_start(size) from size
    return size


def _train(pool: _ActorPool, work: Work, groups: Sequence[FitGroup]) -> Iterator[Outcome]:
    def submit(worker: Any, group: FitGroup) -> Any:
        return worker.train.remote(set(filter(work.bank.holds, group)), *work.arguments(group))

    for group, result in pool.each(submit, groups):
        if isinstance(result, Exception):
            yield Outcome.lost(work.bank, group, f"Ray gave up on its task ({_cause(result)})")
            continue
        outcome, models = result
        for fit, trained in models.items():
            try:
                outcome.store(work.bank, fit, trained)
            except OSError as error:
                outcome.finished.remove(fit)
                outcome.fail(fit, error)
        yield outcome


def _cause(error: Exception) -> str:
    return one_line(getattr(error, "cause", None) or error)


def _cannot_start(error: Exception) -> RetrainError:
    return RetrainError(
        f"The job cannot start on Ray ({_cause(error)}). Install the same packages, and your own code, on every node."
    )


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


class _Worker:
    """The inside of an actor."""

    def load(self, message: Any) -> None:
        self._job, self._shared, devices = unpacked(message)
        # Only the node can tell what its "GPU" is, since Ray counts NVIDIA's, AMD's and Apple's alike.
        self._device = devices.slots()[0]

    def stack_size(self, design: Design, placement: _Placement, wanted: int | None) -> int:
        return self._job.stack_size(design, WorkerSlot(self._device, placement.workers, placement.sharing), wanted)

    def train(
        self, held: set[Fit], assignments: list[Assignment], keep_outputs: bool, deadline: float
    ) -> tuple[Outcome, dict[Fit, Trained]]:
        parcel = _Parcel(held, self._shared)
        return self._job.run(parcel, assignments, keep_outputs, deadline, self._device), parcel.models
