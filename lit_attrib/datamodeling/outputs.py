"""Running every model of a bank on the same samples."""

import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import Generic, TypeVar

import torch

from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import seeded
from lit_attrib.reports.progress import progress_bar
from lit_attrib.samples.samples import Samples
from lit_attrib.storage.bank import Fit, ModelBank
from lit_attrib.storage.tensors import Damaged
from lit_attrib.tasks import Predictions

T = TypeVar("T")
Reader = Callable[[Fit], T]  # what is wanted of one model
Reduce = Callable[[Iterable[Predictions]], T]  # what is kept of its batches

_WORTH_SENDING = 3  # seconds of work
_GROUP = 16  # models


def from_weights(bank: ModelBank, evaluator: Evaluator, evaluate: Callable[[], T]) -> Reader[T]:
    evaluator.freeze(bank.shared)

    def read(fit: Fit) -> T:
        evaluator.load(bank.state_dict(*fit, read_only=True), f"{fit} in {bank.path}")
        return evaluate()

    return read


def predictions_of(bank: ModelBank, evaluator: Evaluator, samples: Samples, reduce: Reduce[T]) -> Reader[T]:
    batched = in_larger_batches(bank, evaluator, samples)
    return from_weights(bank, evaluator, lambda: reduce(evaluator.predictions(batched)))


def in_larger_batches(bank: ModelBank, evaluator: Evaluator, samples: Samples) -> Samples:
    """Judged on one of the bank's own models, since the module's weights are not to be used."""
    with seeded(0):
        for fit in bank.fits:
            with suppress(Damaged):
                return from_weights(bank, evaluator, partial(evaluator.for_many_models, samples))(fit)
    return samples


def from_outputs(bank: ModelBank) -> Reader[Predictions]:
    return lambda fit: Predictions.from_tensors(bank.tensors(*fit))


def each_model(bank: ModelBank, readers: Sequence[Reader[T]], title: str) -> Iterator[tuple[Fit, T]]:
    """The finished, undamaged models, shared out among `readers`. A partial bank gives a warning."""
    missing = []
    with progress_bar(title, len(bank)) as show, seeded(0):
        for done, (fit, result) in enumerate(zip(bank.fits, _results(bank, readers), strict=True), start=1):
            if result is None:
                missing.append(fit)
            else:
                yield fit, result
            show(done)
    if len(missing) == len(bank):
        raise InputError(f"{bank.path} has no finished, undamaged model. Run the retraining again.")
    if missing:
        lacking = f"{len(missing)} of {len(bank)} models are missing or damaged, the first being {missing[0]}"
        warnings.warn(f"The bank is partial: {lacking}. Run the retraining again to complete it.", stacklevel=3)


@dataclass(frozen=True)
class _Reading(Generic[T]):
    """A job for the loop's workers."""

    reader: Reader[T]
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def run(self, fits: list[Fit], device: torch.device) -> list[T | None]:
        with seeded(0), warnings.catch_warnings(action="ignore"):  # the first model has given them
            return list(_shared_out(fits, [self.reader]))


def _results(bank: ModelBank, readers: Sequence[Reader[T]]) -> Iterator[T | None]:
    """In the order of the fits. The loop's warm workers on the CPU take over if the first model shows that it pays."""
    here, pool = _shared_out(bank.fits, readers), bank.workers
    yield from islice(here, 2)
    start = time.perf_counter()
    yield from islice(here, 1)
    rest = bank.fits[3:]
    if pool is None or pool.cpu_workers < 2 or (time.perf_counter() - start) * len(rest) < _WORTH_SENDING:
        yield from here
        return
    groups = [rest[start : start + _GROUP] for start in range(0, len(rest), _GROUP)]
    done: dict[int, list[T | None]] = {}
    following = 0
    with suppress(InputError):  # the module cannot be sent
        for number, future in pool.each(_Reading(readers[0]), ((n, (group,)) for n, group in enumerate(groups))):
            # An error is met again here, where it has its traceback.
            done[number] = list(_shared_out(groups[number], readers)) if future.exception() else future.result()
            while following in done:
                yield from done.pop(following)
                following += 1
    yield from (result for group in groups[following:] for result in _shared_out(group, readers))


def _shared_out(fits: list[Fit], readers: Sequence[Reader[T]]) -> Iterator[T | None]:
    """Threads suffice, because each mostly waits for its GPU."""
    idle: SimpleQueue[Reader[T]] = SimpleQueue()
    for reader in readers:
        idle.put(reader)

    def read(fit: Fit) -> T | None:
        reader = idle.get()
        try:
            return reader(fit)
        except Damaged:
            return None
        finally:
            idle.put(reader)

    yield read(fits[0])  # alone, because the first pass decodes the samples, and seeds the global generators for that
    # Each step sets the process's stance and puts back what it found, which between threads must be this.
    with torch.compiler.set_stance("force_eager"), ThreadPoolExecutor(len(readers)) as threads:
        for start in range(1, len(fits), len(readers)):  # in rounds, so that logits do not pile up
            yield from (threads.map if len(readers) > 1 else map)(read, fits[start : start + len(readers)])
