"""Ground truth: what each retrained model makes of each query."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.hooks import overrides, require_module
from lit_attrib.capture.predictions import Predictions, Target, target_name
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, Source, query_source, training_source
from lit_attrib.capture.view import View
from lit_attrib.exceptions import InputError
from lit_attrib.reports.progress import progress_bar
from lit_attrib.retrain.devices import DeviceOption, Devices
from lit_attrib.retrain.fingerprints import fingerprint, require_same_split
from lit_attrib.storage.bank import Fit, ModelBank
from lit_attrib.storage.files import PathLike, atomic_write
from lit_attrib.storage.tensors import Damaged


@dataclass(frozen=True, eq=False)
class GroundTruth:
    values: Tensor  # (subsets, runs, queries) float64; higher is better; NaN for a missing model
    subset_indices: Tensor | list[Tensor]  # positions in the training dataset
    query_indices: Tensor  # positions in the queries' dataset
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
        return (values.sum(dim=1) / runs)[kept], indices[kept] if isinstance(indices, Tensor) else [
            indices[k] for k in kept
        ]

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
    source = query_source(queries, module)
    view = View.of(source.loader)
    _check_queries(bank, source, module)
    if "keep" in bank.recipe:
        readers = [_from_outputs(bank, target)]
    else:
        places = Devices.parse(devices, accelerator).gpus() or [torch.device("cpu")]
        readers = [_from_weights(bank, Evaluator(module, source, extract, place), view, target) for place in places]
    values = torch.full((bank.num_subsets, bank.runs_per_subset, len(view)), torch.nan, dtype=torch.float64)
    missing = []
    with progress_bar("Ground truth", len(bank)) as show:
        for done, (fit, row) in enumerate(zip(bank.fits, _shared_out(bank.fits, readers), strict=True), start=1):
            if row is None:
                missing.append(fit)
            else:
                values[fit] = row
            show(done)
    if len(missing) == len(bank):
        raise InputError(f"{bank.path} has no finished, undamaged model. Run the retraining again.")
    if missing:
        lacking = f"{len(missing)} of {len(bank)} models are missing or damaged, the first being {missing[0]}"
        warnings.warn(f"The bank is partial: {lacking}. Run the retraining again to complete it.", stacklevel=2)
    return GroundTruth(values, bank.subset_indices, view.indices, bank.train_size, name, tuple(missing))


def _shared_out(fits: list[Fit], readers: list[Callable[[Fit], Tensor]]) -> Iterator[Tensor | None]:
    """Each fit's targets, or None if it is damaged. Threads suffice, because each mostly waits for its GPU."""
    idle: SimpleQueue[Callable[[Fit], Tensor]] = SimpleQueue()
    for reader in readers:
        idle.put(reader)

    def read(fit: Fit) -> Tensor | None:
        reader = idle.get()
        try:
            return reader(fit)
        except Damaged:
            return None
        finally:
            idle.put(reader)

    yield read(fits[0])  # alone, because the first pass decodes the queries under the global seed
    # Each step sets the process's stance and puts back what it found, which between threads must be this.
    with torch.compiler.set_stance("force_eager"), ThreadPoolExecutor(len(readers)) as threads:
        yield from (threads.map if len(readers) > 1 else map)(read, fits[1:])


def _from_weights(bank: ModelBank, evaluator: Evaluator, view: View, target: Target) -> Callable[[Fit], Tensor]:
    def targets_of(fit: Fit) -> Tensor:
        evaluator.load(bank.state_dict(*fit), f"{fit} in {bank.path}")
        return evaluator.targets(view, target)

    return targets_of


def _from_outputs(bank: ModelBank, target: Target) -> Callable[[Fit], Tensor]:
    return lambda fit: Predictions.from_tensors(bank.tensors(*fit)).target(target)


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
            stacklevel=3,
        )
