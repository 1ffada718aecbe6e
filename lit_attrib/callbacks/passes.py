"""A finished pass over one loader, as the callbacks see it."""

import hashlib
import logging
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lit_attrib.callbacks.masks import Masks
from lit_attrib.callbacks.ranks import Gathered, from_all_ranks, gather
from lit_attrib.callbacks.recorder import Recorder
from lit_attrib.callbacks.rows import Evidence, Rows, caveats_of, settled, tabulate
from lit_attrib.causes.labelled import preview_of
from lit_attrib.compat import datamodule_of
from lit_attrib.isolation import seeded
from lit_attrib.metrics.classification import accuracy
from lit_attrib.metrics.graded import Graded, grade
from lit_attrib.metrics.regression import error_terms, mean_errors
from lit_attrib.reports.card import Card
from lit_attrib.reports.terminal import printable
from lit_attrib.samples import batches
from lit_attrib.samples.vocabulary import Vocabulary
from lit_attrib.storage.describe import digest
from lit_attrib.storage.folders import OwnFolder
from lit_attrib.storage.results import TABLE, made_anew
from lit_attrib.storage.stored import Preview
from lit_attrib.storage.table import PredictionTable

log = logging.getLogger(__name__)

_FINGERPRINTED = 8  # samples
_BYTES = 2**20  # of each one's file, which may be a video

_NO_SAMPLES = "No labelled sample was evaluated, so the figures are NaN."
_NO_INDICES = (
    "The rows that the step scores are not the loader's samples in order. The figures are those of the scored rows, "
    "whose index is -1 and whose inputs are not saved."
)
_MISSED_SAMPLES = (
    "The ranks took their shares from different orders of a random sampler, so some samples were never evaluated. "
    "Seed all ranks alike with seed_everything, or evaluate in a fixed order."
)
_SOFTMAX_TWICE = (
    "The step passes softmax output to cross-entropy, which expects logits and applies softmax again. Remove the "
    "softmax from the loss's input. The figures are those of the model's own probabilities."
)


@dataclass(eq=False)
class Pass:
    table: PredictionTable
    prefix: str = "val"  # the stage, and the callback's name
    suffix: str = ""  # which of several loaders
    epoch: int = 0
    step: int = 0
    dataset: Any = None
    inputs: dict[int, Any] | None = None  # in place of a dataset that cannot be read again here
    features: Tensor | None = None  # a row for each of the table's, if a callback asked and they could be had
    features_from: str | None = None
    masks: dict[int, Masks] = field(default_factory=dict)  # of the worst images, by index
    vocabulary: Vocabulary | None = None
    findings: Card = field(default_factory=Card)  # of all the callbacks that share this pass
    _folders: dict[Path, OwnFolder] = field(default_factory=dict)
    _previews: dict[int, Preview] = field(default_factory=dict)

    @cached_property
    def graded(self) -> list[Graded]:
        return grade(self.table)

    @cached_property
    def error_sums(self) -> np.ndarray:
        """Of a regression, with the rows that have no prediction."""
        table = self.table.whole()
        return error_terms(table.logits.numpy(), table.labels.numpy()).sum(axis=0)

    @property
    def quality(self) -> float:
        """By which the best of a fit's passes is told, if nothing else does."""
        return -mean_errors(self.error_sums)["rmse"] if self.table.task == "regression" else accuracy(self.graded)

    def tag(self, name: str) -> str:
        """`calibration/ece` becomes `val_calibration/ece`."""
        return f"{self.prefix}_{name}{self.suffix}"

    @property
    def unit(self) -> str:
        """What its figures count."""
        if self.table.kind in ("tokens", "pixels"):
            return self.table.kind
        return "samples" if self.table.position is None else "positions"

    @cached_property
    def visible_names(self) -> list[str]:
        """The class names for sentences and figures, where a token such as a line break would be a blank."""
        return [name if name.strip() else printable(name).replace(" ", "␣") for name in self.table.class_names]

    def title(self, subject: str) -> str:
        partial = "PARTIAL: " if self.table.partial else ""
        return f"{partial}{subject}, {int(self.table.counts.sum()):,} {self.unit}"

    def input(self, index: int) -> Any:
        if self.inputs is not None:
            return self.inputs.get(index)
        return None if index < 0 else batches.input_of(self.dataset[index])

    def sample(self, index: int) -> Any:
        """As the dataset has it, or else as far as it was kept."""
        return self.input(index) if self.inputs is not None or index < 0 else self.dataset[index]

    def previews(self, indices: list[int], normalisation: Any = None) -> dict[int, Preview]:
        """Of those samples that can be had. The callbacks of a pass share them, so that each is read once."""
        undo = normalisation or batches.normalisation(self.dataset)
        read = self.input if self.vocabulary is None else self.sample  # a list of tokens is no (input, label)
        for index in indices:
            if (normalisation or index not in self._previews) and (sample := read(index)) is not None:
                self._previews[index] = preview_of(sample, undo, self.vocabulary)
        return {index: self._previews[index] for index in indices if index in self._previews}

    def folder(self, root: Path) -> OwnFolder:
        """This pass's own folder under `root`, which holds its table. No earlier one is ever reused."""
        if root not in self._folders:
            partial = "_partial" if self.table.partial else ""
            name = f"{self.prefix}_epoch{self.epoch:03d}_step{self.step}{self.suffix.replace('/', '_')}{partial}"
            self._folders[root] = OwnFolder(made_anew(root / name))
            with self._folders[root].draft() as draft:
                self.table.save(draft / TABLE)
        return self._folders[root]

    def fingerprint(self, *, read_dataset: bool) -> str | None:
        """`kind:digest` of a few evenly spread samples, which tells apart tables with equal indices and labels.

        Files come first, since no preprocessing changes them.
        """
        table = self.table.whole()
        if not len(table) or self.inputs is not None or (table.index < 0).any():
            return None
        _, first_rows = np.unique(table.source_index.numpy(), return_index=True)
        rows = first_rows[np.unique(np.linspace(0, len(first_rows) - 1, _FINGERPRINTED).astype(int))].tolist()
        try:
            if table.sources and all(Path(table.sources[row]).is_file() for row in rows):
                return f"files:{digest(_start_of(Path(table.sources[row])) for row in rows)}"
            if not read_dataset:
                return None
            with seeded(0):
                parts = [part for row in rows for part in batches.leaves(self.input(int(table.index[row])))]
            kind = f"{getattr(parts[0], 'dtype', type(parts[0]).__name__)}{list(getattr(parts[0], 'shape', ()))}"
            return f"{kind}:{digest(parts)}"
        except Exception:  # some datasets can be read only by a loader's workers, which is no reason to end a fit
            return None


def _start_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.sha256(file.read(_BYTES)).hexdigest()


def finish(recorder: Recorder, trainer: Trainer) -> dict[int, Pass]:
    """Turn what all ranks recorded into a pass per loader."""
    name, passes = recorder.recording.name, {}
    prefix = ("test" if trainer.testing else "val") + (f"_{name}" if name else "")
    for number, loader in recorder.loaders.items():
        own = recorder.collections.pop(number)
        recorder.summarise_if_large(own, sum(from_all_ranks(own.logits, trainer.world_size)))
        gathered = gather(own, loader, trainer.global_rank, trainer.world_size)
        dataset = getattr(loader, "dataset", None)
        owners = [dataset, datamodule_of(trainer), trainer.lightning_module]
        if number not in recorder.vocabularies and gathered.rows is not None and gathered.rows.kind == "tokens":
            recorder.vocabularies[number] = Vocabulary.find(
                [recorder.recording, *owners, getattr(loader, "collate_fn", None)]
            )
        vocabulary = recorder.vocabularies.get(number)
        table, features = _table(recorder, gathered, owners, vocabulary)
        table = replace(table, caveats=[*table.caveats, *own.caveats])
        for caveat in table.caveats if trainer.is_global_zero else ():
            warnings.warn(caveat, stacklevel=1)
        suffix = f"/dataloader_idx_{number}" if len(recorder.loaders) > 1 else ""
        passes[number] = Pass(
            table,
            prefix,
            suffix,
            epoch=trainer.current_epoch,
            step=trainer.global_step,
            dataset=dataset,
            inputs=gathered.inputs,
            features=features,
            features_from=gathered.features_from,
            masks=gathered.masks,
            vocabulary=vocabulary,
        )
    return passes


def _table(
    recorder: Recorder, gathered: Gathered, name_owners: list[Any], vocabulary: Vocabulary | None
) -> tuple[PredictionTable, Tensor | None]:
    """With the features of its valid rows."""
    recording = recorder.recording
    rows = _no_rows(len(recording.class_names or "ab")) if gathered.rows is None else gathered.rows
    # A model does not change what it gives, so what one pass rules out stays so.
    kind = rows.task, rows.columns
    before = recorder.evidence.get(kind, Evidence())
    evidence = recorder.evidence[kind] = before.updated(rows)
    rows = settled(rows, evidence, recording)
    probabilities = evidence.shows_probabilities(rows.task, recording)
    if evidence != before and rows.task != "regression" and not rows.summarised_columns:
        log.info("Diagnostics: reading %s outputs as %s.", rows.task, "probabilities" if probabilities else "logits")

    table = tabulate(rows, recording)
    names = None if recording.class_names else batches.class_names(name_owners, len(table.class_names))
    if vocabulary is not None and not recording.class_names:
        names = names or vocabulary.names(len(table.class_names))
    sources = [gathered.paths[index] for index in table.source_index.tolist()] if gathered.paths else None
    table = replace(table, class_names=names or table.class_names, sources=sources, partial=recorder.partial)
    if not gathered.matched:
        table = replace(table, index=torch.full_like(table.index, -1), source_index=torch.full_like(table.index, -1))
    features = None if rows.features is None else rows.features[table.valid]
    table = table.with_invalid_apart()

    applies = {
        _NO_SAMPLES: not len(rows) and not recorder.partial,
        _NO_INDICES: not gathered.matched,
        _MISSED_SAMPLES: gathered.orders_differ,
        _SOFTMAX_TWICE: probabilities and len(table) and rows.loss_name == "cross_entropy",
    }
    caveats = [*caveats_of(table, from_probabilities=probabilities), *filter(applies.get, applies)]
    return replace(table, caveats=caveats), features


def _no_rows(classes: int) -> Rows:
    nothing = torch.empty(0, dtype=torch.int64)
    return Rows("multiclass", torch.empty(0, classes), nothing, nothing)
