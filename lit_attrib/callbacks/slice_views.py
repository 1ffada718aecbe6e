"""What ErrorSliceMonitor shows of a pass."""

from typing import Any

import numpy as np

from lit_attrib.callbacks.passes import Pass
from lit_attrib.mistakes.clusters import FEWEST_SAMPLES, tsne
from lit_attrib.mistakes.slice_summaries import sample_rows
from lit_attrib.mistakes.slices import ErrorSlices, Slice
from lit_attrib.reports.projector import project, thumbnail
from lit_attrib.reports.samples import as_picture
from lit_attrib.reports.slices import exemplars_figure, map_figure
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.samples.batches import normalisation

_MAPPED = 1000  # errors; t-SNE takes seconds for each thousand
_PROJECTED = 2000
_SLICES_SHOWN = 6


def draw_map(found: ErrorSlices, done: Pass, writer: ReportWriter, seed: int) -> None:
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


def draw_exemplars(found: ErrorSlices, done: Pass, writer: ReportWriter) -> None:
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


def send_features(found: ErrorSlices, done: Pass, writer: ReportWriter, seed: int) -> None:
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
