"""One loader's rows as they arrive, and the table that all ranks make of them."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

from lit_attrib.capture.predictions import are_probabilities
from lit_attrib.capture.rows import Rows
from lit_attrib.exceptions import InputError
from lit_attrib.storage.table import PredictionTable, Task

Outputs = Literal["auto", "logits", "probabilities"]


@dataclass
class Collection:
    """In `batches`, each row's `sample` is its dataset index, or in a stream its order of arrival."""

    batches: list[Rows] = field(default_factory=list)
    seen: int = 0  # samples, labelled or not
    streamed: bool = False
    matched: bool = True  # every batch had one row of outputs per sample
    loss_name: str | None = None
    inputs: dict[int, Any] = field(default_factory=dict)  # of a stream's mistakes, which cannot be read again

    def joined(self) -> "Collection":
        return replace(self, batches=[join(self.batches)] if self.batches else [])


def join(batches: list[Rows]) -> Rows:
    if len({(rows.task, rows.outputs.shape[1], rows.position is None) for rows in batches}) > 1:
        raise InputError("The model's outputs change their shape from batch to batch. Choose them with extract=.")
    if len(batches) == 1:
        return batches[0]
    outputs, labels, sample = (
        torch.cat([getattr(rows, name) for rows in batches]) for name in ("outputs", "labels", "sample")
    )
    positions = [rows.position for rows in batches if rows.position is not None]
    return Rows(batches[0].task, outputs, labels, sample, torch.cat(positions) if positions else None)


def from_all_ranks(own: Any, world_size: int) -> list[Any]:
    """Every rank must call this, also one that has nothing to add."""
    gathered = [own] * world_size
    if world_size > 1:
        torch.distributed.all_gather_object(gathered, own)
    return gathered


def merge(shards: list[Collection]) -> Collection:
    """All ranks' joined collections as one. Data that is not sharded counts once."""
    first = shards[0]
    distinct = [first, *(shard for shard in shards[1:] if not _same_samples(first, shard))]
    merged = Collection(streamed=any(shard.streamed for shard in distinct))
    for rank, shard in enumerate(distinct):
        stride, offset = (len(distinct), rank) if merged.streamed else (1, 0)
        merged.batches += [replace(rows, sample=rows.sample * stride + offset) for rows in shard.batches]
        merged.inputs |= {sample * stride + offset: value for sample, value in shard.inputs.items()}
        merged.matched &= shard.matched
        merged.loss_name = merged.loss_name or shard.loss_name
    return merged.joined()


def _same_samples(first: Collection, other: Collection) -> bool:
    if not (first.batches and other.batches) or len(first.batches[0].sample) != len(other.batches[0].sample):
        return False
    a, b = first.batches[0], other.batches[0]
    if first.streamed or not first.matched:
        return torch.equal(a.labels, b.labels) and torch.allclose(a.outputs, b.outputs, atol=1e-5, equal_nan=True)
    return torch.equal(a.sample.sort().values, b.sample.sort().values)


def holds_probabilities(rows: Rows, loss_name: str | None) -> bool:
    """What `outputs="auto"` decides, from all rows at once: a single row of logits may well sum to 1."""
    if loss_name not in (None, "cross_entropy") or not len(rows.labels):
        return False
    return are_probabilities(rows.outputs, exclusive=rows.task == "multiclass")


def as_logits(probabilities: Tensor, task: Task) -> Tensor:
    return probabilities.double().log() if task == "multiclass" else torch.logit(probabilities.double(), eps=1e-15)


def tabulate(rows: Rows, probabilities: bool, threshold: float) -> PredictionTable:
    """The valid rows by index, so that neither batches nor ranks can change a sum's order."""
    logits = as_logits(rows.outputs, rows.task) if probabilities else rows.outputs
    # One minus infinity is a masked class. A row's largest logit must be finite.
    valid = (logits.amax(dim=1) if rows.task == "multiclass" else logits.sum(dim=1)).isfinite()
    order = rows.sample.argsort(stable=True)
    order = order[valid[order]]
    picked = slice(None) if torch.equal(order, torch.arange(len(valid))) else order
    names = [str(number) for number in range(2 if rows.task == "binary" else logits.shape[1])]
    position = None if rows.position is None else rows.position[picked]
    index = rows.sample[picked]
    return PredictionTable(
        rows.task,
        logits[picked],
        rows.labels[picked],
        index,
        index,
        names,
        position,
        threshold=threshold,
        invalid=len(valid) - len(order),
    )
