"""Attribution scores, and the files that hold them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.storage.files import Format, PathLike
from lit_attrib.storage.tensors import as_tensor, read_metadata, read_tensors, write_tensors

FORMAT = Format("lit_attrib.scores", 1)
TRAIN_BY_QUERIES, QUERIES_BY_TRAIN = "train,queries", "queries,train"
SIGN = "positive_helps"


@dataclass(frozen=True, eq=False)
class Scores:
    """`values[i, q]` is how much training sample i raises the target of query q."""

    values: Tensor
    target: str = "unknown"

    def save(self, path: PathLike) -> None:
        """Write a .safetensors file that also states the orientation, sign and target."""
        if Path(path).suffix.lower() != ".safetensors":
            raise InputError(f"Scores are saved as safetensors, so end the name {path} in .safetensors.")
        metadata = {"format": str(FORMAT), "orientation": TRAIN_BY_QUERIES, "sign": SIGN, "target": self.target}
        write_tensors(path, {"scores": self.values}, metadata)


def load_scores(path: PathLike, *, orientation: str | None = None) -> Scores:
    """Read scores from a .safetensors, .npy or .pt file.

    A bare array does not say which way round it is, so it is taken as `"train,queries"` unless `orientation` is
    `"queries,train"`. Files from `Scores.save` state their own.
    """
    if orientation not in (None, TRAIN_BY_QUERIES, QUERIES_BY_TRAIN):
        raise InputError(f"orientation must be {TRAIN_BY_QUERIES!r} or {QUERIES_BY_TRAIN!r}, not {orientation!r}.")
    content = read_tensors(path)
    metadata = read_metadata(path) if Path(path).suffix.lower() == ".safetensors" else {}
    target = "unknown"
    if metadata.get("format", "").startswith("lit_attrib."):
        FORMAT.check(metadata["format"], path)
        if orientation not in (None, metadata["orientation"]):
            raise InputError(f"{path} states that it is {metadata['orientation']!r}. Leave out orientation.")
        target = metadata["target"]
    if isinstance(content, Mapping):
        if "scores" not in content and len(content) != 1:
            raise InputError(f"{path} holds {list(content)[:10]}. Save the scores alone, or under the key 'scores'.")
        content = content["scores"] if "scores" in content else next(iter(content.values()))
    values = as_matrix(content, f"The scores in {path}")
    return Scores(values.T if orientation == QUERIES_BY_TRAIN else values, target)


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
