"""Following the rows of a batch through a step: which sample each part of each tensor belongs to.

As a rule, a tensor that was computed from the batch has its rows along the axis of that length. Steps for tokens,
pixels and missing labels also flatten the rows with their positions, or keep only some cells, so those are followed.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_attrib.capture.frozen import Absent
from lit_attrib.capture.watch import tensors_among
from lit_attrib.retrain.pairing import row_axis

_RESHAPES = {"view", "reshape", "flatten", "view_as", "reshape_as"}
_REDUCTIONS = {"sum", "nansum", "mean", "nanmean", "amax", "logsumexp", "std", "var"}


class Rows(NamedTuple):
    axis: int
    owners: Tensor  # for each entry along that axis, the row of the batch that it belongs to


class RowTracker:
    """Of one step on a batch of `tensors` with `count` rows."""

    def __init__(self, tensors: Sequence[Tensor], count: int, device: torch.device) -> None:
        self._each = torch.arange(count, device=device)
        # The tensors are kept, so that no others get their ids.
        self._known = {id(tensor): (tensor, self._by_shape(tensor)) for tensor in tensors}

    def rows_of(self, tensor: object) -> Rows | None:
        return self._known[id(tensor)][1] if id(tensor) in self._known else None

    def follow(self, name: str, args: Any, kwargs: dict[str, Any], output: Tensor) -> bool:
        """Take note of an `output` of the torch function `name`, and return whether it is still about single samples.

        A penalty on a weight matrix is not, and neither is a sum over the batch for each class, whatever their shapes.
        """
        given = tensors_among([*args, *kwargs.values()])
        if any(isinstance(one, Absent) for one in given):  # these have shapes, and no values to select by
            self._known[id(output)] = output, self._by_shape(output)
            return True
        from_batch = any(id(one) in self._known for one in given) and not isinstance(output, nn.Parameter)
        if not from_batch or (output.ndim <= 1 and self._merges_rows(name, args, kwargs)):
            return False
        self._known[id(output)] = output, self._regrouped(name, args, kwargs, output) or self._inherited(given, output)
        return True

    def _by_shape(self, tensor: Tensor) -> Rows | None:
        if len(self._each) == 1 and tensor.ndim:
            return Rows(0, self._each.expand(len(tensor)))
        return None if (axis := row_axis(tensor.shape, len(self._each))) is None else Rows(axis, self._each)

    def _inherited(self, given: Sequence[Tensor], output: Tensor) -> Rows | None:
        for one in given:
            if (rows := self.rows_of(one)) and rows.axis == 0 and one.shape[:1] == output.shape[:1]:
                return rows
        return self._by_shape(output)

    def _merges_rows(self, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
        if not args or (rows := self.rows_of(args[0])) is None:
            return False
        if name not in _REDUCTIONS:
            return kwargs.get("reduction", "none") != "none"
        axes = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))
        axes = axes if isinstance(axes, Sequence) else [rows.axis if axes is None else axes]
        return any(axis % args[0].ndim == rows.axis for axis in axes)

    def _regrouped(self, name: str, args: Any, kwargs: dict[str, Any], output: Tensor) -> Rows | None:
        """The rows after joining, flattening or selecting. None for any other operation."""
        if not args or not output.ndim:
            return None
        if name == "cat" and len(output) != len(args[0][0]):
            parts = [rows.owners for rows in map(self.rows_of, args[0]) if rows and rows.axis == 0]
            return Rows(0, torch.cat(parts)) if len(parts) == len(args[0]) else None
        if (rows := self.rows_of(args[0])) is None:
            return None
        if name in _RESHAPES:
            return _flattened(rows, args[0].shape, len(output))
        if name == "masked_select":
            return _selected(rows, torch.broadcast_tensors(*args, *kwargs.values())[1], len(output))
        if name == "__getitem__":
            return _selected(rows, args[1][0] if isinstance(args[1], tuple) and args[1] else args[1], len(output))
        return None


def _flattened(rows: Rows, shape: Sequence[int], length: int) -> Rows | None:
    entries = math.prod(shape[: rows.axis + 1])
    if not entries or length % entries:
        return None
    owners = rows.owners.expand(entries // len(rows.owners), -1)
    return Rows(0, owners[..., None].expand(-1, -1, length // entries).flatten())


def _selected(rows: Rows, key: Any, length: int) -> Rows | None:
    if not isinstance(key, Tensor):
        return None
    if key.dtype == torch.bool and key.ndim > rows.axis:
        places = key.nonzero()[:, rows.axis]
    elif key.dtype != torch.bool and key.ndim == 1 and rows.axis == 0 and (key[:-1] <= key[1:]).all():
        places = key  # unsorted indices mostly undo a sorting that was not seen, as after packed sequences
    else:
        return None
    return Rows(0, rows.owners[places.to(rows.owners)]) if len(places) == length else None
