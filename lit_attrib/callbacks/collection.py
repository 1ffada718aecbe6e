"""One loader's rows as they arrive, and the table that all ranks make of them."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

from lit_attrib.callbacks.padding import PaddedBatch
from lit_attrib.callbacks.rows import Rows
from lit_attrib.exceptions import InputError
from lit_attrib.storage.table import PredictionTable
from lit_attrib.tasks import are_probabilities, as_logits

Outputs = Literal["auto", "logits", "probabilities"]


@dataclass
class Collection:
    """In `batches`, each row's `sample` is its dataset index, or in a stream its order of arrival."""

    batches: list[Rows] = field(default_factory=list)
    seen: int = 0  # samples, labelled or not
    streamed: bool = False
    matched: bool = True  # every batch had one row of outputs per sample, in their order
    padded: PaddedBatch | None = None  # the last batch, if its padding is still among its rows
    features_from: str | None = None
    loss_name: str | None = None
    may_be_probabilities: bool = True
    ignored_class: int | None = None  # which the loss leaves out
    inputs: dict[int, Any] = field(default_factory=dict)  # of a stream's mistakes, which cannot be read again

    def add(self, rows: Rows, index: Tensor, outputs: int, real: float) -> None:
        """A batch of the samples `index`, which gave so many `outputs`. This rank's first `real` are no padding."""
        padded = real - self.seen < len(index)
        if self.matched:
            rows = rows.picked(rows.sample < real - self.seen) if padded else rows
            self.batches.append(replace(rows, sample=index[rows.sample]))
        else:
            # Made-up numbers, distinct so that an early stop still sees independent samples.
            self.batches.append(replace(rows, sample=self.seen + rows.sample))
            self.padded = PaddedBatch(len(index), outputs) if padded else None
        self.seen += len(index)

    def joined(self) -> "Collection":
        return replace(self, batches=[join(self.batches)] if self.batches else [])


def join(batches: list[Rows]) -> Rows:
    if len({(rows.task, rows.outputs.shape[1], rows.position is None) for rows in batches}) > 1:
        raise InputError("The model's outputs change their shape from batch to batch. Choose them with extract=.")
    if len(batches) == 1:
        return batches[0]
    names = ("outputs", "labels", "sample", "position", "features")
    return Rows(batches[0].task, *(_column([getattr(rows, name) for rows in batches]) for name in names))


def _column(parts: list[Any]) -> Any:
    """None if some batch lacks it, or has it in another width."""
    return (
        torch.cat(parts) if all(part is not None and part.shape[1:] == parts[0].shape[1:] for part in parts) else None
    )


def from_all_ranks(own: Any, world_size: int) -> list[Any]:
    """Every rank must call this, also one that has nothing to add."""
    gathered = [own] * world_size
    if world_size > 1:
        torch.distributed.all_gather_object(gathered, own)
    return gathered


def gather(own: Collection, rank: int, world_size: int) -> Collection:
    """All ranks' rows, on every rank. This uses `own` up."""
    firsts = from_all_ranks(own.batches[:1], world_size)
    if own.padded is not None:
        others = [rows for other, first in enumerate(firsts) if other != rank for rows in first]
        own.batches[-1] = own.padded.without_padding(own.batches[-1], join(others) if others else None)
    own.batches = own.joined().batches
    return _merge(from_all_ranks(own, world_size))


def _merge(shards: list[Collection]) -> Collection:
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
        merged.may_be_probabilities &= shard.may_be_probabilities
        merged.features_from = merged.features_from or shard.features_from
    return merged.joined()


def _same_samples(first: Collection, other: Collection) -> bool:
    if not (first.batches and other.batches) or len(first.batches[0].sample) != len(other.batches[0].sample):
        return False
    a, b = first.batches[0], other.batches[0]
    if first.streamed or not first.matched:
        return torch.equal(a.labels, b.labels) and torch.allclose(a.outputs, b.outputs, atol=1e-5, equal_nan=True)
    return torch.equal(a.sample.sort().values, b.sample.sort().values)


def holds_probabilities(rows: Rows, may_be: bool) -> bool:
    """What `outputs="auto"` decides, from all rows at once: a single row of logits may well sum to 1."""
    if not may_be or not len(rows.labels):
        return False
    return are_probabilities(rows.outputs, exclusive=rows.task == "multiclass")


def valid_rows(rows: Rows, probabilities: bool) -> Rows:
    """As logits, and by index, so that neither batches nor ranks can change a sum's order."""
    if probabilities:
        rows = replace(rows, outputs=as_logits(rows.outputs, exclusive=rows.task == "multiclass"))
    # One minus infinity is a masked class. A row's largest logit must be finite.
    valid = (rows.outputs.amax(dim=1) if rows.task == "multiclass" else rows.outputs.sum(dim=1)).isfinite()
    order = rows.sample.argsort(stable=True)
    order = order[valid[order]]
    return rows if torch.equal(order, torch.arange(len(valid))) else rows.picked(order)


def tabulate(rows: Rows, probabilities: bool, threshold: float) -> PredictionTable:
    kept = valid_rows(replace(rows, features=None), probabilities)
    names = [str(number) for number in range(2 if rows.task == "binary" else rows.outputs.shape[1])]
    columns = kept.outputs, kept.labels, kept.sample, kept.sample, names, kept.position if rows.are_sequences else None
    return PredictionTable(rows.task, *columns, threshold=threshold, invalid=len(rows.labels) - len(kept.labels))
