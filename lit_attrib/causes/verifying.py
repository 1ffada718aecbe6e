"""Whether edits give a better model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data
from lit_attrib.causes.edits import Edits
from lit_attrib.causes.labelled import LabelledSamples
from lit_attrib.causes.retraining import Examiner, Experiment, of_same_classes, without
from lit_attrib.causes.scoring import MEASURES
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.gains import LOWER_IS_BETTER, Measure, mean_of, paired_change
from lit_attrib.options import one_of, whole_number
from lit_attrib.reports.curation import on_gain, show_gain
from lit_attrib.reports.writer import ReportWriter, saved
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.samples.edited import LabelPlace, relabeller, value_setter
from lit_attrib.samples.fingerprint import from_text
from lit_attrib.storage.edits_file import has_values
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.stored import GAIN, StoredResult
from lit_attrib.tasks import KINDS

OwnMeasure = Callable[[Tensor, Tensor], Any]
_OWN = "own"


@dataclass(frozen=True, eq=False, repr=False)
class Gain:
    """Printed, it says in words whether the edits helped. Figures are means over the seeds, of the chosen `measure`."""

    _stored: StoredResult

    @property
    def table(self) -> pd.DataFrame:
        """A row for each measure: before, after, random; the `change` from before to after, within low and high; and
        the `lead` of after over random, within lead_low and lead_high."""
        return self._stored.tables["measures"].set_index("measure")

    @property
    def runs(self) -> pd.DataFrame:
        """Each measure of each model, by its `data` and `run`."""
        return self._stored.tables["runs"]

    @property
    def measure(self) -> str:
        return self._stored.figures["measure"]

    @property
    def before(self) -> float:
        return self._figure("before")

    @property
    def after(self) -> float:
        return self._figure("after")

    @property
    def random(self) -> float:
        """With as many random edits."""
        return self._figure("random")

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `after - before`, over both the seeds and the test samples."""
        return self._figure("low"), self._figure("high")

    @property
    def helped(self) -> bool:
        """Whether that whole interval is on the better side."""
        return self._stored.figures["verdict"] == "helped"

    def save(self, dirpath: PathLike, logger: Any = None) -> Path:
        """Write the tables and a figure into a new folder, and to `logger` if there is one."""
        return saved(self._show, dirpath, logger)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls(StoredResult.read(GAIN, path))

    def __repr__(self) -> str:
        return " ".join(on_gain(self._stored))

    def _figure(self, column: str) -> float:
        return float(self.table.loc[self.measure, column])

    def _show(self, writer: ReportWriter) -> None:
        self._stored.write(writer.folder)
        show_gain(writer, self._stored)


def verify(
    loop: SubsetRetrainLoop,
    edits: Edits | PathLike,
    test: Data,
    *,
    runs: int = 5,
    measure: str | OwnMeasure | None = None,
    label: LabelPlace = None,
    other_inputs: bool = False,
    extract: Extract | None = None,
) -> Gain:
    """Retrain without the edits, with them and with as many random ones, and compare the models on `test`.

    Args:
        edits: For the training data of `loop`; or their file.
        test: A loader, or a datamodule, which gives its test data, else its validation data. Samples that chose the
            edits are left out, and data that mostly consists of those is refused.
        runs: How many seeds to train each way. The three ways share their seeds.
        measure: Which decides the verdict; all of the task's are reported. By default "accuracy", and for a regression
            "rmse". Or a function (log-probabilities, labels) -> one number, or one for each sample, for which higher
            is better. A multi-label model gives it logits, and a regression its predictions.
        label: As in `Edits.apply`, like `other_inputs`.
        extract: A function (module, batch, step_output) -> (logits, labels), for when they cannot be told.
    """
    runs = whole_number("runs", runs, least=2)
    if not callable(measure) and measure is not None:
        one_of("measure", measure, MEASURES)
    edits, experiment = edits if isinstance(edits, Edits) else Edits.load(edits), Experiment(loop, extract)
    edits.require_own(experiment.dataset, label, other_inputs)
    judge = experiment.held_out(test)
    scoring = judge.scoring
    name = _OWN if callable(measure) else measure or scoring.measured[0]
    if name not in scoring.measured and (name != _OWN or scoring.kind in ("tokens", "pixels")):
        raise InputError(
            f"The task is {KINDS[scoring.kind]}, whose measures are {', '.join(scoring.measured)}. Name one."
        )
    notes = _keep_to_fair_rows(judge, experiment, edits)
    if callable(measure):
        answers = scoring.read_all(judge.evaluators[0].predictions(judge.samples))
        _own(measure, answers.outputs[None], answers.labels)  # so that a faulty one fails before any training
    ways, counts = _ways(experiment, edits, runs, label)

    measures: dict[str, dict[str, Measure]] = {}
    for way, (on_data, subsets) in ways.items():
        title = {"before": "Without the edits", "after": "With the edits", "random": "With random edits"}[way]
        found = judge.answers(experiment.train_on(on_data, subsets, title), title)
        measures[way] = scoring.measures(found)
        if callable(measure):
            measures[way][_OWN] = _own(measure, np.stack([own.outputs for own in found]), found[0].labels)
    table, by_run = _compared(measures, len(judge.samples), experiment.seed)
    low, high = table.set_index("measure").loc[name, ["low", "high"]]
    low, high = (-high, -low) if name in LOWER_IS_BETTER else (low, high)
    verdict = "helped" if low > 0 else "harmed" if high < 0 else "unclear"
    figures = {"measure": name, "verdict": verdict, "runs": runs, "samples": len(judge.samples), "notes": notes}
    return Gain(StoredResult(GAIN, figures | counts, {"measures": table, "runs": by_run}))


def _keep_to_fair_rows(judge: Examiner, experiment: Experiment, edits: Edits) -> list[str]:
    """Leave `judge` the labelled samples that had no say in the edits. Returns what the reader should know of that."""
    samples, trained_on = judge.samples, experiment.train.samples.identities
    identities, counts = np.unique(trained_on, return_counts=True)
    # Where rows repeat anyway, as in a table of a few categories, an equal row is not the same sample.
    telling = identities if np.array_equal(samples.identities, trained_on) or counts.mean() < 2 else identities[:0]
    unfair = samples.overlap(np.concatenate([edits.chosen_on, telling])).numpy()
    if unfair.mean() > 0.5:
        raise InputError(
            f"{unfair.sum():,} of these {len(samples):,} test samples are training data or chose the edits, so they "
            "would flatter them. Verify on other data."
        )
    fair = ~unfair & (judge.scoring.classes(judge.survey()[0].labels) >= 0)
    if fair.sum() < 2:
        raise InputError("The test data has fewer than two labelled samples. Verify on labelled data.")
    judge.samples = samples.select(np.flatnonzero(fair))
    steered = judge.samples.overlap(from_text(experiment.retrainer.setup.checks.steered_by)).double().mean() > 0.5
    notes = {
        f"{unfair.sum():,} test samples were left out, since they are training data or chose the edits.": unfair.any(),
        "These samples also steered the fits, as validation data, which flatters all three ways.": steered,
    }
    return [note for note, applies in notes.items() if applies]


def _ways(
    experiment: Experiment, edits: Edits, runs: int, label: LabelPlace
) -> tuple[dict[str, tuple[SubsetRetrainLoop, list[np.ndarray]]], dict[str, int]]:
    """The loop and the rows of each way to train, and how many edits there are among the samples of the loop."""
    train = experiment.labelled(experiment.train, experiment.train.survey()[0])
    rng = np.random.default_rng(experiment.seed)
    indices, rows = train.indices.numpy(), experiment.rows
    old = dict(zip(indices.tolist(), train.labels.tolist(), strict=True))
    dropped = np.intersect1d(edits.dropped, indices).astype(np.int64)
    new = {index: own for index, own in edits.relabelled.items() if index in old}
    if train.kind == "classes" and not has_values(edits.frame):
        new = {index: own for index, own in new.items() if old[index] != own}
        known = {index: own for index, own in old.items() if own >= 0}
        relabel = relabeller(experiment.dataset, known, set(new.values()), label) if new else None
    else:
        is_editable = train.kind not in ("tokens", "pixels")  # or `relabelled` says so
        relabel = value_setter(experiment.dataset, label) if new and is_editable else None
    edited = experiment.relabelled(new, relabel)
    # The samples to relabel at random are drawn once, and those to drop anew in each run.
    random_labels = _random_labels(train, new, rng)
    pool = ~np.isin(indices, list(random_labels))
    random_rows = [without(rows, of_same_classes(train, dropped, rng, pool=pool)) for _ in range(runs)]
    ways = {
        "before": (experiment.loop, [rows] * runs),
        "after": (edited, [without(rows, dropped)] * runs),
        "random": (experiment.relabelled(random_labels, relabel), random_rows),
    }
    return ways, {"dropped": len(dropped), "relabelled": len(new)}


def _random_labels(train: LabelledSamples, new: dict[int, Any], rng: np.random.Generator) -> dict[int, Any]:
    """The same `new` labels, each for a random sample whose label it changes in the same way."""
    indices = train.indices.numpy()
    if train.kind != "multilabel":
        old = dict(zip(indices.tolist(), train.labels.tolist(), strict=True))
        by_class = np.array(sorted(new, key=old.__getitem__), dtype=np.int64)
        stand_ins = of_same_classes(train, by_class, rng, pool=True)
        return {int(other): new[index] for index, other in zip(by_class, stand_ins, strict=True)}
    # Most labels are rare, so taking one from just any sample would seldom change anything.
    drawn, free = {}, np.ones(len(indices), dtype=bool)
    for index, answers in new.items():
        own, cells = np.searchsorted(indices, index), train.cells[:, list(answers)]
        others = free & (train.labels == train.labels[own]).numpy()
        alike = others & (cells == cells[own]).all(axis=1)
        other = rng.choice(np.flatnonzero(alike if alike.any() else others))
        drawn[int(indices[other])], free[other] = answers, False
    return drawn


def _own(measure: OwnMeasure, outputs: np.ndarray, labels: np.ndarray) -> Measure:
    def of(rows: np.ndarray) -> np.ndarray:
        values = (measure(torch.from_numpy(own[rows]), torch.from_numpy(labels[rows])) for own in outputs)
        return np.array([np.asarray(value, dtype=float) for value in values])

    values = of(np.arange(len(labels)))
    if values.shape[1:] not in ((), labels.shape[:1]):
        raise InputError(f"measure must return one number, or one for each sample, not the shape {values.shape[1:]}.")
    return of if values.ndim == 1 else mean_of(values)


def _compared(measures: dict[str, dict[str, Measure]], samples: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    def change(name: str, base: str) -> list[float]:
        found = paired_change(
            lambda rows: measures["after"][name](rows) - measures[base][name](rows), samples, seed=seed
        )
        return [found.mean, *found.interval]

    whole = {
        way: pd.DataFrame({name: one(np.arange(samples)) for name, one in own.items()}) for way, own in measures.items()
    }
    rows = [
        [name, *(own[name].mean() for own in whole.values()), *change(name, "before"), *change(name, "random")]
        for name in measures["after"]
    ]
    columns = ["measure", *whole, "change", "low", "high", "lead", "lead_low", "lead_high"]
    return pd.DataFrame(rows, columns=columns), pd.concat(whole, names=["data", "run"]).reset_index()
