"""Running every model of a bank on the same samples."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import torch

from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.predictions import Predictions
from lit_attrib.capture.view import View
from lit_attrib.exceptions import InputError
from lit_attrib.reports.progress import progress_bar
from lit_attrib.storage.bank import Fit, ModelBank
from lit_attrib.storage.tensors import Damaged

Reader = Callable[[Fit], list[Predictions]]  # a model's predictions, batch by batch


def from_weights(bank: ModelBank, evaluator: Evaluator, view: View) -> Reader:
    @torch.no_grad()
    def read(fit: Fit) -> list[Predictions]:
        evaluator.load(bank.state_dict(*fit), f"{fit} in {bank.path}")
        return list(evaluator.predictions(view))

    return read


def from_outputs(bank: ModelBank) -> Reader:
    return lambda fit: [Predictions.from_tensors(bank.tensors(*fit))]


def each_model(bank: ModelBank, readers: Sequence[Reader], title: str) -> Iterator[tuple[Fit, list[Predictions]]]:
    """The finished, undamaged models, shared out among `readers`. A partial bank gives a warning."""
    missing = []
    with progress_bar(title, len(bank)) as show:
        for done, (fit, batches) in enumerate(zip(bank.fits, _shared_out(bank.fits, readers), strict=True), start=1):
            if batches is None:
                missing.append(fit)
            else:
                yield fit, batches
            show(done)
    if len(missing) == len(bank):
        raise InputError(f"{bank.path} has no finished, undamaged model. Run the retraining again.")
    if missing:
        lacking = f"{len(missing)} of {len(bank)} models are missing or damaged, the first being {missing[0]}"
        warnings.warn(f"The bank is partial: {lacking}. Run the retraining again to complete it.", stacklevel=3)


def _shared_out(fits: list[Fit], readers: Sequence[Reader]) -> Iterator[list[Predictions] | None]:
    """Threads suffice, because each mostly waits for its GPU."""
    idle: SimpleQueue[Reader] = SimpleQueue()
    for reader in readers:
        idle.put(reader)

    def read(fit: Fit) -> list[Predictions] | None:
        reader = idle.get()
        try:
            return reader(fit)
        except Damaged:
            return None
        finally:
            idle.put(reader)

    yield read(fits[0])  # alone, because the first pass decodes the samples under the global seed
    # Each step sets the process's stance and puts back what it found, which between threads must be this.
    with torch.compiler.set_stance("force_eager"), ThreadPoolExecutor(len(readers)) as threads:
        for start in range(1, len(fits), len(readers)):  # in rounds, so that logits do not pile up
            yield from (threads.map if len(readers) > 1 else map)(read, fits[start : start + len(readers)])
