"""Paired fits, which differ in nothing but the samples that they lack.

A paired fit goes through the batches of the fit on all data, and a missing sample only leaves its own batch. The other
rows keep their dropout masks, because a mask is computed from a key that the row carries, and drawn from no generator.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from traceback import walk_stack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_attrib import compat
from lit_attrib.capture.hooks import step_arity
from lit_attrib.isolation import seed_all

_CHANNEL_DROPOUTS = {F.dropout1d: 3, F.dropout2d: 4, F.dropout3d: 5}  # with the number of axes of a batch
_MULTIPLIERS = (0x7FEB352D, 0x2C1B3C6D, 0x297A2D39)  # odd, so that multiplying loses no bit


class Pairing(NamedTuple):
    """What an epoch of a paired fit has in common with that of every other subset. Each has an entry per batch."""

    keys: Tensor  # (batches, batch size) int32, for the rows that are left
    seeds: list[int]  # for whatever else the step draws
    counts: Tensor  # False if too few rows are left for a step. Others stand in for them, and the loss is taken as 0.


def paired_batches(members: Tensor, kept: np.ndarray, least: int, rng: np.random.Generator) -> tuple[Tensor, Pairing]:
    """The batches `members` of all data, with only the `kept` rows. A step needs at `least` so many."""
    keys = torch.from_numpy(rng.integers(-(2**31), 2**31, tuple(members.shape), dtype=np.int32))
    stays = torch.from_numpy(np.isin(members.numpy(), kept))
    places = (~stays).byte().argsort(dim=1, stable=True)
    members, counts = members.where(stays, -1).gather(1, places), stays.sum(dim=1) >= least
    members[~counts, :least] = torch.from_numpy(np.resize(kept, least))
    return members, Pairing(keys.gather(1, places), rng.integers(2**32, size=len(members)).tolist(), counts)


def paired_step(module: Any, loader: Any) -> Callable[[Any, int], Any]:
    """The module's training step, for a plain fit on the batches of `loader.epoch`."""
    step, arity = module.training_step, step_arity(module.training_step)

    def training_step(batch: Any, batch_idx: int) -> Any:
        members, _, pairing = loader.epoch
        counts = bool(pairing.counts[batch_idx])
        if not counts and not module.automatic_optimization:
            return None
        seed_all(pairing.seeds[batch_idx])
        with DropoutByRow(pairing.keys[batch_idx, : int((members[batch_idx] >= 0).sum())]):
            output = step(*(batch, batch_idx)[:arity])
        if counts or output is None:
            return output
        return {**output, "loss": 0 * output["loss"]} if isinstance(output, Mapping) else 0 * output

    return training_step


class DropoutByRow(TorchFunctionMode):
    """In one step, computes each dropout mask from the `keys` of the batch's rows.

    An element's fate depends on its row's key, its position in the row and the number of the call. So it is the same
    whichever other rows there are and however far they are padded, in a stack or alone, and on any device.
    """

    def __init__(self, keys: Tensor) -> None:
        super().__init__()
        self._keys, self._calls = keys, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.dropout or func in _CHANNEL_DROPOUTS:
            return self._dropout(func, *args, **kwargs)
        if func is F.scaled_dot_product_attention:
            return self._attention(*args, **kwargs)
        if func is F.multi_head_attention_forward:
            attend = compat.attention_calling(dropout=self._of_heads, scaled_dot_product_attention=self._attention)
            return attend(*args, **kwargs)
        return func(*args, **kwargs)

    def _dropout(
        self, func: Any, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        if not training or not 0 < p < 1 or _CHANNEL_DROPOUTS.get(func, input.ndim) != input.ndim or _is_rerun():
            return func(input, p, training, inplace)
        shape = input.shape if func is F.dropout else (*input.shape[:2], *[1] * (input.ndim - 2))
        mask = self._kept(shape, p, input.device).to(input.dtype) / (1 - p)
        return input.mul_(mask) if inplace else input * mask

    def _of_heads(self, weights: Tensor, p: float) -> Tensor:
        """Of attention weights whose first axis has the heads of each row in turn."""
        if len(weights) % len(self._keys):
            return F.dropout(weights, p)
        return self._dropout(F.dropout, weights.unflatten(0, (len(self._keys), -1)), p).flatten(0, 1)

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **options: Any,
    ) -> Tensor:
        if not dropout_p or _is_rerun():
            return F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
        if options.get("enable_gqa"):
            key, value = (one.repeat_interleave(query.shape[-3] // one.shape[-3], -3) for one in (key, value))
        scores = query @ key.mT * (options.get("scale") or query.shape[-1] ** -0.5)
        if is_causal:
            attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        if attn_mask is None:
            return self._dropout(F.dropout, scores.softmax(dim=-1), dropout_p) @ value
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.zeros_like(attn_mask, dtype=scores.dtype).masked_fill(~attn_mask, -math.inf)
        blind = attn_mask.isneginf().all(dim=-1, keepdim=True)  # torch gives 0 for these, where a softmax gives NaN
        weights = (scores + attn_mask.masked_fill(blind, 0)).softmax(dim=-1)
        return (self._dropout(F.dropout, weights, dropout_p) @ value).masked_fill(blind, 0)

    def _kept(self, shape: Sequence[int], dropped: float, device: torch.device) -> Tensor:
        self._calls += 1
        rows, axis = len(self._keys), row_axis(shape, len(self._keys))
        keys = self._keys.to(device) * (pow(_MULTIPLIERS[0], self._calls, 2**31))
        if axis is not None:
            within = (*shape[:axis], 1, *shape[axis + 1 :])
            keys = keys.view(rows, *[1] * (len(shape) - axis - 1))
        elif shape and shape[0] % rows == 0:  # the rows are flattened with their positions
            within, keys = (1, shape[0] // rows, *shape[1:]), keys.view(rows, *[1] * len(shape))
        else:
            within, keys = tuple(shape), keys[0]
        bits = (keys ^ _position_keys(within, device)) * _MULTIPLIERS[1]
        return (bits >= int(dropped * 2**32) - 2**31).reshape(shape)


def row_axis(shape: Sequence[int], rows: int) -> int | None:
    """The axis along which a tensor has a batch's rows: the first, or the second if positions come first."""
    if shape and shape[0] == rows:
        return 0
    return 1 if len(shape) > 2 and shape[1] == rows else None


@lru_cache(maxsize=8)
def _position_keys(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Random bits for each position, which stay the same if an axis grows."""
    bits = torch.ones((), dtype=torch.int32, device="cpu")
    for size in shape:
        bits = bits[..., None] + torch.arange(size, dtype=torch.int32, device="cpu")
        for multiplier in _MULTIPLIERS:
            bits = (bits ^ (bits >> 15)) * multiplier
    return bits.to(device)


def _is_rerun() -> bool:
    """A checkpointed block runs again in the backward pass, where only torch's own dropout repeats its masks."""
    return any(frame.f_globals.get("__name__") == "torch.utils.checkpoint" for frame, _ in walk_stack(None))
