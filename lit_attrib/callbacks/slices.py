"""ErrorSliceMonitor."""

import math
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer

from lit_attrib.callbacks import slice_views
from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.passes import Pass
from lit_attrib.mistakes.clusters import FEWEST_SAMPLES, Reduction, check_options
from lit_attrib.mistakes.slice_summaries import (
    SAMPLE_COLUMNS,
    SLICE_COLUMNS,
    brief_table,
    describe_slices,
    sample_rows,
    slice_rows,
)
from lit_attrib.mistakes.slices import ErrorSlices, find_slices
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.storage.table import PredictionTable
from lit_attrib.storage.text import write_csv
from lit_attrib.tasks import two_sided

_TABLED = 20  # slices in TensorBoard; the file has them all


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

    def __init__(self, n_clusters: int = 256, *, reduction: Reduction = "pca", seed: int = 0, **options: Any) -> None:
        super().__init__(**options)
        check_options(n_clusters, reduction, seed)
        self._n_clusters, self._reduction, self._seed = n_clusters, reduction, seed
        self._found: dict[Pass, ErrorSlices] = {}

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

    def _report(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._found = {done: self._find(done) for done in self._passes.values() if _can_be_sliced(done.table)}
        super()._report(trainer, pl_module)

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
        found = self._found.get(done)
        weak, gain = (len(found.weak), found.repair.gain) if found else (math.nan, math.nan)
        return {"slices/weak": weak, "slices/repair_gain": gain}

    def _write(self, done: Pass, folder: Path) -> None:
        if found := self._found.get(done):
            write_csv(folder / "slices.csv", SLICE_COLUMNS, slice_rows(found.slices))
            write_csv(folder / "slices_samples.csv", SAMPLE_COLUMNS, sample_rows(found))

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        if found := self._found.get(done):
            writer.say("slices", *describe_slices(found))
            header, *rows = brief_table(found.slices[:_TABLED])
            writer.table("slices/weakest", header, rows, as_file=False)
            slice_views.draw_map(found, done, writer, self._seed)
            slice_views.draw_exemplars(found, done, writer)
            slice_views.send_features(found, done, writer, self._seed)


def _can_be_sliced(table: PredictionTable) -> bool:
    if table.task == "multilabel" or table.position is not None:
        reason = "they need one label per sample. Choose one with extract="
    elif (table.index < 0).any():
        reason = "the output rows are not the samples, and one sample could end up in both halves. Pass extract="
    elif len(table.index.unique()) < FEWEST_SAMPLES:
        reason = f"they need at least {FEWEST_SAMPLES} labelled samples. Evaluate more"
    else:
        return True
    warnings.warn(f"There are no error slices, because {reason}.", stacklevel=1)
    return False
