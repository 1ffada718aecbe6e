"""Ground truth: what each retrained model makes of each query."""

import warnings
from dataclasses import dataclass, field
from functools import partial

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lit_attrib.capture.evaluator import Evaluator, caveats_of
from lit_attrib.capture.hooks import overrides, require_module
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, Source, query_source, training_source, with_hooks_of
from lit_attrib.capture.targets import STEP_LOSS, Measure, Target, target_name, target_values
from lit_attrib.datamodeling.outputs import (
    Reader,
    Reduce,
    T,
    each_model,
    from_outputs,
    from_weights,
    in_larger_batches,
    predictions_of,
)
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import seeded
from lit_attrib.retrain.checks import require_same_split
from lit_attrib.retrain.devices import DeviceOption, Devices
from lit_attrib.samples.fingerprint import as_text, from_text, loader_digest
from lit_attrib.samples.samples import Samples
from lit_attrib.storage.bank import Fit, ModelBank
from lit_attrib.storage.files import PathLike, atomic_write
from lit_attrib.storage.recipe import PAIRED
from lit_attrib.storage.scores import ScoredSamples

_BY_CHANCE = 0.1  # the share of the queries that may equal validation samples, as rows of a table often do


@dataclass(frozen=True, eq=False)
class GroundTruth:
    values: Tensor = field(repr=False)  # (subsets, runs, queries) float64; higher is better; NaN for a missing model
    subset_indices: Tensor | list[Tensor] = field(repr=False)  # positions in the training dataset
    query_indices: Tensor = field(repr=False)  # positions in the queries' dataset
    train_size: int | None
    target: str
    missing: tuple[Fit, ...] = ()  # models that are not finished, or damaged
    samples: ScoredSamples = field(default=ScoredSamples(), repr=False)
    caveats: tuple[str, ...] = ()  # why the values can have no one right reading
    paired_seed: int | None = None  # the loop's seed, if all subsets share the seeds of each run

    def averaged(self) -> tuple[Tensor, Tensor | list[Tensor]]:
        """The mean over each subset's finished runs, and the indices, of the subsets that have any."""
        values, runs = self.values.clone(), torch.full((len(self.values), 1), self.values.shape[1])
        for fit in self.missing:
            values[fit] = 0
            runs[fit.subset] -= 1
        kept, indices = runs[:, 0].nonzero()[:, 0], self.subset_indices
        indices = indices[kept] if isinstance(indices, Tensor) else [indices[k] for k in kept]
        return (values.sum(dim=1) / runs)[kept], indices

    def save(self, path: PathLike) -> None:
        """Write the tuple `(values, indices)` that dattri's `lds` takes, with the runs averaged."""
        with atomic_write(path) as draft, draft.open("wb") as file:
            torch.save(self.averaged(), file)


def ground_truth(
    bank: ModelBank | PathLike,
    module: LightningModule,
    queries: Data,
    target: Target = "margin",
    *,
    extract: Extract | None = None,
    devices: DeviceOption = "auto",
    accelerator: str = "auto",
) -> GroundTruth:
    """Evaluate every model of `bank` on `queries`, one at a time on each device. A partial bank gives a warning.

    Args:
        bank: A bank, or its folder.
        module: A module like the bank's. Its weights are neither used nor changed.
        queries: A DataLoader; or a datamodule (None: the module), which gives its test data, else its validation data.
        target: "margin", "log_prob", "loss" or "step_loss" (both negated), or a function
            (logits, labels) -> one value per sample. A sample with several labels, tokens or pixels gets their mean,
            and a regression's margin is minus its absolute error.
        extract: A function (module, batch, step_output) -> (logits, labels), for when they cannot be told.
        devices: How many GPUs share the models, or which. Without GPUs, this process does it all.
        accelerator: As in `SubsetRetrainLoop`.
    """
    name = target_name(target)
    require_module(module, "module")
    bank = bank if isinstance(bank, ModelBank) else ModelBank(bank)
    asked = BankQueries(bank, module, queries, extract, Devices.parse(devices, accelerator))
    values = torch.full((bank.num_subsets, bank.runs_per_subset, len(asked.samples)), torch.nan, dtype=torch.float64)
    missing = dict.fromkeys(bank.fits)
    for fit, own in each_model(bank, asked.target_readers(target), "Ground truth"):
        values[fit] = own
        del missing[fit]
    samples = ScoredSamples((bank.checks or {}).get("samples", ""), as_text(asked.samples.identities))
    indices = bank.subset_indices, asked.samples.indices
    seed = bank.recipe["seed"] if bank.recipe.get(PAIRED) else None
    return GroundTruth(values, *indices, bank.train_size, name, tuple(missing), samples, asked.caveats(), seed)


class BankQueries:
    """Queries for the models of a bank, with an evaluator on each device unless the bank keeps their outputs."""

    def __init__(
        self, bank: ModelBank, module: LightningModule, queries: Data, extract: Extract | None, devices: Devices
    ) -> None:
        self._bank, self._source = bank, as_the_bank_saw(query_source(queries, module), bank)
        self.samples, loader = Samples.of(self._source.loader), self._source.loader
        if bank.recipe.get("data.split") and overrides(module if queries is None else queries, "train_dataloader"):
            require_same_split(bank.recipe, training_source(queries, module).loader.dataset)
        if "store" in bank.recipe and loader_digest(loader) != bank.recipe["queries.fingerprint"]:
            raise InputError(f"{bank.path} keeps outputs for other queries, and no weights. Pass those, or retrain.")
        places = [] if "store" in bank.recipe else places_for(bank, module, devices)
        self._evaluators = [Evaluator(module, self._source, extract, place) for place in places]

    def prediction_readers(self, reduce: Reduce[T]) -> list[Reader[T]]:
        if not self._evaluators:
            return [lambda fit: reduce([from_outputs(self._bank)(fit)])]
        return [predictions_of(self._bank, one, self.samples, reduce) for one in self._evaluators]

    def target_readers(self, target: Target) -> list[Reader[Tensor]]:
        measures = [Measure.of(target, evaluator, self._source) for evaluator in self._evaluators]
        if not measures:
            return [lambda fit: target_values(from_outputs(self._bank)(fit), target).cpu()]
        arranged = measures[0].arranged(self.samples)
        arranged = arranged if target == STEP_LOSS else in_larger_batches(self._bank, measures[0].evaluator, arranged)
        return [from_weights(self._bank, one.evaluator, partial(one.of_all, arranged)) for one in measures]

    def caveats(self) -> tuple[str, ...]:
        """Each is also given as a warning."""
        with seeded(0):
            found = caveats_of(self._evaluators[0], self.samples, "queries") if self._evaluators else []
        if self._steered_the_fits():
            found.append(
                "These queries are validation data that steered the fits, by choosing a checkpoint, stopping early or "
                "lowering the learning rate, which flatters the models on them. Use other queries, such as test data."
            )
        for caveat in found:
            warnings.warn(caveat, stacklevel=3)
        return tuple(found)

    def _steered_the_fits(self) -> bool:
        if (checks := self._bank.checks) is not None:
            return bool(self.samples.overlap(from_text(checks["steered_by"])).double().mean() > _BY_CHANCE)
        validation = self._bank.recipe.get("validation.fingerprint")
        return validation is not None and validation == loader_digest(self._source.loader)


def places_for(bank: ModelBank, module: LightningModule, devices: Devices) -> list[torch.device]:
    """The devices that evaluate the bank's models."""
    dtype = torch.float64 if bank.recipe.get("trainer.precision") == "64-true" else module.dtype
    return devices.computing_in(dtype).gpus() or [torch.device("cpu")]


def as_the_bank_saw(source: Source, bank: ModelBank) -> Source:
    """With the transfer hooks that the bank's models were trained behind."""
    source = with_hooks_of(source, bank.datamodule)
    hooks = [key.removeprefix("data.") for key in bank.recipe if key.endswith("_batch_transfer")]
    if hooks and source.datamodule is None and "store" not in bank.recipe:
        raise InputError(
            f"The models of {bank.path} were trained behind a datamodule's {hooks[0]}, which a bare loader lacks. Pass "
            "that datamodule, or the bank that loop.run() returns."
        )
    return source
