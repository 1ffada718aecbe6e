"""Attribution scores, and the files that hold them."""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_attrib.compat import edit_count
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.storage.columns import write_columns
from lit_attrib.storage.files import Format, PathLike, as_path
from lit_attrib.storage.tensors import as_tensor, read_metadata, read_tensors, write_tensors

FORMAT = Format("lit_attrib.scores", 1)
TRAIN_BY_QUERIES, QUERIES_BY_TRAIN = "train,queries", "queries,train"
SIGN = "positive_helps"
_KRONFLUENCE = "pairwise_scores.safetensors"
_BLOCK = 2**22  # scores widened to float64 at a time
_MAPPED_BYTES = 2**27  # larger files are mapped rather than read


class ScoredSamples(NamedTuple):
    """Which samples some scores, or a ground truth, are about. Either part is empty if it is unknown."""

    train: str = ""  # their fingerprint
    queries: str = ""  # the identity of each, in order


@dataclass(frozen=True, eq=False)
class Scores:
    """`values[i, q]` is how much training sample i raises the target of query q.

    `details` are what `attribute` noted: the `method`, its `seconds` and `peak_megabytes`, `auto`'s `reason`,
    the `loss` that was followed, and any `caveats`.
    """

    values: Tensor
    target: str = "unknown"
    details: Mapping[str, Any] = field(default_factory=dict)
    samples: ScoredSamples = field(default=ScoredSamples(), repr=False)
    _remap: Callable[[], Tensor] | None = field(default=None, repr=False)

    def with_values(self, values: Tensor, order: Tensor | None) -> "Scores":
        """With other values, whose columns are then taken in `order`."""
        if order is None:
            return replace(self, values=values, _remap=None)
        return Scores(values[:, order], self.target, self.details, ScoredSamples(self.samples.train))

    def blocks(self) -> Iterator[tuple[slice, slice, Tensor]]:
        """Float64 copies of a few rows at a time, or columns if those lie together in memory, and their places."""
        by_column = self.values.stride(0) == 1 and self.values.stride(1) > 1
        length, width = self.values.shape[:: -1 if by_column else 1]
        step = max(1, _BLOCK // max(width, 1))
        for start in range(0, length, step):
            part = slice(start, start + step)
            rows, columns = (slice(None), part) if by_column else (part, slice(None))
            # A mapping holds on to each page that it has read, so every block gets its own, unless edits would be lost.
            values = self._remap() if self._remap and not edit_count(self.values) else self.values
            yield rows, columns, values[rows, columns].to(torch.float64, copy=True)

    def save(self, path: PathLike) -> None:
        """Write a .safetensors file that also states the orientation, sign and target."""
        write_tensors(checked_name(path), {"scores": self.values}, _metadata(self.target, self.samples, self.details))


def checked_name(path: PathLike) -> PathLike:
    if Path(path).suffix.lower() != ".safetensors":
        raise InputError(f"Scores are saved as safetensors, so end the name {path} in .safetensors.")
    return as_path(path)


def save_in_blocks(
    path: PathLike,
    shape: tuple[int, int],
    blocks: Iterable[Tensor],
    target: str,
    samples: ScoredSamples,
    details: Callable[[], Mapping[str, Any]],
) -> Scores:
    """The same file as `Scores.save` writes, from blocks of queries. `details` are asked for after the last."""
    write_columns(path, "scores", shape, blocks, lambda: _metadata(target, samples, details()), len(samples.queries))
    return load_scores(path)


def _metadata(target: str, samples: ScoredSamples, details: Mapping[str, Any]) -> dict[str, str]:
    stated = {"format": str(FORMAT), "orientation": TRAIN_BY_QUERIES, "sign": SIGN, "target": target}
    return (
        stated
        | {name: text for name, text in samples._asdict().items() if text}
        | {"details": json.dumps(dict(details))}
    )


def load_scores(path: PathLike, *, orientation: str | None = None, negate: bool = False) -> Scores:
    """Read scores from a .safetensors, .npy or .pt file: ours, or of dattri, TRAK, kronfluence, quanda or datamodels.

    Args:
        path: The file, or kronfluence's folder. A large one is mapped, and must not change while it is in use.
        orientation: "train,queries" or "queries,train". Our files and kronfluence's show theirs. A bare array does
            not, and is taken as "train,queries"; quanda's are "queries,train".
        negate: For scores in which a helpful sample is negative.
    """
    if orientation not in (None, TRAIN_BY_QUERIES, QUERIES_BY_TRAIN):
        raise InputError(f"orientation must be {TRAIN_BY_QUERIES!r} or {QUERIES_BY_TRAIN!r}, not {orientation!r}.")
    path = as_path(path).absolute()
    path = path / _KRONFLUENCE if path.is_dir() else path
    mapped = path.is_file() and path.stat().st_size > _MAPPED_BYTES
    content = read_tensors(path, mapped=mapped)
    metadata = read_metadata(path) if path.suffix.lower() == ".safetensors" else {}
    target, details, samples = "unknown", {}, ScoredSamples()
    if metadata.get("format", "").startswith("lit_attrib."):
        FORMAT.check(metadata["format"], path)
        if orientation not in (None, metadata["orientation"]):
            raise InputError(f"{path} states that it is {metadata['orientation']!r}. Leave out orientation.")
        target, details = metadata["target"], json.loads(metadata.get("details", "{}"))
        samples = ScoredSamples(*(metadata.get(name, "") for name in ScoredSamples._fields))
    elif isinstance(content, Mapping) and ("all_modules" in content or path.name == _KRONFLUENCE):
        orientation = orientation or QUERIES_BY_TRAIN
        if len(content) > 1 and "all_modules" not in content:  # a matrix per layer
            content, mapped = sum(layer.double() for layer in content.values()), False

    def matrix(content: Any) -> Tensor:
        values = as_matrix(_the_scores_in(content, path), f"The scores in {path}")
        return values.T if orientation == QUERIES_BY_TRAIN else values

    scores = Scores(
        matrix(content), target, details, samples, (lambda: matrix(read_tensors(path, mapped=True))) if mapped else None
    )
    if path.suffix.lower() == ".mmap":
        _warn_of_unfinished_rows(scores, path)
    return Scores(-scores.values, target, details, samples) if negate else scores


def _the_scores_in(content: Any, path: Path) -> Any:
    if not isinstance(content, Mapping):
        return content
    keys = [key for key in ("scores", "all_modules") if key in content] or list(content)
    keys = ["weight"] if {"weight", "bias"} <= set(keys) else keys  # datamodels
    if len(keys) != 1:
        raise InputError(f"{path} holds {keys[:10]}. Save the scores alone, or under the key 'scores'.")
    return content[keys[0]]


def _warn_of_unfinished_rows(scores: Scores, path: Path) -> None:
    written = torch.zeros(len(scores.values), dtype=torch.bool)
    for rows, _, block in scores.blocks():
        written[rows] |= block.any(dim=1)
    if empty := int((~written).sum()):
        warnings.warn(
            f"{empty} rows of {path} are all zero, as TRAK leaves those that it has not finished.", stacklevel=3
        )


def as_matrix(content: Any, what: str) -> Tensor:
    """`content` as a two-dimensional tensor of real numbers; `what` names it in the error."""
    try:
        values = as_tensor(content.values if isinstance(content, Scores) else content)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} must be a tensor, an array or rows of one length ({one_line(error)}).") from error
    if values.ndim != 2 or values.is_complex():
        raise InputError(f"{what} must be a matrix of real numbers, not {values.dtype} of shape {tuple(values.shape)}.")
    return values


def wrong_shape(values: Tensor, train: int | str, queries: int) -> InputError:
    """The error for scores that are not (train, queries)."""
    remedy = (
        f"They look transposed: pass scores.T, or load them with orientation={QUERIES_BY_TRAIN!r}."
        if len(values) == queries
        else "Give one row per sample of the training dataset and one column per query."
    )
    return InputError(
        f"The scores have shape {tuple(values.shape)}, but (train, queries) is ({train}, {queries}). {remedy}"
    )
