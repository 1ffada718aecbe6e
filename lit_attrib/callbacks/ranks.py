"""One loader's rows as they arrive on one rank, and how all ranks' rows become one set with each sample once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from lit_attrib.callbacks.masks import Masks
from lit_attrib.callbacks.rows import Rows, join
from lit_attrib.isolation import Generators
from lit_attrib.samples.batches import input_of, leaves, source_indices, source_paths, unwrapped
from lit_attrib.samples.fingerprint import split_digest
from lit_attrib.samples.sampling import has_positions
from lit_attrib.storage.describe import digest

_PROBES = 16  # samples by which two ranks' datasets are told apart
_SAME = 1e-3  # the relative distance between two outputs that another batch's arithmetic can explain


def from_all_ranks(own: Any, world_size: int) -> list[Any]:
    """Every rank must call this, also one that has nothing to add."""
    gathered = [own] * world_size
    if world_size > 1:
        torch.distributed.all_gather_object(gathered, own)
    return gathered


@dataclass(frozen=True)
class Origin:
    """The dataset that one rank reads. Its source is the same with `Subset`s unwrapped."""

    size: int = 0
    source_size: int = 0
    split: str | None = None  # a digest of what the Subsets pick
    content: str | None = None  # and of a few samples of the source, if they can be read alike twice

    @classmethod
    def of(cls, loader: Any) -> "Origin":
        if not has_positions(loader) or not hasattr(source := unwrapped(loader.dataset), "__len__"):
            return cls()
        first, second = _content(source), _content(source)
        return cls(len(loader.dataset), len(source), split_digest(loader.dataset), first if first == second else None)


def _content(dataset: Any) -> str | None:
    rows = np.unique(np.linspace(0, len(dataset) - 1, _PROBES, dtype=int)).tolist()
    try:
        with Generators(dataset).preserved() as generators:
            generators.seed(0)
            return digest(leaf for row in rows for leaf in leaves(input_of(dataset[row])))
    except Exception:  # some datasets can be read only by a loader's workers
        return None


@dataclass(frozen=True)
class PaddedBatch:
    """A rank's last batch of `size` samples, one of which repeats another rank's first. They gave `outputs` rows."""

    size: int
    outputs: int

    def without_padding(self, rows: Rows, originals: Rows | None) -> Rows:
        """For rows that cannot be told by their place: drop those most like `originals`, the other ranks' first."""
        if self.size == 1:
            return rows.picked(slice(0))
        if originals is None or not len(originals) or not len(rows):
            return rows
        outputs, output_of_row = rows.sample.unique(return_inverse=True)
        distances = _distances(rows, originals)
        distances = distances.new_zeros(len(outputs)).scatter_reduce(0, output_of_row, distances, "amax")
        repeats = distances.argsort(stable=True)
        each, uneven = divmod(self.outputs, self.size)
        if uneven or len(outputs) < self.outputs:  # the padding may have left any number of rows, or none
            repeats = repeats[distances[repeats] <= _SAME]
        return rows.picked(~torch.isin(output_of_row, repeats if uneven else repeats[:each]))


def _distances(rows: Rows, originals: Rows) -> Tensor:
    """From each row to the nearest original with its label."""
    own, others = (side.outputs.nan_to_num(0, 0, 0).double() for side in (rows, originals))
    same_label = (rows.labels[:, None] == originals.labels).reshape(len(own), len(others), -1).all(dim=2)
    return torch.cdist(own, others).masked_fill(~same_label, torch.inf).amin(dim=1) / (1 + own.norm(dim=1))


@dataclass
class Collection:
    """In `batches`, each row's `sample` is its dataset index, or in a stream its order of arrival."""

    origin: Origin = Origin()
    private: bool = False  # the ranks read different datasets, so the one that writes cannot read this one's samples
    matched: bool = True  # every batch had one row of outputs per sample, in their order
    streamed: bool = False
    batches: list[Rows] = field(default_factory=list)
    drawn: list[Tensor] = field(default_factory=list)  # each batch's indices, labelled or not
    seen: int = 0  # and their number
    opening: str | None = None  # a digest of a stream's first inputs
    padded: PaddedBatch | None = None  # the last batch, if its padding is still among its rows
    features_from: str | None = None
    inputs: dict[int, Any] = field(default_factory=dict)  # of the mistakes that cannot be read again
    masks: dict[int, Masks] = field(default_factory=dict)  # of the worst images
    logits: float = 0  # how many of tokens it has been given
    caveats: list[str] = field(default_factory=list)  # that a callback has added while the pass ran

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
        self.drawn.append(index)
        self.seen += len(index)

    @property
    def indexed(self) -> bool:
        return self.matched and not self.streamed


@dataclass(frozen=True, eq=False)
class _Shard:
    """All that a rank sends to the others."""

    own: Collection
    rows: Rows
    drawn: Tensor  # source indices, sorted
    paths: dict[int, str]  # by source index
    part: int | None  # which share of a DistributedSampler it was dealt
    order: str | None  # a digest of what the user's own sampler drew, if Lightning deals that out
    draws_repeats: bool  # on purpose


@dataclass(frozen=True, eq=False)
class Gathered:
    """All ranks' rows. If the ranks read different datasets, the indices count through those in the ranks' order."""

    rows: Rows | None = None
    matched: bool = True
    paths: dict[int, str] = field(default_factory=dict)  # by source index
    inputs: dict[int, Any] | None = None  # by index, in place of the dataset
    features_from: str | None = None
    orders_differ: bool = False  # so the ranks took their shares from different lists, and missed some samples
    masks: dict[int, Masks] = field(default_factory=dict)  # by index


def sharding_sampler(loader: Any) -> DistributedSampler[Any] | None:
    batch_sampler = getattr(loader, "batch_sampler", None)
    sampler = getattr(loader if batch_sampler is None else batch_sampler, "sampler", None)
    return sampler if isinstance(sampler, DistributedSampler) else None


def real_draws(loader: Any) -> float:
    """How many of this rank's draws are real. A DistributedSampler pads the rest with repeats."""
    sampler: Any = sharding_sampler(loader)
    return np.inf if sampler is None else len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))


def gather(own: Collection, loader: Any, rank: int, world_size: int) -> Gathered:
    """On every rank. This uses `own` up."""
    firsts = from_all_ranks(own.batches[:1], world_size)
    if own.padded is not None:
        others = [rows for other, first in enumerate(firsts) if other != rank for rows in first]
        own.batches[-1] = own.padded.without_padding(own.batches[-1], join(others) if others else None)
    shards: list[_Shard] = []
    for shard in filter(None, from_all_ranks(_shard_of(own, loader), world_size)):
        if not any(_repeats(shard, earlier) for earlier in shards):
            shards.append(shard)
    return _merged(shards) if shards else Gathered()


def _shard_of(own: Collection, loader: Any) -> _Shard | None:
    if not own.batches:
        return None
    rows, drawn, dataset = join(own.batches), torch.cat(own.drawn), getattr(loader, "dataset", None)
    own.batches, own.drawn, paths = [], [], {}
    if own.indexed:
        rows = replace(rows, source_index=(source_index := source_indices(dataset, rows.sample)))
        listed = source_paths(dataset, source_index)
        paths = dict(zip(source_index.tolist(), listed, strict=True)) if listed else {}
    drawn = drawn if own.streamed else source_indices(dataset, drawn).sort().values
    sampler: Any = sharding_sampler(loader)
    wraps = type(sampler).__name__.endswith("DistributedSamplerWrapper") and not own.streamed
    order = np.array([int(sampler.dataset[n]) for n in range(len(sampler.dataset))] if wraps else [])
    part = None if sampler is None else sampler.rank
    return _Shard(own, rows, drawn, paths, part, digest([order]), len(np.unique(order)) < len(order))


def _repeats(shard: _Shard, other: _Shard) -> bool:
    """Whether two ranks evaluated the same samples, as they do if the data is not sharded."""
    if shard.part != other.part or len(shard.rows) != len(other.rows):
        return False
    if not shard.own.streamed:
        return torch.equal(shard.drawn, other.drawn) and _same_source(shard, other)
    same_start = shard.own.opening == other.own.opening
    if same_start and torch.equal(shard.rows.labels, other.rows.labels):
        return True
    # Each rank may have shuffled the stream in its own way. Outputs that are all alike would prove nothing.
    outputs, labels = zip(*((one.rows.outputs, one.rows.labels) for one in (shard, other)), strict=True)
    varied = bool((outputs[0] != outputs[0][:1]).any())
    return varied and all(_close(*(column.sort(dim=0).values for column in pair)) for pair in (outputs, labels))


def _same_source(shard: _Shard, other: _Shard) -> bool:
    mine, theirs = shard.own.origin, other.own.origin
    if mine.source_size != theirs.source_size or (mine.content and theirs.content):
        return (mine.source_size, mine.content) == (theirs.source_size, theirs.content)
    # The datasets could not be read here, so the rows that have an index in common must tell.
    keys = (one.rows.sample if one.rows.source_index is None else one.rows.source_index for one in (shard, other))
    _, *common = np.intersect1d(*(key.numpy() for key in keys), return_indices=True)  # type: ignore[call-overload]
    a, b = (one.rows.picked(torch.from_numpy(rows)) for one, rows in zip((shard, other), common, strict=True))
    return torch.equal(a.labels, b.labels) and _close(a.outputs, b.outputs)


def _same_dataset(shard: _Shard, other: _Shard) -> bool:
    return shard.own.origin.split == other.own.origin.split and _same_source(shard, other)


def _close(a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a.double(), b.double(), rtol=_SAME, atol=1e-5, equal_nan=True)


def _merged(shards: list[_Shard]) -> Gathered:
    if all(shard.own.indexed for shard in shards):
        return _merged_by_index(shards)
    batches: list[Rows] = []
    inputs: dict[int, Any] = {}
    for rank, shard in enumerate(shards):
        batches.append(replace(shard.rows, sample=shard.rows.sample * len(shards) + rank, source_index=None))
        inputs |= {sample * len(shards) + rank: value for sample, value in shard.own.inputs.items()}
    matched = all(shard.own.matched for shard in shards)
    masks = {n * len(shards) + rank: own for rank, shard in enumerate(shards) for n, own in shard.own.masks.items()}
    return Gathered(join(batches), matched, {}, inputs, shards[0].own.features_from, _orders_differ(shards), masks)


def _merged_by_index(shards: list[_Shard]) -> Gathered:
    starts = _starts(shards, _same_dataset, [shard.own.origin.size for shard in shards])
    source_starts = _starts(shards, _same_source, [shard.own.origin.source_size for shard in shards])
    batches: list[Rows] = []
    paths: dict[int, str] = {}
    inputs: dict[int, Any] = {}
    counted = torch.empty(0, dtype=torch.int64)
    for shard, start, source_start in zip(shards, starts, source_starts, strict=True):
        assert shard.rows.source_index is not None
        index, source_index = shard.rows.sample + start, shard.rows.source_index + source_start
        rows = replace(shard.rows, sample=index, source_index=source_index)
        # A Subset may list a sample twice on purpose, so its own index counts wherever all ranks have the same one.
        identity = source_index if any(starts) else index
        overlaps = batches and not shard.draws_repeats and (again := torch.isin(identity, counted)).any()
        batches.append(rows.picked(~again) if overlaps else rows)
        counted = torch.cat([counted, identity])
        paths |= {number + source_start: path for number, path in shard.paths.items()}
        inputs |= {number + start: value for number, value in shard.own.inputs.items()}
    private = any(starts) or shards[0].own.private
    features_from = shards[0].own.features_from
    masks = {n + start: own for shard, start in zip(shards, starts, strict=True) for n, own in shard.own.masks.items()}
    return Gathered(
        join(batches), True, paths, inputs if private else None, features_from, _orders_differ(shards), masks
    )


def _starts(shards: list[_Shard], same: Callable[[_Shard, _Shard], bool], sizes: list[int]) -> list[int]:
    """Where each rank's dataset begins, when the distinct ones are laid end to end."""
    starts: list[int] = []
    end = 0
    for shard, size in zip(shards, sizes, strict=True):
        twins = [start for other, start in zip(shards, starts, strict=False) if same(shard, other)]
        starts.append(twins[0] if twins else end)
        end += 0 if twins else size
    return starts


def _orders_differ(shards: list[_Shard]) -> bool:
    return len({shard.order for shard in shards}) > 1 and not any(shard.draws_repeats for shard in shards)
