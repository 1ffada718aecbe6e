"""Putting a freshly trained model into a new module, as the ground truth will."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.hooks import weights_by_name
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Source
from lit_attrib.capture.view import View
from lit_attrib.exceptions import one_line


@dataclass
class Reloader:
    """Tries out each worker's first model. Given `queries`, it turns every model into its outputs on them."""

    make_module: Callable[[], LightningModule]
    train: Source
    queries: Source | None
    extract: Extract | None
    _tried: bool = False
    _ready: tuple[Evaluator, View] | None = None

    def to_keep(self, state: dict[str, Tensor], device: torch.device, remarks: dict[str, str]) -> dict[str, Tensor]:
        if self.queries is not None:
            self._ready = self._ready or (self._evaluator(self.queries, device), View.of(self.queries.loader))
            evaluator, view = self._ready
            evaluator.load(state, "a subset fit")
            return evaluator.joined_predictions(view).as_tensors()
        if not self._tried:
            self._tried = True
            self._try_out(state, device, remarks)
        return weights_by_name(state)

    def _try_out(self, state: dict[str, Tensor], device: torch.device, remarks: dict[str, str]) -> None:
        evaluator = self._evaluator(self.train, device)
        evaluator.load(state, "a subset fit")
        view = View.of(self.train.loader)
        batch = view.picked(torch.arange(min(len(view), view.batch_size)))
        try:
            with torch.no_grad():
                next(evaluator.for_training_data(self.train, batch).predictions(batch))
        except Exception as error:  # the weights are sound, and ground_truth may yet be told how to read them
            remarks["The first model loads, but could not be evaluated on a training batch"] = one_line(error)

    def _evaluator(self, source: Source, device: torch.device) -> Evaluator:
        return Evaluator(self.make_module(), source, self.extract, device)
