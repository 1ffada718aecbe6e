"""The gradients and predictions from which the built-in methods are made."""

from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor

from lit_attrib.attribution.differentiator import Backward, Differentiator, Quantity
from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.groups import ParameterGroups
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.capture.predictions import REGRESSION_LOSSES, Predictions
from lit_attrib.options import whole_number

EXTRA_MODELS = 8


class GradientSource:
    """The package's own, closer access to a problem. It follows whichever weights are in the problem's module."""

    def __init__(
        self, problem: AttributionProblem, extra_models: int | None = 0, *, part: ParameterGroups | None = None
    ) -> None:
        if extra_models is None:
            extra_models = 0 if problem._loop is None else EXTRA_MODELS
        self._problem, self._extra_models = problem, whole_number("extra_models", extra_models, least=0)
        self.models = 1 + self._extra_models
        self.anatomy, self.seed, self.queries = part or problem._anatomy, problem.seed, len(problem.queries)
        self.shares = problem._shares
        self._differentiator = Differentiator(self.anatomy, self.seed, problem.module.device)

    def ensemble(self) -> Iterator[int]:
        """Put the trained weights, then those of each extra subset model, in the module. Yields a seed for each."""
        extras = self._problem.subset_models(self._extra_models) if self._extra_models else ()
        for number, _ in enumerate(chain([None], extras)):
            yield self._problem.seed + number

    def train_predictions(self, samples: Tensor | None = None) -> Predictions:
        view = self._problem.train if samples is None else self._problem.train.picked(samples)
        return self._problem._on_train.joined_predictions(view)

    @torch.no_grad()
    def is_regression(self) -> bool:
        return next(self._problem._on_train.predictions(self._problem.train)).loss_name in REGRESSION_LOSSES

    def descent(self, batch: Predictions, rows: slice) -> Tensor:
        """A quantity for all training samples, whose gradient is how each pulls the weights in an epoch."""
        return -batch.loss() * self.shares[rows].to(batch.logits.device)

    def train_backwards(self, quantity: Quantity, samples: Tensor | None = None) -> Iterator[Backward]:
        """For all training samples, or for those at the positions `samples`, which may repeat."""
        view = self._problem.train if samples is None else self._problem.train.picked(samples)
        return self._differentiator.backwards(self._problem._on_train, view, quantity)

    def query_backwards(self, queries: Tensor | None = None) -> Iterator[Backward]:
        problem = self._problem
        view = problem.queries if queries is None else problem.queries.picked(queries)
        return self._differentiator.backwards(problem._on_queries, view, lambda batch, _: batch.target(problem._target))

    def train_gradients(self, quantity: Quantity, samples: Tensor | None = None) -> Iterator[Gradients]:
        return self._differentiator.blocks(self.train_backwards(quantity, samples))

    def query_gradients(self) -> Gradients:
        return Gradients.join(self._differentiator.blocks(self.query_backwards()))

    def step_size_sum(self) -> float | None:
        """That of a subset fit; None without a loop, or if it does not train by SGD."""
        loop = self._problem._loop
        if loop is None or not trains_by_sgd(self._problem):
            return None
        return loop.extra_models(max(1, self._extra_models)).history(0).step_size_sum


def trains_by_sgd(problem: AttributionProblem) -> bool:
    return (problem.recipe or {}).get("optimizer.0") == "SGD"


def along(directions: Tensor) -> Quantity:
    """Each row's logits, weighted by its row of `directions`."""

    def weighted_logits(batch: Predictions, rows: slice) -> Tensor:
        logits, _ = batch.classes()
        return (logits * directions[rows].to(logits.device)).sum(dim=1)

    return weighted_logits
