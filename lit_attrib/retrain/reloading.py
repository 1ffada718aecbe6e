"""Putting a freshly trained model into a new module, as the ground truth will."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Source
from lit_attrib.exceptions import one_line
from lit_attrib.isolation import seeded
from lit_attrib.samples.samples import Samples


@dataclass
class Reloader:
    """Tries out each worker's first model, or turns every model into its outputs on `queries`."""

    make_module: Callable[[], LightningModule]
    train: Source
    queries: Source | None
    extract: Extract | None
    _tried: bool = False
    _ready: tuple[Evaluator, Samples] | None = None

    def outputs(self, state: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        assert self.queries is not None
        self._ready = self._ready or (self._evaluator(self.queries, device), Samples.of(self.queries.loader))
        evaluator, queries = self._ready
        evaluator.load(state, "a subset fit")
        with seeded(0):
            return evaluator.joined_predictions(queries).as_tensors()

    def output_bytes(self, device: torch.device) -> int:
        """Of one model, going by the first queries."""
        assert self.queries is not None
        queries = Samples.of(self.queries.loader)
        first = self._evaluator(self.queries, device).joined_predictions(queries.select(slice(queries.batch_size)))
        return (first.logits.nbytes + first.labels.nbytes) * len(queries) // len(first)

    def try_out(self, state: dict[str, Tensor], device: torch.device, remarks: dict[str, str]) -> None:
        if self._tried:
            return
        self._tried, evaluator = True, self._evaluator(self.train, device)
        evaluator.load(state, "a subset fit")
        samples = Samples.of(self.train.loader)
        first = samples.alone(samples.indices[:2])
        try:
            evaluator.for_training_data(self.train, first).joined_predictions(first)
        except Exception as error:  # the weights are sound, and ground_truth may yet be told how to read them
            remarks["The first model loads, but could not be evaluated on a training batch"] = one_line(error)

    def _evaluator(self, source: Source, device: torch.device) -> Evaluator:
        return Evaluator(self.make_module(), source, self.extract, device)
