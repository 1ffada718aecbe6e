"""ErrorSliceMonitor."""

import math
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer

from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.passes import Pass
from lit_attrib.isolation import seeded
from lit_attrib.mistakes.clusters import FEWEST_SAMPLES, Reduction, check_options, tsne
from lit_attrib.mistakes.slice_summaries import (
    SAMPLE_COLUMNS,
    SLICE_COLUMNS,
    brief_table,
    describe_slices,
    sample_rows,
    slice_rows,
)
from lit_attrib.mistakes.slices import ErrorSlices, Slice, find_slices
from lit_attrib.reports.projector import project, thumbnail
from lit_attrib.reports.samples import as_picture
from lit_attrib.reports.slices import exemplars_figure, map_figure
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.samples.batches import normalisation
from lit_attrib.storage.table import PredictionTable
from lit_attrib.storage.text import write_csv
from lit_attrib.tasks import Kind, require_kind, two_sided

_TABLED = 20  # slices in TensorBoard; the file has them all
_MAPPED = 1000  # errors; t-SNE takes seconds for each thousand
_PROJECTED = 2000
_SLICES_SHOWN = 6


class ErrorSliceMonitor(Monitor):
    """Finds groups of similar samples on which the model fails, and what overriding its answers there would gain.

    Groups and overrides are learnt on one half of the samples and judged on the other. It logs `val_slices/weak`, the
    number of weak slices, and `val_slices/repair_gain`.

    Args:
        n_clusters: The most groups to form; there are fewer when samples are few.
        reduction: What the penultimate features go through before K-means.
        seed: Of the halves, the clusters and the map.
    """

    _needs_inputs = _needs_features = True
    _instead = "Slices go by a sample's class. Diagnostics shows the worst samples of any task."

    def __init__(self, n_clusters: int = 256, *, reduction: Reduction = "pca", seed: int = 0, **options: Any) -> None:
        super().__init__(**options)
        check_options(n_clusters, reduction, seed)
        self._n_clusters, self._reduction, self._seed = n_clusters, reduction, seed
        self._found: dict[Pass, ErrorSlices] = {}
        self._unprojected = False

    @property
    def results(self) -> dict[int, ErrorSlices]:
        """Those of the last pass over each loader that could be sliced, by the loader's number."""
        return {number: self._found[done] for number, done in self._passes.items() if done in self._found}

    @property
    def result(self) -> ErrorSlices | None:
        """That of the last pass (over the first loader, if there are several); None if there is none."""
        return next(iter(self.results.values()), None)

    def may_log(self, key: str) -> bool:
        return bool(re.match(r"val_[\w-]*slices/", key))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_end(trainer, pl_module)
        self._project(trainer)

    def _project(self, trainer: Trainer) -> None:
        """TensorBoard keeps these files for good, so of a fit only the last pass gets them."""
        pending, self._unprojected = self._unprojected and self._writes(trainer), False
        for done, found in self._found.items() if pending else ():
            with self._folders.writing(), seeded(0):
                writer = ReportWriter(trainer.loggers, done.folder(self._folders.root).path)
                _send_features(found, done, writer, self._seed)

    def _require_kind(self, kind: Kind) -> None:
        if kind not in ("multilabel", "tokens"):  # which get a warning, and one of whose labels extract= can choose
            require_kind(kind, ["classes"], type(self).__name__, self._instead)

    def _report(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._found = {}
        for done in self._passes.values():
            if obstacle := _obstacle(done.table):
                warnings.warn(obstacle, stacklevel=1)
            else:
                self._found[done] = self._find(done)
        super()._report(trainer, pl_module)
        self._unprojected = True
        if trainer.state.fn != "fit":
            self._project(trainer)

    def _find(self, done: Pass) -> ErrorSlices:
        table, features, source = done.table, done.features, done.features_from
        if features is None or source is None:
            features, source = two_sided(table.logits).softmax(dim=1).float(), "the predicted probabilities"
        # A sample that was drawn twice counts once, or it could be in both halves.
        index, first = np.unique(table.index.numpy(), return_index=True)
        rows = first if len(first) < len(table) else slice(None)
        return find_slices(
            *(column.numpy()[rows] for column in (features, table.labels, table.predictions)),
            n_clusters=self._n_clusters,
            reduction=self._reduction,
            seed=self._seed,
            index=index,
            class_names=table.class_names,
            features_from=source,
        )

    def _measure(self, done: Pass) -> dict[str, float]:
        # Rows without a prediction are in no slice, so a model would gain by failing outright where it is weak.
        found = None if done.table.invalid else self._found.get(done)
        weak, gain = (len(found.weak), found.repair.gain) if found else (math.nan, math.nan)
        return {"slices/weak": weak, "slices/repair_gain": gain}

    def _write(self, done: Pass, folder: Path) -> None:
        if found := self._found.get(done):
            write_csv(folder / "slices.csv", SLICE_COLUMNS, slice_rows(found.slices))
            write_csv(folder / "slices_samples.csv", SAMPLE_COLUMNS, sample_rows(found))

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        if obstacle := _obstacle(done.table):
            writer.say("slices", obstacle)
        if found := self._found.get(done):
            writer.say("slices", *describe_slices(found))
            header, *rows = brief_table(found.slices[:_TABLED])
            writer.table("slices/weakest", header, rows, as_file=False)
            _draw_map(found, done, writer, self._seed)
            _draw_exemplars(found, done, writer)


def _obstacle(table: PredictionTable) -> str | None:
    if table.kind != "classes" or table.summary is not None:
        reason = "they need one label per sample. Choose one with extract="
    elif (table.index < 0).any():
        reason = "the output rows are not the samples, and one sample could end up in both halves. Pass extract="
    elif len(table.index.unique()) < FEWEST_SAMPLES:
        reason = f"they need at least {FEWEST_SAMPLES} labelled samples. Evaluate more"
    else:
        return None
    return f"There are no error slices, because {reason}."


def _draw_map(found: ErrorSlices, done: Pass, writer: ReportWriter, seed: int) -> None:
    errors = np.flatnonzero(found.labels != found.predictions)
    rows = _some(errors, _MAPPED, seed)
    if len(rows) < FEWEST_SAMPLES:
        return
    points, labels, homes = found.clusters.points[rows], found.labels[rows], found.clusters.assignment[rows]
    commonest = np.argsort(-np.bincount(labels), kind="stable")[: min(10, len(np.unique(labels)))]
    by_class = [(found.class_names[label], labels == label) for label in sorted(commonest.tolist())]
    by_slice = [(_slice_name(one), homes == one.number) for one in _worst(found)]
    count = f"{len(rows):,} of {len(errors):,}" if len(rows) < len(errors) else f"all {len(errors):,}"
    flat = points if points.shape[1] == 2 else tsne(points, seed)
    title = done.title(f"t-SNE map of {count} errors")
    writer.figure("slices/map", map_figure(title, flat, by_class, by_slice, weak=bool(found.weak)))


def _draw_exemplars(found: ErrorSlices, done: Pass, writer: ReportWriter) -> None:
    shown = _worst(found)[:_SLICES_SHOWN]
    undo, pictures, texts = normalisation(done.dataset), [], []
    for one in shown:
        tiles = []
        for index, _, _, label, prediction, _ in sample_rows(found, np.searchsorted(found.index, one.exemplars)):
            sample = done.input(index)
            if isinstance(sample, str):
                texts.append((one.number, index, label, prediction, sample[:300]))
            elif picture := as_picture(sample, undo):
                tiles.append((picture, index, label, prediction))
        if tiles:
            heading = f"Slice {one.number}\n{one.errors:,} of {one.size:,} wrong\n{one.lift:.1f} times the average"
            pictures.append((heading, tiles))
    if pictures:
        subject = "Errors of the weakest slices" if found.weak else "No slice is weak; errors of the worst"
        writer.figure("slices/exemplars", exemplars_figure(done.title(subject), pictures))
    if texts:
        writer.table("slices/exemplars", ["slice", "index", "label", "prediction", "text"], texts)


def _send_features(found: ErrorSlices, done: Pass, writer: ReportWriter, seed: int) -> None:
    """Errors get up to half of the places, however rare they are."""
    wrong = found.labels != found.predictions
    errors = _some(np.flatnonzero(wrong), max(_PROJECTED // 2, _PROJECTED - int((~wrong).sum())), seed)
    rows = np.union1d(errors, _some(np.flatnonzero(~wrong), _PROJECTED - len(errors), seed))
    undo, weak = normalisation(done.dataset), {one.number for one in found.weak}

    def details() -> tuple[list[Any], list[Any]]:
        facts, thumbnails = [], []
        for (index, number, _, label, prediction, _), row in zip(sample_rows(found, rows), rows, strict=True):
            sample = done.input(index)
            picture = as_picture(sample, undo)
            thumbnails.append(picture and thumbnail(picture))
            verdict, text = "wrong" if wrong[row] else "right", sample if isinstance(sample, str) else ""
            facts.append((label, prediction, verdict, number, f"slice {number}" if number in weak else "", index, text))
        return facts, thumbnails

    header = ["label", "prediction", "verdict", "slice", "weak_slice", "index", "text"]
    # A pass's folder has a name that no other has, while repeated calls of validate share their step.
    project(writer, writer.folder.name, done.step, found.clusters.points[rows], header, details)


def _worst(found: ErrorSlices) -> list[Slice]:
    return [one for one in found.weak or found.slices if one.errors]


def _slice_name(one: Slice) -> str:
    label, prediction, _ = one.confusion or ("", "", 0)
    return f"slice {one.number}: {label[:12]} as {prediction[:12]}"


def _some(rows: np.ndarray, most: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])
