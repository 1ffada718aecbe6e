"""FalsePositiveWriter."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.passes import Pass
from lit_attrib.callbacks.worst import worst_images, worst_spans
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.classification import Mistakes
from lit_attrib.options import whole_number
from lit_attrib.reports.samples import as_picture, grid_figure, save_sample
from lit_attrib.reports.worst import show_worst
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.samples.batches import normalisation
from lit_attrib.storage.text import folder_names, write_csv

_COLUMNS = ["index", "label", "prediction", "confidence", "loss", "source", "file"]
_GRID = 24


class FalsePositiveWriter(Monitor):
    """Lists every misclassified sample in `false_positives.csv`, worst first, and saves the worst as files.

    For tokens it also shows the worst spans of text. For segmentation it shows the worst images instead.

    Args:
        dirpath: Where the passes' folders go; by default `diagnostics` in the logger's folder for this run.
        per_class: How many samples to save into each `<predicted class>/`, or "all".
        mean: With `std`, the normalisation to undo in pictures, if the dataset's transforms do not show it.
        std: See `mean`.
    """

    _needs_inputs = True

    def __init__(
        self,
        dirpath: str | Path | None = None,
        *,
        per_class: int | Literal["all"] = 5,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(dirpath=dirpath, **options)
        if (mean is None) != (std is None):
            raise InputError("To undo a normalisation, give both mean and std.")
        self._per_class = np.inf if per_class == "all" else whole_number("per_class, unless 'all',", per_class, least=0)
        self._normalisation = None if mean is None else (mean, std)

    def _write(self, done: Pass, folder: Path, files: dict[int, str] | None = None) -> None:
        if done.table.kind == "pixels":
            return
        mistakes = Mistakes.of(done.table, done.graded)
        header = _COLUMNS if done.table.position is None else [*_COLUMNS, "position"]
        write_csv(folder / "false_positives.csv", header, _lines(done, mistakes, files or {}))

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        undo = self._normalisation or normalisation(done.dataset)
        if done.table.kind in ("tokens", "pixels"):
            show_worst(
                writer, worst_spans(done) if done.table.kind == "tokens" else worst_images(done, undo), done.title
            )
        if done.table.summary is None:
            self._save_worst(done, writer, undo)

    def _save_worst(self, done: Pass, writer: ReportWriter, undo: tuple[Any, Any] | None) -> None:
        mistakes = Mistakes.of(done.table, done.graded)
        folders, indices = folder_names(mistakes.names), done.table.index.numpy()[mistakes.rows].tolist()
        saved: Counter[int] = Counter()
        files, tiles = {}, []
        for rank, (index, predicted) in enumerate(zip(indices, mistakes.predictions.tolist(), strict=True)):
            wanted = saved[predicted] < self._per_class
            # One sample at a time, so that memory does not grow with the number of mistakes.
            if not (wanted or rank < _GRID) or (sample := done.input(index)) is None:
                continue
            picture = as_picture(sample, undo)
            if wanted:
                path = save_sample(writer.folder / folders[predicted] / str(index), picture or sample)
                files[rank], saved[predicted] = path.relative_to(writer.folder).as_posix(), saved[predicted] + 1
            if rank < _GRID:
                tiles.append((picture, sample, rank, index))
        self._write(done, writer.folder, files)
        self._show_worst(done, writer, mistakes, tiles)

    def _show_worst(self, done: Pass, writer: ReportWriter, mistakes: Mistakes, tiles: list[Any]) -> None:
        rows = [
            (index, *mistakes.verdict(rank), sample[:300] if isinstance(sample, str) else "")
            for _, sample, rank, index in tiles
        ]
        if tiles and all(tile[0] for tile in tiles):
            captions = [f"{label[:18]} (#{index})\nas {said[:14]}, {p:.0%}" for index, label, said, p, _ in rows]
            title = done.title(f"The worst {len(tiles)} of {len(mistakes.rows):,} mistakes")
            writer.figure("false_positives/grid", grid_figure(title, [tile[0] for tile in tiles], captions, 6))
        elif tiles:
            writer.table("false_positives/worst", [*_COLUMNS[:4], "text"], rows, as_file=False)


def _lines(done: Pass, mistakes: Mistakes, files: dict[int, str]) -> Iterator[tuple[Any, ...]]:
    table, rows, names = done.table, mistakes.rows, np.array(mistakes.names, dtype=object)
    verdicts = names[mistakes.labels], names[mistakes.predictions], mistakes.confidences, mistakes.losses
    columns = [column.tolist() for column in (table.index.numpy()[rows], *verdicts)]
    columns.append([table.sources[row] if table.sources else "" for row in rows.tolist()])
    columns.append([files.get(rank, "") for rank in range(len(rows))])
    columns += [] if table.position is None else [table.position.numpy()[rows].tolist()]
    return zip(*columns, strict=True)
