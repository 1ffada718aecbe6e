"""The one recorder: logits, labels and indices from a Trainer's own evaluation steps."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lit_attrib.callbacks.collection import Collection, Outputs
from lit_attrib.callbacks.rows import Rows, rows_of
from lit_attrib.capture.features import FeatureTap
from lit_attrib.capture.reader import Extract, PredictionReader, step_reorders
from lit_attrib.exceptions import InputError
from lit_attrib.samples import sampling
from lit_attrib.samples.batches import collate_reorders, input_of, leaves
from lit_attrib.tasks import TASKS

_STEPS = ("validation_step", "test_step")
_KEPT_INPUT_BYTES = 2**27


@dataclass(frozen=True)
class Recording:
    """What to record. Callbacks that agree on it share a recorder."""

    extract: Extract | None
    name: str | None
    dataloaders: Sequence[int] | None
    class_names: Sequence[str] | None
    threshold: float
    ignore_index: int | None
    outputs: Outputs


class Recorder:
    """Wraps the strategy's evaluation steps for one call of `fit`, `validate` or `test`.

    A wrapper rather than batch hooks, so that the watch sees the step alone and ends with it, even if it raises.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.keep_inputs = self.keep_features = False
        self.probabilities = {"auto": None, "logits": False, "probabilities": True}[recording.outputs]
        self.loaders: dict[int, Any] = {}
        self.collections: dict[int, Collection] = {}
        self.partial: str | None = None
        self._readers: dict[tuple[bool, int], tuple[PredictionReader, FeatureTap]] = {}
        self._place = 0, 0

    def attach(self, trainer: Trainer) -> None:
        strategy = trainer.strategy
        process = strategy.process_dataloader

        def process_dataloader(loader: Any) -> Any:
            # The last moment before a loader's workers start drawing indices, and after Lightning has sharded it.
            return process(loader if trainer.training or trainer.predicting else sampling.with_index_log(loader))

        vars(strategy)["process_dataloader"] = process_dataloader
        vars(strategy).update({name: partial(self._step, trainer, getattr(strategy, name)) for name in _STEPS})

    @staticmethod
    def detach(trainer: Trainer) -> None:
        for name in ("process_dataloader", *_STEPS):
            vars(trainer.strategy).pop(name, None)

    def start(self, trainer: Trainer) -> None:
        loaders = _flattened(trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders)
        wanted = range(len(loaders)) if self.recording.dataloaders is None else self.recording.dataloaders
        if max(wanted) >= len(loaders) > 1:
            raise InputError(f"dataloaders={list(wanted)}, but the loaders are numbered 0 to {len(loaders) - 1}.")
        self.loaders = {number: loaders[number] for number in wanted if number < len(loaders)}
        self.collections = {n: Collection(matched=not _hides_its_samples(own)) for n, own in self.loaders.items()}
        self.partial = None

    def expect(self, batch_idx: int, dataloader_idx: int) -> None:
        self._place = batch_idx, dataloader_idx

    def _step(self, trainer: Trainer, step: Callable[..., Any], batch: Any, *args: Any) -> Any:
        batch_idx, number = self._place
        if number not in self.collections:
            return step(batch, *args)
        module, collection = trainer.lightning_module, self.collections[number]
        reader, tap = self._readers.setdefault(
            (trainer.testing, number), (PredictionReader(self.recording.extract), FeatureTap())
        )
        loader = self.loaders[number]
        index = sampling.batch_indices(loader, batch_idx)
        size = _length(batch) if index is None else len(index)
        with tap.attached(module) if self.keep_features else nullcontext(), reader.watch(module, batch, size) as watch:
            output = step(batch, *args)
        predictions = reader.read(module, batch, output, watch)
        rows, outputs = rows_of(predictions, self.recording.ignore_index), len(predictions.logits)
        if self.keep_features and (features := tap.read(predictions.logits, batch)) is not None:
            # A sequence has a row per position, and nothing reads features for those.
            rows = replace(rows, features=None if rows.are_sequences else features[rows.sample])
            collection.features_from = tap.source
        collection.loss_name, collection.streamed = predictions.loss_name, index is None
        collection.may_be_probabilities = predictions.may_be_probabilities
        collection.ignored_class = predictions.ignored_class
        if index is None:
            index = collection.seen + torch.arange(outputs)
            collection.matched &= not sampling.has_positions(loader)
        collection.matched &= outputs == len(index) and not step_reorders(predictions, batch)
        if collection.matched and collection.streamed and self.keep_inputs:
            self._keep_mistakes(collection, rows, input_of(batch), len(index))
        collection.add(rows, index, outputs, sampling.real_samples(loader))
        return output

    def _keep_mistakes(self, collection: Collection, rows: Rows, inputs: Any, size: int) -> None:
        if not isinstance(inputs, Tensor | list | tuple) or len(inputs) != size:
            return
        # Whether outputs are logits is decided after the pass, so keep what would be a mistake either way.
        wrong = TASKS[rows.task].decide(rows.outputs, self.recording.threshold) != rows.labels
        if rows.task != "multiclass":
            wrong |= (rows.outputs > self.recording.threshold).view_as(wrong) != rows.labels
        for sample in rows.sample[wrong.nonzero()[:, 0]].unique().tolist():
            value = inputs[sample]
            if len(collection.inputs) * max(getattr(value, "nbytes", 0), 4096) < _KEPT_INPUT_BYTES:
                kept = value.to("cpu", copy=True) if isinstance(value, Tensor) else copy.copy(value)
                collection.inputs[collection.seen + sample] = kept


def _hides_its_samples(loader: Any) -> bool:
    return sampling.has_positions(loader) and loader.batch_sampler is not None and collate_reorders(loader)


def _length(batch: Any) -> int | None:
    return next((len(leaf) for leaf in leaves(batch) if isinstance(leaf, Tensor) and leaf.ndim), None)


def _flattened(loaders: Any) -> list[Any]:
    if isinstance(loaders, dict):
        loaders = list(loaders.values())
    if isinstance(loaders, list | tuple):
        return [loader for item in loaders for loader in _flattened(item)]
    return [loaders]
