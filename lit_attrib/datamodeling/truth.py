"""Ground truth: what each retrained model makes of each query."""

from dataclasses import dataclass

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.hooks import require_module
from lit_attrib.capture.predictions import Target, target_name
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, query_source
from lit_attrib.capture.view import View
from lit_attrib.reports.progress import progress_bar
from lit_attrib.storage.bank import ModelBank
from lit_attrib.storage.files import PathLike, atomic_write


@dataclass(frozen=True, eq=False)
class GroundTruth:
    values: Tensor  # (subsets, runs, queries) float64; higher is better
    subset_indices: Tensor | list[Tensor]  # positions in the training dataset
    query_indices: Tensor  # positions in the queries' dataset
    train_size: int
    target: str

    def save(self, path: PathLike) -> None:
        """Write the tuple `(values, indices)` that dattri's `lds` takes, with the runs averaged."""
        with atomic_write(path) as draft, draft.open("wb") as file:
            torch.save((self.values.mean(dim=1), self.subset_indices), file)


def ground_truth(
    bank: ModelBank | PathLike,
    module: LightningModule,
    queries: Data,
    target: Target = "margin",
    *,
    extract: Extract | None = None,
) -> GroundTruth:
    """Evaluate every model of `bank` on `queries`, one model at a time.

    Args:
        bank: A bank, or its folder.
        module: A module like the bank's. Its weights are neither used nor changed.
        queries: A DataLoader; or a datamodule (None: the module), which gives its test data, else its validation data.
        target: "margin", "log_prob", "loss" (negated), or a function (logits, labels) -> one value per sample.
        extract: A function (module, batch, step_output) -> (logits, labels), for when they cannot be told.
    """
    name = target_name(target)
    require_module(module, "module")
    bank = bank if isinstance(bank, ModelBank) else ModelBank(bank)
    source = query_source(queries, module)
    evaluator, view = Evaluator(module, source, extract), View.of(source.loader)
    values = torch.empty(bank.num_subsets, bank.runs_per_subset, len(view), dtype=torch.float64)
    with progress_bar("Ground truth", len(bank)) as show:
        for done, (fit, path) in enumerate(zip(bank.fits, bank.paths, strict=True), start=1):
            evaluator.load(bank.state_dict(*fit), path)
            values[fit] = evaluator.targets(view, target)
            show(done)
    return GroundTruth(values, bank.subset_indices, view.indices, bank.train_size, name)
