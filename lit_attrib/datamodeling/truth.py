"""Ground truth: what each retrained model makes of each query."""

import warnings
from dataclasses import dataclass, field

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.hooks import overrides, require_module
from lit_attrib.capture.predictions import Target, target_name
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, Source, query_source, training_source
from lit_attrib.capture.view import View
from lit_attrib.datamodeling.outputs import Reader, each_model, from_outputs, from_weights
from lit_attrib.exceptions import InputError
from lit_attrib.retrain.devices import DeviceOption, Devices
from lit_attrib.retrain.fingerprints import fingerprint, require_same_split
from lit_attrib.storage.bank import Fit, ModelBank
from lit_attrib.storage.files import PathLike, atomic_write


@dataclass(frozen=True, eq=False)
class GroundTruth:
    values: Tensor = field(repr=False)  # (subsets, runs, queries) float64; higher is better; NaN for a missing model
    subset_indices: Tensor | list[Tensor] = field(repr=False)  # positions in the training dataset
    query_indices: Tensor = field(repr=False)  # positions in the queries' dataset
    train_size: int | None
    target: str
    missing: tuple[Fit, ...] = ()  # models that are not finished, or damaged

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
        target: "margin", "log_prob", "loss" (negated), or a function (logits, labels) -> one value per sample.
        extract: A function (module, batch, step_output) -> (logits, labels), for when they cannot be told.
        devices: How many GPUs share the models, or which. Without GPUs, this process does it all.
        accelerator: As in `SubsetRetrainLoop`.
    """
    name = target_name(target)
    require_module(module, "module")
    bank = bank if isinstance(bank, ModelBank) else ModelBank(bank)
    view, readers = query_readers(bank, module, queries, extract, Devices.parse(devices, accelerator))
    values = torch.full((bank.num_subsets, bank.runs_per_subset, len(view)), torch.nan, dtype=torch.float64)
    missing = dict.fromkeys(bank.fits)
    for fit, batches in each_model(bank, readers, "Ground truth"):
        values[fit] = torch.cat([batch.target(target).detach().cpu() for batch in batches])
        del missing[fit]
    return GroundTruth(values, bank.subset_indices, view.indices, bank.train_size, name, tuple(missing))


def query_readers(
    bank: ModelBank, module: LightningModule, queries: Data, extract: Extract | None, devices: Devices
) -> tuple[View, list[Reader]]:
    """The queries, and for each device a reader of the bank's predictions on them."""
    source = query_source(queries, module)
    view = View.of(source.loader)
    _check_queries(bank, source, module)
    if "store" in bank.recipe:
        return view, [from_outputs(bank)]
    places = devices.gpus() or [torch.device("cpu")]
    return view, [from_weights(bank, Evaluator(module, source, extract, place), view) for place in places]


def _check_queries(bank: ModelBank, source: Source, module: LightningModule) -> None:
    if bank.recipe.get("data.split") and overrides(source.datamodule, "train_dataloader"):
        require_same_split(bank.recipe, training_source(source.datamodule, module).loader.dataset)
    kept_for = bank.recipe.get("queries.fingerprint")
    chosen_on = bank.recipe.get("validation.fingerprint") if bank.recipe.get("weights") == "best" else None
    found = (kept_for or chosen_on) and fingerprint(source.loader)
    if kept_for and found != kept_for:
        raise InputError(f"{bank.path} keeps outputs for other queries, and no weights. Pass those, or retrain.")
    if chosen_on and found == chosen_on:
        warnings.warn(
            "These queries are the validation data that chose each fit's best checkpoint, which flatters the models "
            "on them. Use other queries, such as test data.",
            stacklevel=4,
        )
