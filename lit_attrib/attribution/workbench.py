"""The gradients and predictions from which the built-in methods are made."""

from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor

from lit_attrib.attribution.differentiator import Differentiator, Quantity
from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.capture.predictions import REGRESSION_LOSSES, Predictions
from lit_attrib.exceptions import whole_number

EXTRA_MODELS = 8


class Workbench:
    """The package's own, closer access to a problem. It follows whichever weights are in the problem's module."""

    def __init__(self, problem: AttributionProblem, extra_models: int | None = 0) -> None:
        if extra_models is None:
            extra_models = 0 if problem._loop is None else EXTRA_MODELS
        self._problem, self._extra_models = problem, whole_number("extra_models", extra_models, least=0)
        self.models = 1 + self._extra_models
        self._differentiator = Differentiator(problem._on_queries, problem.queries, problem.seed)

    def ensemble(self) -> Iterator[int]:
        """Put the trained weights, then those of each extra subset model, in the module. Yields a seed for each."""
        extras = self._problem.subset_models(self._extra_models) if self._extra_models else ()
        for number, _ in enumerate(chain([None], extras)):
            yield self._problem.seed + number

    def train_predictions(self) -> Iterator[Predictions]:
        return self._problem._on_train.predictions(self._problem.train)

    @torch.no_grad()
    def is_regression(self) -> bool:
        return next(self.train_predictions()).loss_name in REGRESSION_LOSSES

    def train_gradients(self, quantity: Quantity, samples: Tensor | None = None) -> Iterator[Gradients]:
        """Blocks of gradients for all training samples, or for those at the positions `samples`, which may repeat."""
        view = self._problem.train if samples is None else self._problem.train.picked(samples)
        return self._differentiator.blocks(self._problem._on_train, view, quantity)

    def descent_directions(self) -> Iterator[Gradients]:
        """Minus the gradient of each training sample's loss."""
        return self.train_gradients(lambda batch, _: -batch.loss())

    def query_gradients(self) -> Gradients:
        problem = self._problem
        blocks = self._differentiator.blocks(
            problem._on_queries, problem.queries, lambda batch, _: batch.target(problem._target)
        )
        return Gradients.join(blocks)

    def step_size_sum(self) -> float | None:
        """That of a subset fit; None without a loop, or if it does not train by SGD."""
        loop = self._problem._loop
        if loop is None or loop.recipe.get("optimizer.0") != "SGD":
            return None
        return loop.extra_models(max(1, self._extra_models)).history(0).step_size_sum
