"""One run against another, sample by sample."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from lit_attrib.metrics.calibration import NUM_BINS, Bins
from lit_attrib.metrics.graded import grade
from lit_attrib.metrics.paired import ClassTally, Difference, ErrorTally, Tally, differences, mcnemar
from lit_attrib.mistakes.history import table_path
from lit_attrib.mistakes.pairing import inputs_comparable, paired
from lit_attrib.options import whole_number
from lit_attrib.reports.comparison import (
    comparison_findings,
    comparison_text,
    overlaid_errors_figure,
    overlaid_reliability_figure,
)
from lit_attrib.reports.writer import ReportWriter, saved
from lit_attrib.storage.files import Format, PathLike
from lit_attrib.storage.results import write_figures
from lit_attrib.storage.table import PredictionTable

if TYPE_CHECKING:
    import pandas as pd

FORMAT = Format("lit_attrib.comparison", 1)
_RESAMPLES = 2000
_UNDEFINED = Difference(np.nan, np.nan, (np.nan, np.nan))


@dataclass(frozen=True, eq=False)
class Comparison:
    """B against A. `fixed` and `broken` are the source indices of the samples with fewer and more mistakes in B.

    In a regression they are those with a smaller and a larger error, and `accuracy`, `ece` and `nll` are NaN.
    `figures` has all that the task has, such as "perplexity", "iou" or "rmse".
    """

    samples: int
    fixed: list[int] = field(repr=False)
    broken: list[int] = field(repr=False)
    p_value: float  # McNemar's exact test
    accuracy: Difference
    ece: Difference
    nll: Difference
    figures: dict[str, Difference] = field(repr=False)
    caveats: list[str] = field(repr=False)
    _tables: tuple[PredictionTable, PredictionTable] = field(repr=False)  # whole, and but for pixels row by row alike

    def __str__(self) -> str:
        return "\n".join([comparison_text(*self._outcome), *self.caveats])

    @property
    def _outcome(self) -> tuple[int, int, int, float, dict[str, Difference]]:
        return self.samples, len(self.fixed), len(self.broken), self.p_value, self.figures

    def figure(self) -> Figure:
        """Both reliability diagrams in one, or both regressions' errors."""
        if self._tables[0].task == "regression":
            errors = {
                name: table.to_frame()["error"].to_numpy() for name, table in zip("AB", self._tables, strict=True)
            }
            return overlaid_errors_figure(f"Errors, {self.samples:,} samples", errors)
        graded = (grade(table.with_invalid_apart()) for table in self._tables)
        bins = ([Bins.of_top_label(part, NUM_BINS) for part in own] for own in graded)
        names = [f"A, ECE {self.ece.a:.3f}", f"B, ECE {self.ece.b:.3f}"]
        return overlaid_reliability_figure(
            f"Reliability, {self.samples:,} samples", dict(zip(names, bins, strict=True))
        )

    def save(self, dirpath: PathLike) -> Path:
        """Write the figures, the changed samples and the diagram to `dirpath`, or beside it if that is taken."""
        return saved(self._show, dirpath, None)

    def _show(self, writer: ReportWriter) -> None:
        writer.say("comparison", *comparison_findings(*self._outcome), *self.caveats)
        writer.figure("errors" if self._tables[0].task == "regression" else "reliability", self.figure())
        header, *rows = self._changes()
        writer.table("changes", header, rows)
        figures = {name: getattr(self, name) for name in ("samples", "p_value", "fixed", "broken", "caveats")}
        figures |= {name: asdict(getattr(self, name)) for name in ("accuracy", "ece", "nll")}
        figures["figures"] = {name: asdict(own) for name, own in self.figures.items()}
        write_figures(writer.folder / "comparison.json", FORMAT, figures)

    def _changes(self) -> Iterator[list[Any]]:
        """A header, then each row or label that one model has right and the other wrong, the largest change first."""
        if self._tables[0].kind in ("pixels", "regression"):
            yield from _changed_amounts(*self._tables)
            return
        a, b = map(_frame, self._tables)
        names = np.array([*(["no", "yes"] if "class" in a else self._tables[0].class_names), "NaN"], dtype=object)
        changes = a.filter(["source_index", "position", "class", "source"]).assign(
            change=np.where(b.prediction == b.label, "fixed", "broken"),
            label=names[a.label],
            prediction_a=names[a.prediction],
            prediction_b=names[b.prediction],
            loss_a=a.loss,
            loss_b=b.loss,
        )
        changed = (a.prediction == a.label) != (b.prediction == b.label)
        yield list(changes)
        yield from changes.loc[(b.loss - a.loss)[changed].abs().sort_values(ascending=False).index].to_numpy().tolist()


def _changed_amounts(a: PredictionTable, b: PredictionTable) -> Iterator[list[Any]]:
    """For each image its wrong pixels, or for each sample of a regression its absolute error."""
    index, name = np.unique(a.source_index.numpy()), "wrong_pixels" if a.kind == "pixels" else "error"
    before, after = (_tally(table, index).mistakes for table in (a, b))
    yield ["source_index", "change", f"{name}_a", f"{name}_b"]
    changed = np.flatnonzero(before != after)
    for row in changed[np.argsort(-abs(after[changed] - before[changed]), kind="stable")]:
        yield [
            int(index[row]),
            "fixed" if after[row] < before[row] else "broken",
            before[row].item(),
            after[row].item(),
        ]


def _frame(table: PredictionTable) -> "pd.DataFrame":
    """In which a row without a prediction has the prediction -1."""
    frame, valid = table.to_frame(), table.valid.numpy()
    valid = valid[np.nonzero(table.labels.numpy() >= 0)[0]]  # a multi-label row has a line for each known label
    return frame.assign(prediction=np.where(valid, frame.prediction, -1), loss=np.where(valid, frame.loss, np.inf))


def _tally(table: PredictionTable, index: np.ndarray) -> Tally:
    table = table.with_invalid_apart()
    samples = np.searchsorted(index, table.whole().source_index.numpy())
    return ErrorTally(table, samples) if table.task == "regression" else ClassTally(table, samples, NUM_BINS)


def compare(
    a: PredictionTable | PathLike, b: PredictionTable | PathLike, *, same_samples: bool = False, seed: int = 0
) -> Comparison:
    """Whether model B beats model A on the same samples. Tables over different samples are refused.

    Args:
        a: A prediction table, its file, or the folder of a run, of a Trainer's logs or of a pass.
        b: The same for the other model.
        same_samples: Accept inputs that differ, as they do under another normalisation.
        seed: Of the bootstrap.
    """
    seed = whole_number("seed", seed, least=0)
    first, second = (
        one if isinstance(one, PredictionTable) else PredictionTable.load(table_path(one)) for one in (a, b)
    )
    tables = paired(first, second, same_samples=same_samples)
    index = np.unique(tables[0].source_index.numpy())
    before, after = (_tally(table, index) for table in tables)
    fixed, broken = index[after.mistakes < before.mistakes].tolist(), index[after.mistakes > before.mistakes].tolist()
    figures = differences(before, after, resamples=_RESAMPLES, seed=seed)
    accuracy, ece, nll = (figures.get(name, _UNDEFINED) for name in ("accuracy", "ece", "nll"))
    caveats = [f"{name}: {caveat}" for name, table in zip("AB", tables, strict=True) for caveat in table.caveats]
    if not inputs_comparable(*tables):
        caveats.append("The samples were matched by index and label alone; their inputs could not be compared.")
    p_value = mcnemar(len(fixed), len(broken))
    return Comparison(len(index), fixed, broken, p_value, accuracy, ece, nll, figures, caveats, tables)
