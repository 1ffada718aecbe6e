"""Tensors that are computed once for each sample, and are then looked up by row.

They lie in temporary files, which all processes of a machine map and fill together. The system keeps them in memory as
far as there is room.
"""

import atexit
import math
import multiprocessing
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from filelock import FileLock, Timeout
from rich.filesize import decimal
from torch import Tensor

from lit_attrib.samples.batches import labels_in, leaves, refilled, tensors_in
from lit_attrib.samples.fingerprint import checksums_of
from lit_attrib.samples.samples import Samples
from lit_attrib.storage.describe import digest
from lit_attrib.storage.model_file import raw_bytes

LIMIT = 16 * 10**9  # bytes, and never more than half of what is free
_CHUNK = 32  # rows that are computed together. Who computes them then cannot change their rounding.
_PROBES = 16
_PREFIX = "lit_attrib-cache-"

Compute = Callable[[Any, Sequence[bool]], Sequence[Tensor | None]]  # from a batch to the columns that are wanted


class NotCached(Exception):
    """The cache cannot give what a real batch would, so the slow way must be taken."""


class Extent(NamedTuple):
    rows: int
    length: int  # to which the batch is padded; 0 if it has no padding


@dataclass(frozen=True)
class Column:
    key: str  # the same only for the same function of a sample
    shape: tuple[int | None, ...]  # of one row, with None for the axis along which batches are padded
    dtype: torch.dtype
    padding: float = 0
    reads_label: bool = True

    def shaped(self, length: int) -> list[int]:
        return [length if size is None else size for size in self.shape]

    def cut(self, values: Tensor, start: int, stop: int) -> Tensor:
        """A part of the padded axis of (rows, ...) `values`."""
        return values.narrow(1 + self.shape.index(None), start, stop - start) if None in self.shape else values


@dataclass(frozen=True, eq=False)
class Layout:
    """How the batches of `samples` are made of rows, as seen on two `probes` that differ in size and in padding."""

    samples: Samples
    probes: tuple[Samples, Samples]
    extents: tuple[Extent, Extent]
    template: Any  # the first probe's batch
    columns: tuple[Column, ...] = ()  # one for each tensor in a batch
    label_part: int | None = None  # the part of a sample that is nothing but its label
    home: str = ""  # the folder's name, which a worker must take from the process that it serves

    @classmethod
    def of(cls, samples: Samples) -> Self:
        samples = samples.whole
        if samples.batch_size == 1 or not samples.is_repeatable or len(spread := samples.spread(_PROBES)) < 5:
            raise NotCached("the samples are too few, or cannot be read twice alike")
        by_size = np.argsort([_size(samples.read([index])) for index in spread.indices.tolist()], kind="stable")
        probes = spread.select(by_size[:2]), spread.select(by_size[[len(by_size) // 2, -2, -1]])
        batches = [samples.read(probe.indices.tolist()) for probe in probes]
        pairs = list(zip(*map(tensors_in, batches), strict=False))
        lengths = {
            (a, b) for one, other in pairs for a, b in zip(one.shape[1:], other.shape[1:], strict=False) if a != b
        }
        if not pairs or len(lengths) > 1:
            raise NotCached("a batch holds no tensors, or is padded to several lengths")
        first, second = lengths.pop() if lengths else (0, 0)
        layout = cls(samples, probes, (Extent(2, first), Extent(3, second)), batches[0], home=home())
        label, collate = labels_in(batches[0]), samples.settings["collate_fn"]
        part = _label_part(probes[0], batches[0])
        keys = [digest([collate, *pair]) for pair in pairs]
        columns = [
            replace(layout.column(key, *pair), reads_label=pair[0] is label)
            for key, pair in zip(keys, pairs, strict=True)
        ]
        return replace(layout, columns=tuple(map(layout._with_padding, columns, range(len(pairs)))), label_part=part)

    @property
    def is_padded(self) -> bool:
        return bool(self.extents[0].length)

    @property
    def is_complete(self) -> bool:
        """Whether a batch holds nothing but tensors, and so can be made from its columns."""
        return all(isinstance(leaf, Tensor | None) for leaf in leaves(self.template))

    def column(self, key: str, first: Tensor, second: Tensor) -> Column:
        """For a tensor that is `first` on one probe and `second` on the other."""
        rows, lengths = zip(*self.extents, strict=True)
        sizes = list(zip(first.shape, second.shape, strict=False))
        varying = [pair for pair in sizes[1:] if pair[0] != pair[1]]
        if first.ndim != second.ndim or sizes[:1] != [rows] or varying not in ([], [lengths]) or first.is_sparse:
            raise NotCached(f"a tensor of shape {tuple(second.shape)} has no row for each sample")
        return Column(key, tuple(a if a == b else None for a, b in sizes[1:]), first.dtype)

    def probe(self, number: int) -> Any:
        return self.samples.read(self.probes[number].indices.tolist())

    def batch(self, tensors: Iterable[Tensor]) -> Any:
        return refilled(self.template, iter(tensors), None)

    def length_of(self, batch: Any) -> int:
        shapes = zip(self.columns, tensors_in(batch), strict=True)
        return next(
            (values.shape[1 + column.shape.index(None)] for column, values in shapes if None in column.shape), 0
        )

    def trials(self, columns: Sequence[Column], compute: Compute) -> Iterator[tuple[Any, list[Tensor], int]]:
        """Real batches of the probes, each with its `columns` and length as they were computed in other company."""
        indices = torch.cat([probe.indices for probe in self.probes])
        table = Table(self.of_only(indices), columns, compute)
        for picked in (indices[[4, 0, 2]], indices[[1, 0]]):  # with much padding, and with less than the table's
            yield self.samples.read(picked.tolist()), *gather([table], picked)

    def of_only(self, indices: Tensor) -> Self:
        """For a trial, which should not wait for whole chunks of all the samples."""
        return replace(self, samples=self.samples.alone(indices))

    def require_exact(self) -> None:
        """Refuse batches that are more than their rows, padded on the right."""
        trials = self.trials(self.columns, as_they_are)
        if not self.is_complete or any(digest(tensors) != digest(tensors_in(real)) for real, tensors, _ in trials):
            raise NotCached("a batch is more than the tensors of its samples")

    def _with_padding(self, column: Column, place: int) -> Column:
        if None not in column.shape:
            return column
        shortest, longest = int(self.probes[0].indices[0]), int(self.probes[1].indices[-1])
        last = self.extents[1].length
        padded = column.cut(tensors_in(self.samples.read([shortest, longest]))[place][:1], last - 1, last)
        return replace(column, padding=padded.flatten()[0].item())

    @cached_property
    def _indices(self) -> Tensor:
        return self.samples.indices.unique()

    def _identity(self, reads_label: bool) -> str:
        """Without the labels if they do not matter, so that a relabelled dataset finds its features."""
        checksums = self.samples.checksums[np.unique(self.samples.indices, return_index=True)[1]]
        unread = [] if reads_label or self.label_part is None else [self.label_part]
        return digest([np.delete(checksums, unread, axis=1).astype(np.int64)])


class Table:
    """The `columns` of every sample, under one `view` of the dataset's augmentation. Rows are computed on demand."""

    def __init__(self, layout: Layout, columns: Sequence[Column], compute: Compute, view: int = 0) -> None:
        self._layout, self._columns, self._compute, self._view = layout, columns, compute, view
        self._folder, self._indices = _folder(layout.home), layout._indices
        self._identities = {reads: layout._identity(reads) for reads in (False, True)}
        # A hook may have changed the dataset since its fingerprint was taken.
        self._now = self._read(torch.cat([probe.indices for probe in layout.probes]))
        self.lengths = self._lengths() if layout.is_padded else torch.zeros_like(self._indices)
        self._order = self.lengths.argsort(stable=True)  # so that a chunk has little padding
        self._places, self._longest = self._order.argsort(), int(self.lengths.max())
        self._files = [self._file(column, column.shaped(self._longest)) for column in columns]
        self._complete = False

    @property
    def nbytes(self) -> int:
        return sum(file.values.nbytes for file in self._files)

    def positions(self, indices: Tensor) -> Tensor:
        return torch.searchsorted(self._indices, indices.contiguous())

    def rows(self, positions: Tensor, length: int) -> list[Tensor]:
        """Each column at `positions`, which may have several axes."""
        places = self._places[positions.flatten()]
        if not self._complete:
            self._complete = _fill(self._files, (places // _CHUNK).unique().tolist(), self._chunk)
        found = []
        for column, file in zip(self._columns, self._files, strict=True):
            values = column.cut(file.values, 0, min(length, self._longest)).index_select(0, places)
            found.append(_padded(values, column, length).unflatten(0, positions.shape))
        return found

    def _chunk(self, rows: slice, wanted: Sequence[bool]) -> list[Tensor | None]:
        positions = self._order[rows]
        batch = self._read(self._indices[positions])
        length, found = self._layout.length_of(batch), []
        for column, values in zip(self._columns, self._compute(batch, wanted), strict=True):
            if values is not None:
                if list(values.shape) != [len(positions), *column.shaped(length)] or length > self._longest:
                    raise NotCached("the samples differ in shape")
                values = _padded(values.detach().to("cpu", column.dtype), column, self._longest)
            found.append(values)
        return found

    def _lengths(self) -> Tensor:
        def alone(rows: slice, wanted: Sequence[bool]) -> list[Tensor | None]:
            return [torch.tensor([self._layout.length_of(self._read(one)) for one in self._indices[rows, None]])]

        padded = next(column for column in self._layout.columns if None in column.shape)
        file = self._file(Column(f"lengths {padded.key}", (), torch.int64, reads_label=padded.reads_label), [])
        _fill([file], list(range(len(file.done))), alone)
        return file.values

    def _read(self, indices: Tensor) -> Any:
        return self._layout.samples.read(indices.tolist(), self._view)

    def _file(self, column: Column, shape: list[int]) -> "_File":
        layout = self._layout
        pairs = zip(layout.columns, tensors_in(self._now), strict=True)
        now = [values for own, values in pairs if column.reads_label or not own.reads_label]
        name = digest([column.key, self._identities[column.reads_label], self._view, *now, *shape])
        path = self._folder / f"{self._identities[False]}-{name}.rows"
        return _File(path, [len(self._indices), *shape], column.dtype)


def gather(tables: Sequence[Table], indices: Tensor, extra: int = 0) -> tuple[list[Tensor], int]:
    """The columns of the samples at `indices`, and the length to which they are padded, with `extra` to spare.

    With several tables, `indices` has a row for each.
    """
    positions, first = tables[0].positions(indices), tables[0]
    if all(table is first for table in tables):
        longest = int(first.lengths[positions].max())
        return first.rows(positions, length := longest and longest + extra), length
    pairs = list(zip(tables, positions, strict=True))
    longest = max(int(table.lengths[own].max()) for table, own in pairs)
    parts = [table.rows(own, length := longest and longest + extra) for table, own in pairs]
    return [torch.stack(column) for column in zip(*parts, strict=True)], length


def as_they_are(batch: Any, wanted: Sequence[bool]) -> list[Tensor]:
    return tensors_in(batch)


class _File:
    """One column, followed by a byte for each chunk that says whether it is there."""

    def __init__(self, path: Path, shape: list[int], dtype: torch.dtype) -> None:
        self.path, self._row_bytes = path, math.prod(shape[1:]) * dtype.itemsize
        self._end, chunks = shape[0] * self._row_bytes, math.ceil(shape[0] / _CHUNK)
        with FileLock(path.with_name("creating.lock")):
            if not path.exists():
                _make_room(path, self._end)
            with path.open("ab") as file:
                file.truncate(self._end + chunks)
            mapped = torch.from_file(str(path), shared=True, size=self._end + chunks, dtype=torch.uint8, device="cpu")
        self.values, self.done = mapped[: self._end].view(dtype).view(shape), mapped[self._end :].numpy()

    def write(self, chunk: int, values: Tensor) -> None:
        # Not through the mapping, where a full disk would end the process.
        with self.path.open("r+b") as file:
            file.seek(chunk * _CHUNK * self._row_bytes)
            file.write(raw_bytes(values))
            file.seek(self._end + chunk)
            file.write(b"\1")


def _fill(files: list[_File], chunks: list[int], compute: Callable[[slice, list[bool]], list[Tensor | None]]) -> bool:
    """Compute the `chunks` that no other process is at, then wait for the rest. Returns whether all are there."""
    for patience in (0, -1):
        for chunk in (chunk for chunk in chunks if not all(file.done[chunk] for file in files)):
            with suppress(Timeout), FileLock(files[0].path.with_suffix(f".{chunk % 256}.lock"), timeout=patience):
                if any(wanted := [not file.done[chunk] for file in files]):
                    computed = compute(slice(chunk * _CHUNK, (chunk + 1) * _CHUNK), wanted)
                    for file, values, missing in zip(files, computed, wanted, strict=True):
                        if missing and values is not None:
                            file.write(chunk, values)
    return all(file.done.all() for file in files)


def _padded(values: Tensor, column: Column, length: int) -> Tensor:
    if list(values.shape[1:]) == (shape := column.shaped(length)):
        return values
    longer = values.new_full([len(values), *shape], column.padding)
    column.cut(longer, 0, values.shape[1 + column.shape.index(None)]).copy_(values)
    return longer


def _size(batch: Any) -> int:
    return sum(map(torch.numel, tensors_in(batch)))


def _label_part(probe: Samples, batch: Any) -> int | None:
    label = labels_in(batch)
    if label is None or sum(tensor.shape == label.shape for tensor in tensors_in(batch)) > 1:
        return None
    parts = np.array([checksums_of(row) for row in probe.raw()])
    matching = np.flatnonzero((parts == np.array([checksums_of([row]) for row in label])).all(axis=0))
    return int(matching[0]) if len(matching) == 1 < parts.shape[1] else None


def room() -> int:
    return min(LIMIT, shutil.disk_usage(tempfile.gettempdir()).free // 2)


def _make_room(path: Path, nbytes: int) -> None:
    """The files of other samples give way, the oldest first. Those of other views would soon be needed again."""
    files = sorted(path.parent.glob("*.rows"), key=lambda file: file.stat().st_mtime)
    excess = nbytes + sum(file.stat().st_size for file in files) - room()
    others = [file for file in files if file.name.partition("-")[0] != path.name.partition("-")[0]]
    if excess > sum(file.stat().st_size for file in others):
        raise NotCached(f"the cache is full, at {decimal(room())}")
    while excess > 0:
        excess -= others[0].stat().st_size
        others.pop(0).unlink()


@cache
def home() -> str:
    """The name of this process's folder, or of its parent's if it is a worker."""
    _folder(name := os.environ.get("LIT_ATTRIB_CACHE") or f"{_PREFIX}{uuid.uuid4().hex}")
    return name


@cache
def _folder(name: str) -> Path:
    """It lasts as long as a process holds a lock in it. A local worker relies on its parent's."""
    folder = Path(tempfile.gettempdir(), name)
    if multiprocessing.parent_process() is None:
        _remove_unused_folders()
        folder.mkdir(0o700, exist_ok=True)
        (lock := FileLock(folder / f"{uuid.uuid4().hex}.user", thread_local=False)).acquire()
        atexit.register(_remove_unused_folders)
        atexit.register(lock.release)
    folder.mkdir(0o700, exist_ok=True)
    return folder


def _remove_unused_folders() -> None:
    """Also those of processes that were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # a Timeout is one
            for path in folder.glob("*.user"):
                with FileLock(path, timeout=0):
                    path.unlink(missing_ok=True)
            shutil.rmtree(folder)
