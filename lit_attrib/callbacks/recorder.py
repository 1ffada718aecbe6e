"""The one recorder: logits, labels and indices from a Trainer's own evaluation steps."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import BatchSampler

from lit_attrib.callbacks import summarising
from lit_attrib.callbacks.masks import keep_worst
from lit_attrib.callbacks.ranks import Collection, Origin, from_all_ranks, real_draws
from lit_attrib.callbacks.rows import Evidence, Recording, Rows
from lit_attrib.capture.features import FeatureTap
from lit_attrib.capture.reader import PredictionReader, step_reorders
from lit_attrib.compat import evaluate_from_the_start, patched, with_batch_sampler
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.calibration import NUM_BINS
from lit_attrib.samples import sampling
from lit_attrib.samples.batches import collate_reorders, input_of, leaves
from lit_attrib.samples.vocabulary import Vocabulary
from lit_attrib.storage.describe import digest
from lit_attrib.tasks import TASKS, Kind

_STEPS = ("validation_step", "test_step")
_KEPT_INPUT_BYTES = 2**27


class BatchOrder(sampling.IndexLog):
    """Notes the batches that a loader draws, and can be told to deal out the samples of the later ones at random."""

    def __init__(self, batch_sampler: Any) -> None:
        super().__init__(batch_sampler)
        # Any other batch sampler groups its samples for a reason, such as their lengths.
        self.plain = type(batch_sampler) is BatchSampler
        self._source, self._shuffle_until = batch_sampler, 0

    def shuffle_until(self, batches: int) -> int:
        """Returns the number of the first batch that will be random. Workers have already drawn those before it."""
        self._shuffle_until = batches
        return len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        self.batches, self._shuffle_until = [], 0
        for batch in self._dealt(iter(self._source)):
            self.batches.append(copy.copy(batch))
            yield batch

    def _dealt(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            if len(self.batches) >= self._shuffle_until:
                yield batch
                continue
            rest = [batch, *islice(batches, self._shuffle_until - len(self.batches) - 1)]
            *samples, last = (sample for one in rest for sample in one)  # padding is told by being the last
            dealt = iter([*(samples[n] for n in np.random.default_rng(0).permutation(len(samples))), last])
            yield from (list(islice(dealt, len(one))) for one in rest)


class Recorder:
    """Wraps the strategy's evaluation steps for one call of `fit`, `validate` or `test`.

    A wrapper rather than batch hooks, so that the watch sees the step alone and ends with it, even if it raises.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.keep_inputs = self.keep_features = self.keep_training_order = False
        self.checks: list[Callable[[Kind], None]] = []  # by which its callbacks refuse a task
        self.confidence_bins = NUM_BINS
        self.vocabularies: dict[int, Vocabulary | None] = {}  # by loader, once it has been looked for
        self.loaders: dict[int, Any] = {}
        self.collections: dict[int, Collection] = {}
        self.evidence: dict[tuple[str, int], Evidence] = {}  # of all passes so far, by task and width
        self.partial: str | None = None
        self._readers: dict[tuple[bool, int], tuple[PredictionReader, FeatureTap]] = {}
        self._place = 0, 0
        self._undo = ExitStack()

    def attach(self, trainer: Trainer) -> None:
        strategy = trainer.strategy
        process = strategy.process_dataloader

        def process_dataloader(loader: Any) -> Any:
            # The last moment before a loader's workers start drawing indices, and after Lightning has sharded it.
            if trainer.training and self.keep_training_order:
                return process(sampling.with_index_log(loader))
            return process(loader if trainer.training or trainer.predicting else _with_batch_order(loader))

        steps = {name: partial(self._step, trainer, getattr(strategy, name)) for name in _STEPS}
        self._undo.enter_context(patched(strategy, process_dataloader=process_dataloader, **steps))

    def detach(self) -> None:
        self._undo.close()

    def start(self, trainer: Trainer) -> None:
        evaluate_from_the_start(trainer)
        loaders = _flattened(trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders)
        wanted = range(len(loaders)) if self.recording.dataloaders is None else self.recording.dataloaders
        if max(wanted) >= len(loaders) > 1:
            raise InputError(f"dataloaders={list(wanted)}, but the loaders are numbered 0 to {len(loaders) - 1}.")
        self.loaders = {number: loaders[number] for number in wanted if number < len(loaders)}
        self.collections = {number: _collection(own, trainer.world_size) for number, own in self.loaders.items()}
        self.partial = None

    def expect(self, batch_idx: int, dataloader_idx: int) -> None:
        self._place = batch_idx, dataloader_idx

    def _step(self, trainer: Trainer, step: Callable[..., Any], batch: Any, *args: Any) -> Any:
        batch_idx, number = self._place
        if number not in self.collections or _is_padding(loader := self.loaders[number], batch_idx):
            return step(batch, *args)
        module, collection = trainer.lightning_module, self.collections[number]
        regression = None if self.recording.task == "auto" else self.recording.task == "regression"
        reader, tap = self._readers.setdefault(
            (trainer.testing, number), (PredictionReader(self.recording.extract, regression=regression), FeatureTap())
        )
        index = sampling.batch_indices(loader, batch_idx)
        size = _length(batch) if index is None else len(index)
        if index is None and not batch_idx and trainer.world_size > 1:
            collection.opening = digest(leaves(batch))
        with tap.attached(module) if self.keep_features else nullcontext(), reader.watch(module, batch, size) as watch:
            output = step(batch, *args)
        predictions = reader.read(module, batch, output, watch)
        rows, outputs = summarising.rows_to_keep(predictions, self.recording, self.confidence_bins), len(predictions)
        for check in self.checks:
            check(rows.kind)
        if self.keep_features and (features := tap.read(predictions.logits, batch)) is not None:
            # A sequence has a row per position, and nothing reads features for those.
            rows = replace(rows, features=None if rows.are_sequences else features[rows.sample])
            collection.features_from = tap.source
        collection.streamed = index is None
        if index is None:
            index = collection.seen + torch.arange(outputs)
            collection.matched &= not sampling.has_positions(loader)
        collection.matched &= outputs == len(index) and not step_reorders(predictions, batch)
        if collection.matched and self.keep_inputs and rows.kind == "pixels":
            keep_worst(collection.masks, rows, predictions, input_of(batch), index, self.recording)
        elif collection.matched and self.keep_inputs and (collection.streamed or collection.private):
            self._keep_mistakes(collection, rows, input_of(batch), index)
        # Where a batch sampler regroups the samples, the padding is not last. Its index tells it later.
        by_place = is_plain(loader) or not (collection.matched or collection.streamed)
        collection.add(rows, index, outputs, real_draws(loader) if by_place else np.inf)
        logits = summarising.logits_in(rows, are_samples=size in (None, outputs))
        self.summarise_if_large(collection, collection.logits + logits)
        return output

    def summarise_if_large(self, collection: Collection, logits: float) -> None:
        """`logits` is how many the pass is now known to have."""
        if logits > summarising.MOST_LOGITS:
            # If it was large before, only its latest batch may still have logits.
            start = -1 if collection.logits > summarising.MOST_LOGITS else 0
            collection.batches[start:] = [
                summarising.summarised(own, self.recording) for own in collection.batches[start:]
            ]
        collection.logits = logits

    def _keep_mistakes(self, collection: Collection, rows: Rows, inputs: Any, index: Tensor) -> None:
        if not isinstance(inputs, Tensor | list | tuple) or len(inputs) != len(index) or not len(rows):
            return
        if rows.summarised_columns or rows.task == "regression":  # whose worst samples are shown without their inputs
            return
        samples = rows.sample[_may_be_wrong(rows, self.recording.threshold)].unique()
        for sample, number in zip(samples.tolist(), index[samples].tolist(), strict=True):
            value = inputs[sample]
            if len(collection.inputs) * max(getattr(value, "nbytes", 0), 4096) >= _KEPT_INPUT_BYTES:
                break
            collection.inputs[number] = value.to("cpu", copy=True) if isinstance(value, Tensor) else copy.copy(value)


def _may_be_wrong(rows: Rows, threshold: float) -> Tensor:
    """How the rows are read is settled after the pass, so this has the mistakes under any reading."""
    answers = [TASKS[rows.task].decide(rows.outputs, threshold)]
    answers += [] if rows.task == "multiclass" else [(rows.outputs > threshold).view_as(rows.labels)]
    wrong = [(own != rows.labels).view(len(rows), -1).any(dim=1) for own in answers]
    if rows.classes is not None:
        wrong += [
            own != rows.classes for own in ([rows.outputs.argmax(dim=1)] if rows.task == "multilabel" else answers)
        ]
    return torch.stack(wrong).any(dim=0)


def is_plain(loader: Any) -> bool:
    """Whether its batches are its sampler's samples in their order, and could be dealt out in another."""
    order = getattr(loader, "batch_sampler", None)
    return isinstance(order, BatchOrder) and order.plain


def _with_batch_order(loader: Any) -> Any:
    logged = sampling.with_index_log(loader)
    if logged is not loader:
        with_batch_sampler(logged, BatchOrder(loader.batch_sampler))
    return logged


def _collection(loader: Any, world_size: int) -> Collection:
    batched = sampling.has_positions(loader) and loader.batch_sampler is not None
    origin = Origin.of(loader) if world_size > 1 else Origin()
    private = len(set(from_all_ranks(origin, world_size))) > 1
    return Collection(origin, private, matched=not (batched and collate_reorders(loader)))


def _is_padding(loader: Any, batch_idx: int) -> bool:
    """With `batch_size=None` a sampler draws whole batches, and pads with those."""
    return getattr(loader, "batch_sampler", None) is None and batch_idx >= real_draws(loader)


def _length(batch: Any) -> int | None:
    return next((len(leaf) for leaf in leaves(batch) if isinstance(leaf, Tensor) and leaf.ndim), None)


def _flattened(loaders: Any) -> list[Any]:
    if isinstance(loaders, dict):
        loaders = list(loaders.values())
    if isinstance(loaders, list | tuple):
        return [loader for item in loaders for loader in _flattened(item)]
    return [loaders]
