"""What an attributor gets to work with."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lit_attrib.attribution.groups import ParameterGroups
from lit_attrib.attribution.layers import size_of
from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.hooks import require_module, weights_by_name
from lit_attrib.capture.predictions import Target
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, query_source, training_source
from lit_attrib.capture.view import View
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import private_copy
from lit_attrib.retrain.devices import Devices, named_device
from lit_attrib.retrain.fingerprints import require_same_size, require_same_split
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.samples.sampling import dataset_size, sampling_of


class AttributionProblem:
    """An attributor is a function from this to a (train, queries) tensor, positive where a sample helps.

    Attributes:
        module: A copy of the trained module, in eval mode. The parameters to attribute through require gradients.
        train: The training samples. Iterating gives batches, each sample once and in a fixed order; `len` counts
            samples, and `indices` are their positions in the dataset.
        queries: The same for the queries.
        train_size: The length of the training dataset, which is more than `len(train)` if a sampler leaves some out.
        seed: For whatever the attributor draws.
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
    ) -> None:
        require_module(module, "trained_module")
        train_source, queries_source = training_source(train_data, module), query_source(queries, module)
        if loop is not None:
            require_same_split(loop.recipe, train_source.loader.dataset)
            require_same_size(loop.recipe["data.size"], train_source.loader)
        self.train, self.queries = View.distinct(train_source.loader), View.of(queries_source.loader)
        self.train_size, self.seed = dataset_size(train_source.loader), seed
        self._target, self._loop = target, loop
        self._shares = torch.from_numpy(sampling_of(train_source.loader).shares())
        self._details: dict[str, str] = {}  # for the scores
        self._on_queries = Evaluator(module, queries_source, extract, _device(device, module, loop))
        self.module = self._on_queries.module
        self._trainable = size_of(self.module)
        if parameters is not None:
            _only_differentiate(self.module, [parameters] if isinstance(parameters, str) else parameters)
        for layer in self.module.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False
        # One batch now, so that a module that cannot be read is reported before any attributor starts.
        next(self._on_queries.predictions(self.queries)).target(target)
        self._on_train = self._on_queries.for_training_data(train_source, self.train)
        self._on_train.adopt_training_loss(train_source, self.train)
        self._anatomies: list[ParameterGroups] = []  # one at most, in a list that the copies from `_about` share

    def loss(self, batch: Any) -> Tensor:
        """The loss of each sample in a batch of `train`, differentiable in the parameters of `module`."""
        return self._on_train.predict(batch).loss()

    def target(self, batch: Any) -> Tensor:
        """The target of each sample in a batch of `queries`, differentiable in the parameters of `module`."""
        return self._on_queries.predict(batch).target(self._target)

    @property
    def recipe(self) -> dict[str, Any] | None:
        """How the subset models are trained; None without `loop`."""
        return None if self._loop is None else self._loop.recipe

    def subset_models(self, count: int) -> Iterator[Tensor]:
        """Load `count` extra subset models into `module` in turn, and yield the indices that each was trained on.

        They come from a stream of the seed that no ground truth uses. The trained weights are put back at the end.
        """
        bank = self._require_loop().extra_models(count)
        with self._other_weights() as load:
            for subset, path in enumerate(bank.paths):
                load(bank.state_dict(subset), path)
                yield bank.subset_indices[subset]

    def _about(self, queries: Tensor) -> Self:
        """The same problem, with only the queries at these positions."""
        part = copy.copy(self)
        part.queries = self.queries.picked(queries)
        return part

    def _require_loop(self) -> SubsetRetrainLoop:
        if self._loop is None:
            raise InputError("This attributor trains extra models. Pass loop=, the SubsetRetrainLoop that makes them.")
        return self._loop

    @contextmanager
    def _other_weights(self) -> Iterator[Callable[[Mapping[str, Tensor], object], None]]:
        """A function that loads weights into `module`, given their origin. The trained ones are put back at the end."""
        trained = private_copy(self.module.state_dict())
        try:
            yield self._on_queries.load
        finally:
            self._on_queries.load(trained, "the trained module")

    @property
    def _anatomy(self) -> ParameterGroups:
        if not self._anatomies:  # on first use, since not every attributor needs gradients
            anatomy = ParameterGroups.of(self._on_train, self.train)
            # A network's head is no linear model, however it looks with `parameters`.
            whole = size_of(self.module) == self._trainable
            self._anatomies.append(anatomy if whole else replace(anatomy, is_linear=False))
        return self._anatomies[0]


def _device(wanted: torch.device | str | None, module: LightningModule, loop: SubsetRetrainLoop | None) -> torch.device:
    if wanted is None:
        gpus = (Devices() if loop is None else loop._local_devices).gpus()
        return gpus[0] if gpus and module.device.type == "cpu" else module.device
    return named_device(wanted)


def _only_differentiate(module: LightningModule, patterns: Sequence[str]) -> None:
    named = weights_by_name(dict(module.named_parameters()))
    module.requires_grad_(False)
    for pattern in patterns:
        chosen = [name for name in named if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
        if not chosen:
            raise InputError(f"No parameter matches {pattern!r}. The module's last ones are {list(named)[-6:]}.")
        for name in chosen:
            named[name].requires_grad_(True)
