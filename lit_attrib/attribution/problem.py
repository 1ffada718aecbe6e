"""What an attributor gets to work with."""

import copy
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from itertools import chain
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.layers import size_of, trainable
from lit_attrib.attribution.source import GradientSource
from lit_attrib.capture.evaluator import Evaluator, caveats_of
from lit_attrib.capture.hooks import require_module
from lit_attrib.capture.losses import PerSample, read_loss
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, query_source, training_source, with_hooks_of
from lit_attrib.capture.targets import Measure, Target
from lit_attrib.compat import datamodule_of, trainer_of, weights_by_name
from lit_attrib.exceptions import InputError, listed
from lit_attrib.options import whole_number
from lit_attrib.retrain.checks import require_same_samples
from lit_attrib.retrain.devices import Devices, named_device
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.retrain.retrainer import Retrainer
from lit_attrib.samples.samples import Samples
from lit_attrib.samples.sampling import dataset_size, sampling_of
from lit_attrib.storage.bank import ModelBank
from lit_attrib.tasks import Kind, Predictions

log = logging.getLogger(__name__)

_EXTRA_MODELS = 8


class AttributionProblem:
    """An attributor is a function from this to a (train, queries) tensor, positive where a sample helps.

    Attributes:
        module: A copy of the trained module, in eval mode. The parameters to attribute through require gradients.
        train: The training samples. Iterating gives batches, each sample once and in a fixed order; `len` counts
            samples, and `indices` are their positions in the dataset.
        queries: The same for the queries.
        train_size: The length of the training dataset, which is more than `len(train)` if a sampler leaves some out.
        kind: "classes", "multilabel", "regression", "tokens" or "pixels".
        seed: For whatever the attributor draws.
        is_narrowed: Whether the caller chose the parameters or the loss.
        details: Plain values to store with the scores.
    """

    def __init__(
        self,
        module: LightningModule,
        train_data: Data,
        queries: Data,
        target: Target = "margin",
        loop: SubsetRetrainLoop | None = None,
        extract: Extract | None = None,
        parameters: str | Sequence[str] | None = None,
        seed: int = 0,
        device: torch.device | str | None = None,
        loss: PerSample | None = None,
    ) -> None:
        require_module(module, "trained_module")
        if loss is not None and not callable(loss):
            raise InputError(f"loss must be a function (outputs, labels) -> one loss per sample, not {loss!r}.")
        known = loop and loop.source.datamodule, datamodule_of(trainer_of(module))
        train_source = with_hooks_of(training_source(train_data, module), *known)
        queries_source = with_hooks_of(query_source(queries, module), train_source.datamodule)
        self.train, self.queries = Samples.of(train_source.loader).distinct(), Samples.of(queries_source.loader)
        self.train_size, self.seed, self._loop = dataset_size(train_source.loader), seed, loop
        if loop is not None:
            require_same_samples(self.train, loop.recipe, loop.retrainer.setup.checks.samples)
        on_queries = Evaluator(module, queries_source, extract, device_for(module, loop, device))
        self.module, self._on_queries = on_queries.module, on_queries
        self.measure = Measure.of(target, on_queries, queries_source)
        _freeze_the_untrained(self.module, module, parameters)
        self.is_narrowed = parameters is not None or loss is not None
        self._is_whole = _choose_parameters(self.module, parameters)
        # One batch now, so that a module that cannot be read is reported before any attributor starts.
        self.measure.of_all(self.measure.arranged(self.queries.select(slice(self.queries.batch_size))))
        self._on_train = on_queries.for_training_data(train_source, self.train)
        # With the loop's sampler, which an unaugmented loader of the same samples need not have.
        sampling = sampling_of(train_source.loader) if loop is None else loop.retrainer.data.sampling
        reader = partial(read_loss, self._on_train, train_source, self.train, loss)
        self.gradients = GradientSource(self._on_train, self.train, torch.from_numpy(sampling.shares()), reader, seed)
        self.details: dict[str, Any] = {}

    def loss(self, batch: Any) -> Tensor:
        """The training loss of each sample in a batch of `train`, differentiable in the parameters of `module`."""
        return self.gradients.loss.per_sample(batch)

    def target(self, batch: Any) -> Tensor:
        """The target of each sample in a batch of `queries`, differentiable in the parameters of `module`."""
        return self.measure.of_content(batch)

    @cached_property
    def first_predictions(self) -> Predictions:
        """Of a few training samples, to tell the task by."""
        return self.train_predictions(torch.arange(min(2, len(self.train))))

    @property
    def kind(self) -> Kind:
        return self.first_predictions.kind

    @property
    def recipe(self) -> dict[str, Any] | None:
        """How the subset models are trained; None without `loop`."""
        return None if self._loop is None else self._loop.recipe

    @property
    def retrainer(self) -> Retrainer:
        if self._loop is None:
            raise InputError("This trains more models. Pass loop=, the SubsetRetrainLoop that makes them.")
        return self._loop.retrainer

    @property
    def is_linear(self) -> bool:
        """Whether all that was trained is one linear layer. A network's head is not, if `parameters` chose it."""
        return self._is_whole and self.gradients.groups.is_linear

    @property
    def trains_by_sgd(self) -> bool:
        return (self.recipe or {}).get("optimizer.0") == "SGD"

    @property
    def weight_decay(self) -> float:
        """That of the optimiser and of any penalty in the loss, relative to the mean of the samples' losses."""
        loss = self.gradients.loss
        return ((self.recipe or {}).get("optimizer.0.weight_decay", 0) + loss.decay) / loss.scale

    def require_gradients(self) -> None:
        """Refuse a module that cannot be differentiated now, before any extra model is trained."""
        _ = self.gradients.groups

    def subset_models(self, count: int) -> Iterator[Tensor]:
        """Load `count` extra subset models into `module` in turn, and yield the indices that each was trained on.

        They come from a stream of the seed that no ground truth uses. The trained weights are put back at the end.
        """
        bank = self.retrainer.extra_models(count)
        with self.other_weights() as load:
            for subset, path in enumerate(bank.paths):
                load(bank.state_dict(subset, read_only=True), path)
                yield bank.subset_indices[subset]

    def targets_in(self, bank: ModelBank) -> Tensor:
        """What each model of `bank` makes of the queries: (models, queries)."""
        queries, values = self.measure.arranged(self.queries), []
        with self.other_weights() as load:
            for fit, path in zip(bank.fits, bank.paths, strict=True):
                load(bank.state_dict(*fit, read_only=True), path)
                values.append(self.measure.of_all(queries))
        return torch.stack(values)

    def ensemble(self, extra_models: int) -> Iterator[int]:
        """Put the trained weights, then those of each extra subset model, in `module`. Yields a seed for each."""
        extras = self.subset_models(extra_models) if extra_models else ()
        return (self.seed + number for number, _ in enumerate(chain([None], extras)))

    def count_of(self, extra_models: int | None) -> int:
        """A method's option `extra_models`, which by default is 8 given a loop, and else 0."""
        default = 0 if self._loop is None else _EXTRA_MODELS
        return whole_number("extra_models", default if extra_models is None else extra_models, least=0)

    @contextmanager
    def other_weights(self) -> Iterator[Callable[[Mapping[str, Tensor], object], None]]:
        """A function that loads weights into `module`, given their origin. The trained ones are put back at the end."""
        try:
            yield self._on_queries.load
        finally:
            self._on_queries.load(self._on_queries.trained_state, "the trained module")

    def train_predictions(self, positions: Tensor | None = None) -> Predictions:
        return self._on_train.joined_predictions(self.train if positions is None else self.train.select(positions))

    def query_predictions(self) -> Predictions:
        return self._on_queries.joined_predictions(self.queries)

    def train_batches(self) -> Iterator[Predictions]:
        """The same batch by batch, for logits that would not fit in memory together."""
        return self._on_train.predictions(self.train)

    def query_batches(self) -> Iterator[Predictions]:
        return self._on_queries.predictions(self.queries)

    def query_gradients(self, source: GradientSource | None = None) -> Gradients:
        source = source or self.gradients
        return source.joined(source.targets(self.measure, self.queries))

    def about(self, queries: Tensor) -> Self:
        """The same problem, with only the queries at these positions."""
        part = copy.copy(self)
        part.queries = self.queries.select(queries)
        return part

    def focused(self, cells: Mapping[int, Tensor]) -> Self:
        """The same problem, whose target is the margin of some cells of each query, as in `Measure`."""
        part = copy.copy(self)
        part.measure = replace(self.measure, focus=cells)
        return part

    def caveats(self) -> list[str]:
        """Why the scores can have no one right value."""
        of_data = caveats_of(self._on_train, self.train, "training samples")
        of_loss = self.gradients.loss.caveats if "loss" in vars(self.gradients) else []
        return (of_data or caveats_of(self._on_queries, self.queries, "queries")) + of_loss


def device_for(
    module: LightningModule, loop: SubsetRetrainLoop | None, wanted: torch.device | str | None
) -> torch.device:
    """The one that was asked for, else the module's own GPU, else the first of the loop or of the machine."""
    if wanted is None:
        gpus = (Devices() if loop is None else loop.local_devices).computing_in(module.dtype).gpus()
        wanted = gpus[0] if gpus and module.device.type == "cpu" else module.device
    return named_device(wanted)


def _freeze_the_untrained(copied: LightningModule, original: LightningModule, parameters: object) -> None:
    """A parameter that no optimiser holds was not moved by any sample, whether or not it requires a gradient."""
    optimised: set[str] = set()
    for module in (copied, original):  # a callback may have added more during the fit
        optimizers = getattr(trainer_of(module), "optimizers", None) or []
        held = {id(p) for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]}
        optimised |= {name for name, p in weights_by_name(dict(module.named_parameters())).items() if id(p) in held}
    idle = {name: p for name, p in weights_by_name(trainable(copied)).items() if name not in optimised}
    if optimised and idle and parameters is None:
        log.info("No optimiser holds %s, so attribution leaves that out.", listed(list(idle)))
        for parameter in idle.values():
            parameter.requires_grad_(False)


def _choose_parameters(module: LightningModule, parameters: str | Sequence[str] | None) -> bool:
    """Let only those require a gradient, and a dense one. Returns whether they are all that did."""
    before, named = size_of(module), weights_by_name(dict(module.named_parameters()))
    if parameters is not None:
        module.requires_grad_(False)
    for pattern in [parameters] if isinstance(parameters, str) else parameters or ():
        chosen = [name for name in named if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
        if not chosen:
            raise InputError(f"No parameter matches {pattern!r}. The module's last ones are {list(named)[-6:]}.")
        for name in chosen:
            named[name].requires_grad_(True)
    for layer in module.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False
    return size_of(module) == before
