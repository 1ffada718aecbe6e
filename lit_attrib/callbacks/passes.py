"""A finished pass over one loader, as the callbacks see it."""

import logging
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lit_attrib.callbacks import collection
from lit_attrib.callbacks.recorder import Recorder
from lit_attrib.callbacks.rows import Rows
from lit_attrib.compat import datamodule_of
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.graded import Graded, grade
from lit_attrib.samples import batches
from lit_attrib.storage.results import TABLE, new_folder
from lit_attrib.storage.table import PredictionTable

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Pass:
    table: PredictionTable
    prefix: str = "val"  # the stage, and the callback's name
    suffix: str = ""  # which of several loaders
    epoch: int = 0
    step: int = 0
    dataset: Any = None
    inputs: dict[int, Any] | None = None  # for a stream, in place of the dataset
    features: Tensor | None = None  # a row for each of the table's, if a callback asked and they could be had
    features_from: str | None = None
    _folders: dict[Path, Path] = field(default_factory=dict)

    @cached_property
    def graded(self) -> list[Graded]:
        return grade(self.table)

    def tag(self, name: str) -> str:
        """`calibration/ece` becomes `val_calibration/ece`."""
        return f"{self.prefix}_{name}{self.suffix}"

    def title(self, subject: str) -> str:
        partial = "PARTIAL: " if self.table.partial else ""
        return f"{partial}{subject}, {len(self.table):,} {'samples' if self.table.position is None else 'positions'}"

    def input(self, index: int) -> Any:
        if self.inputs is not None:
            return self.inputs.get(index)
        return None if index < 0 else batches.input_of(self.dataset[index])

    def folder(self, root: Path) -> Path:
        """This pass's own folder under `root`, which holds its table. No earlier one is ever reused."""
        if root not in self._folders:
            partial = "_partial" if self.table.partial else ""
            name = f"{self.prefix}_epoch{self.epoch:03d}_step{self.step}{self.suffix.replace('/', '_')}{partial}"
            self._folders[root] = new_folder(root / name)
            self.table.save(self._folders[root] / TABLE)
        return self._folders[root]


def finish(recorder: Recorder, trainer: Trainer) -> dict[int, Pass]:
    """Turn what all ranks recorded into a pass per loader."""
    name, passes = recorder.recording.name, {}
    prefix = ("test" if trainer.testing else "val") + (f"_{name}" if name else "")
    for number, loader in recorder.loaders.items():
        merged = collection.gather(recorder.collections.pop(number), trainer.global_rank, trainer.world_size)
        dataset = getattr(loader, "dataset", None)
        table = _table(recorder, merged, [dataset, datamodule_of(trainer), trainer.lightning_module])
        if not merged.streamed:
            source_index = batches.source_indices(dataset, table.index)
            table = replace(table, source_index=source_index, sources=batches.source_paths(dataset, source_index))
        suffix = f"/dataloader_idx_{number}" if len(recorder.loaders) > 1 else ""
        inputs = merged.inputs if merged.streamed else None
        features = _features(merged, bool(recorder.probabilities))
        when = trainer.current_epoch, trainer.global_step
        passes[number] = Pass(table, prefix, suffix, *when, dataset, inputs, features, merged.features_from)
    return passes


def _table(recorder: Recorder, merged: collection.Collection, name_owners: list[Any]) -> PredictionTable:
    options = recorder.recording
    rows = merged.batches[0] if merged.batches else _no_rows(len(options.class_names or "ab"))
    if recorder.probabilities is None and len(rows.labels):
        recorder.probabilities = _decide(rows, merged)
    table = collection.tabulate(rows, bool(recorder.probabilities), options.threshold)
    classes = len(table.class_names)
    names = options.class_names or batches.class_names(name_owners, classes) or table.class_names
    if len(names) != classes:
        raise InputError(f"class_names has {len(names)} names, and the model has {classes} classes. Give one for each.")
    table = replace(table, class_names=[str(name) for name in names], partial=recorder.partial)
    if table.invalid:
        warnings.warn(f"{table.invalid} rows have a NaN or infinite logit, and are left out.", stacklevel=1)
    elif not len(table) and not recorder.partial:
        warnings.warn("No labelled sample was evaluated, so the figures are NaN.", stacklevel=1)
    if not merged.matched:
        warnings.warn(
            "The model's output rows are not the loader's samples in order, so their index is -1 and no inputs are "
            "saved. To keep one row per sample, pass extract=.",
            stacklevel=1,
        )
        table = replace(table, index=torch.full_like(table.index, -1), source_index=torch.full_like(table.index, -1))
    return table


def _features(merged: collection.Collection, probabilities: bool) -> Tensor | None:
    return collection.valid_rows(merged.batches[0], probabilities).features if merged.features_from else None


def _decide(rows: Rows, merged: collection.Collection) -> bool:
    probabilities = collection.holds_probabilities(rows, merged.may_be_probabilities)
    log.info("Diagnostics: reading the %s outputs as %s.", rows.task, "probabilities" if probabilities else "logits")
    if probabilities and merged.loss_name == "cross_entropy":
        warnings.warn(
            "The step passes softmax output to cross-entropy, which expects logits and applies softmax again. Remove "
            "the softmax from the loss's input. The figures are those of the model's own probabilities.",
            stacklevel=1,
        )
    return probabilities


def _no_rows(classes: int) -> Rows:
    nothing = torch.empty(0, dtype=torch.int64)
    return Rows("multiclass", torch.empty(0, classes), nothing, nothing, None)
