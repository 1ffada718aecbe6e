"""What a bank says about each sample, with no more training."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule

from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.hooks import require_module
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, training_source
from lit_attrib.causes.labelled import LabelledSamples, previews
from lit_attrib.causes.scoring import scoring_for
from lit_attrib.datamodeling.outputs import each_model, predictions_of
from lit_attrib.datamodeling.truth import BankQueries, as_the_bank_saw, places_for
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.luck import verdicts
from lit_attrib.reports.blame import show_audit
from lit_attrib.reports.writer import ReportWriter, saved
from lit_attrib.retrain.checks import require_same_samples
from lit_attrib.retrain.devices import DeviceOption, Devices
from lit_attrib.samples.samples import Samples
from lit_attrib.storage.bank import Fit, ModelBank
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.stored import AUDIT, Preview, StoredResult
from lit_attrib.tasks import Predictions

Models = Iterable[tuple[Fit, Predictions]]
_PREVIEWS = 100  # of the first rows of each table


@dataclass(frozen=True, eq=False)
class Audit:
    """Figures that need models which a sample was in, or was not in, are NaN if the bank has none.

    Attributes:
        train: The likeliest label errors first, by `p_wrong`. `held_out_probability` is that of the label under the
            models that left the sample out, `held_out_models` their number and `suggested` their class. `memorisation`
            is how much more often the models that saw it are right (Feldman and Zhang 2020).
        queries: The share of models that get each `wrong`; `seed_share`, the part of its variance that is due
            to the seed rather than the subset; and the `verdict`.
    """

    train: pd.DataFrame
    queries: pd.DataFrame
    _previews: dict[str, dict[int, Preview]] = field(repr=False)
    caveats: tuple[str, ...] = ()

    def save(self, dirpath: PathLike, logger: Any = None) -> Path:
        """Write the tables and the suspects' pictures into a new folder, and to `logger` if there is one."""
        return saved(self._show, dirpath, logger)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """From the folder that `save` wrote."""
        stored = StoredResult.read(AUDIT, path)
        return cls(stored.tables["train"], stored.tables["queries"], stored.previews, tuple(stored.figures["caveats"]))

    def _show(self, writer: ReportWriter) -> None:
        tables = {"train": self.train, "queries": self.queries}
        (stored := StoredResult(AUDIT, {"caveats": self.caveats}, tables, self._previews)).write(writer.folder)
        show_audit(writer, stored)


def audit(
    bank: ModelBank | PathLike,
    module: LightningModule,
    train_data: Data,
    queries: Data,
    *,
    extract: Extract | None = None,
    devices: DeviceOption = "auto",
    accelerator: str = "auto",
) -> Audit:
    """Run each model of `bank` on the training data and the queries. The arguments are as in `ground_truth`."""
    require_module(module, "module")
    bank, places = bank if isinstance(bank, ModelBank) else ModelBank(bank), Devices.parse(devices, accelerator)
    source = as_the_bank_saw(training_source(train_data, module), bank)
    samples = Samples.of(source.loader).distinct()
    require_same_samples(samples, bank.recipe, (bank.checks or {}).get("samples"))
    if max(int(subset.max()) for subset in bank.subset_indices) >= len(samples.dataset):
        raise InputError(
            f"The subsets of {bank.path} reach past these {len(samples.dataset)} samples. Pass its own data."
        )
    bank = copy.copy(bank)
    bank.datamodule = source.datamodule  # whose hooks a bare loader of queries needs too
    asked = BankQueries(bank, module, queries, extract, places)
    evaluators = [
        Evaluator(module, source, extract, place).for_training_data(source, samples)
        for place in places_for(bank, module, places)
    ]
    readers = [predictions_of(bank, one, samples) for one in evaluators]
    owners = [samples.dataset, asked.samples.dataset, train_data, module]
    train = _training_samples(bank, each_model(bank, readers, "Training samples"), samples, owners)
    on_queries = _queries(bank, each_model(bank, asked.prediction_readers(), "Queries"), asked.samples, owners)
    shown = {
        "train": previews(samples.dataset, train["index"][:_PREVIEWS]),
        "queries": previews(asked.samples.dataset, on_queries["index"][:_PREVIEWS]),
    }
    return Audit(train, on_queries, shown, asked.caveats())


def _training_samples(bank: ModelBank, models: Models, samples: Samples, owners: list[Any]) -> pd.DataFrame:
    counts, rights, summed, opinion = (torch.zeros(()) for _ in range(4))
    for fit, predictions in models:
        logits, labels, known = (tensor.cpu() for tensor in predictions.per_sample())
        inside, scoring = torch.isin(samples.indices, bank.subset_indices[fit.subset]), scoring_for(predictions)
        sides = torch.stack([inside, ~inside]).double() * known
        counts, rights = counts + sides, rights + sides * (logits.argmax(dim=1) == labels)
        summed = summed + sides[1, :, None] * logits.softmax(dim=1)
        opinion = opinion + sides[1, :, None] * torch.from_numpy(scoring.read(predictions).outputs)
    (seen, unseen), judged = rights / counts, counts[1] > 0
    p_wrong = np.full(len(samples), np.nan)
    if judged.any():
        opinions = [(opinion / counts[1, :, None])[judged].numpy()]
        p_wrong[judged] = scoring.doubt(opinions, labels[judged].numpy()).p_wrong
    labelled, order = LabelledSamples.read(predictions, samples, owners), np.argsort(-p_wrong, kind="stable")
    suggested = summed.argmax(dim=1).where(judged, -1)[order]
    return labelled.frame(
        order,
        suggested=labelled.named(suggested),
        held_out_probability=(summed.gather(1, labels[:, None])[:, 0] / counts[1])[order],
        memorisation=(seen - unseen)[order],
        held_out_models=counts[1, order].long(),
    ).assign(suggested_number=suggested.numpy(), p_wrong=p_wrong[order])


def _queries(bank: ModelBank, models: Models, samples: Samples, owners: list[Any]) -> pd.DataFrame:
    wrong = np.full((bank.num_subsets, bank.runs_per_subset, len(samples)), np.nan)
    for fit, predictions in models:
        logits, labels, known = predictions.per_sample()
        wrong[fit] = (logits.argmax(dim=1) != labels).double().where(known, torch.nan).cpu().numpy()
    share, seed, verdict = verdicts(wrong)
    order = np.argsort(-share, kind="stable")
    columns = {"wrong": share[order], "seed_share": seed[order], "verdict": verdict[order]}
    return LabelledSamples.read(predictions, samples, owners).frame(torch.from_numpy(order), **columns)
