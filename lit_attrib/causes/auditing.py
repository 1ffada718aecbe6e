"""What a bank says about each sample, with no more training."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from lightning.pytorch import LightningModule

from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.hooks import require_module
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, training_source
from lit_attrib.causes.answers import Answers, Scoring
from lit_attrib.causes.labelled import LabelledSamples
from lit_attrib.causes.scoring import scoring_for
from lit_attrib.causes.suspects import Suspects
from lit_attrib.datamodeling.outputs import each_model, predictions_of
from lit_attrib.datamodeling.truth import BankQueries, as_the_bank_saw, places_for
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.cell_noise import CellNoise
from lit_attrib.metrics.luck import verdicts
from lit_attrib.reports.blame import show_audit
from lit_attrib.reports.writer import ReportWriter, saved
from lit_attrib.retrain.checks import require_same_samples
from lit_attrib.retrain.devices import DeviceOption, Devices
from lit_attrib.samples.samples import Samples
from lit_attrib.storage.bank import Fit, ModelBank
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.stored import AUDIT, Preview, StoredResult

Models = Iterable[tuple[Fit, Answers]]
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

    A sample with several labels, tokens or pixels is right by their share, and its probability is their geometric
    mean. A regression is wrong where its error exceeds the labels' standard deviation, and has no probability.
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
    scoring = scoring_for(evaluators[0].joined_predictions(samples.select(slice(2))))
    readers = [predictions_of(bank, one, samples, scoring.read_all) for one in evaluators]
    owners = [samples.dataset, asked.samples.dataset, train_data, module]
    train, of_train = _training_samples(bank, each_model(bank, readers, "Training samples"), scoring, samples, owners)
    answers = each_model(bank, asked.prediction_readers(scoring.read_all), "Queries")
    on_queries, of_queries = _queries(bank, answers, scoring, asked.samples, owners)
    return Audit(train, on_queries, {"train": of_train, "queries": of_queries}, asked.caveats())


def _right(scoring: Scoring, answers: Answers) -> np.ndarray:
    right = scoring.right(answers.outputs, answers.labels)
    return (right > 0).astype(float) if scoring.kind == "regression" else right


def _training_samples(
    bank: ModelBank, models: Models, scoring: Scoring, samples: Samples, owners: list[Any]
) -> tuple[pd.DataFrame, dict[int, Preview]]:
    counts, rights, chances, opinion, rivals = (np.zeros(()) for _ in range(5))
    for fit, answers in models:
        inside = np.isin(samples.indices, bank.subset_indices[fit.subset])
        sides = np.stack([inside, ~inside]) * (scoring.classes(answers.labels) >= 0)
        counts, rights = counts + sides, rights + sides * _right(scoring, answers)
        opinion = opinion + (answers.outputs.T * sides[1]).T
        if scoring.kind == "classes":
            chances = chances + sides[1, :, None] * np.exp(answers.outputs, dtype=float)
        elif answers.rivals is not None:
            rivals = np.where(inside[:, None] & bool(rivals.ndim), rivals, answers.rivals).astype(answers.rivals.dtype)
    with np.errstate(invalid="ignore"):
        (seen, unseen), opinion = rights / counts, (opinion.T / counts[1]).T
        held_out = (chances.T / counts[1]).T
    answers, judged = answers._replace(rivals=rivals if rivals.ndim else None), counts[1] > 0
    labelled, p_wrong = LabelledSamples.of(scoring, answers, samples, owners), np.full(len(samples), np.nan)
    noise = scoring.doubt([opinion[judged]], answers.picked(judged)) if judged.any() else None
    p_wrong[judged] = [] if noise is None else noise.p_wrong

    shown, suggested = labelled.previews, np.full(len(samples), -1)
    if scoring.kind == "classes":
        suggested = np.where(judged, held_out.argmax(axis=1), -1)
        probability = held_out[np.arange(len(samples)), answers.labels]
    else:
        probability = (
            np.exp(-scoring.loss(opinion, answers.labels)) if scoring.kind != "regression" else p_wrong * np.nan
        )
    remarks = labelled.named(suggested)
    if isinstance(noise, CellNoise):
        suspects = Suspects(labelled, judged, noise)
        remarks[judged], shown = list(map(suspects.remark, range(judged.sum()))), suspects.previews
    order = np.argsort(-p_wrong, kind="stable")
    frame = labelled.frame(
        order,
        suggested=remarks[order],
        held_out_probability=np.where(judged, probability, np.nan)[order],
        memorisation=(seen - unseen)[order],
        held_out_models=counts[1, order].astype(np.int64),
    ).assign(suggested_number=suggested[order], p_wrong=p_wrong[order])
    return frame, shown(frame["index"][:_PREVIEWS])


def _queries(
    bank: ModelBank, models: Models, scoring: Scoring, samples: Samples, owners: list[Any]
) -> tuple[pd.DataFrame, dict[int, Preview]]:
    wrong = np.full((bank.num_subsets, bank.runs_per_subset, len(samples)), np.nan)
    for fit, answers in models:
        wrong[fit] = np.where(scoring.classes(answers.labels) >= 0, 1 - _right(scoring, answers), np.nan)
    share, seed, verdict = verdicts(wrong)
    order, labelled = np.argsort(-share, kind="stable"), LabelledSamples.of(scoring, answers, samples, owners)
    frame = labelled.frame(order, wrong=share[order], seed_share=seed[order], verdict=verdict[order])
    return frame, labelled.previews(frame["index"][:_PREVIEWS])
