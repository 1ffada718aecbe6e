"""Giving each row of a batch a weight in an unchanged training step.

Whatever the loss is, there is a last place where the step still has a row for each sample. Multiplying the gradient
that flows back through a row there gives that sample a weight. Batch norm also lets a sample act through the batch's
statistics, so those are weighted too.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_attrib.capture.frozen import Absent
from lit_attrib.retrain.pairing import row_axis
from lit_attrib.retrain.replay.convolutions import CONVOLUTIONS, convolve

Edge = tuple[Any, int]  # an autograd node, and which of its operation's outputs is meant


class WeightedRows(TorchFunctionMode):
    """Watches one step on a batch of `tensors`, whose rows have `weights` of 1.

    Attributes:
        statistics: For each call of batch norm in turn, the buffers that it updates, with its momentum and the batch's
            own differentiable value.
        masses: What each row adds to the divisor of a mean: 1, or the sum of its labels' class weights.
    """

    def __init__(self, tensors: Sequence[Tensor], weights: Tensor) -> None:
        super().__init__()
        self._weights, self._from_batch = weights, {id(tensor): tensor for tensor in tensors}
        self._rows: dict[Edge, int] = {}  # with their axis
        self.statistics: list[tuple[Tensor, float, Tensor]] = []
        self.masses = torch.ones_like(weights)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in CONVOLUTIONS and not isinstance(args[0], Absent):
            result = convolve(func, *args, **kwargs)
        else:
            result = self._batch_norm(*args, **kwargs) if func is F.batch_norm else func(*args, **kwargs)
        if func is F.cross_entropy or func is F.nll_loss:
            self._note_labels(*args, **kwargs)
        outputs = _tensors(args[:1] if func is Tensor.__setitem__ else [result])
        given = _tensors([*args, *kwargs.values()]) if outputs else ()
        # A penalty on a weight matrix may have as many rows as the batch, but it does not come from the batch.
        if any(id(one) in self._from_batch or isinstance(one, Absent) for one in given):
            for output in outputs:
                self._from_batch[id(output)] = output
                if output.requires_grad and (axis := row_axis(output.shape, len(self._weights))) is not None:
                    self._rows[output.grad_fn, output.output_nr] = axis
        return result

    @contextmanager
    def scaling(self, loss: Tensor, factors: Tensor) -> Iterator[list[Tensor]]:
        """In a backward pass from `loss`, multiply each row's gradient by its factor. Yields a list that gets those."""
        gradients: list[Tensor] = []

        def scale(axes: dict[int, int], of_inputs: tuple[Any, ...], of_outputs: Any) -> tuple[Any, ...]:
            scaled = list(of_inputs)
            for place, axis in axes.items():
                if (gradient := scaled[place]) is not None:
                    scaled[place] = gradient * factors.to(gradient).view(-1, *[1] * (gradient.ndim - axis - 1))
                    gradients.append(gradient)
            return tuple(scaled)

        pending, seen = [loss.grad_fn], {None}
        with ExitStack() as hooks:
            while pending:
                if (node := pending.pop()) not in seen:
                    seen.add(node)
                    edges = node.next_functions  # type: ignore[union-attr]
                    pending += [edge[0] for edge in edges if edge not in self._rows]
                    if axes := {place: self._rows[edge] for place, edge in enumerate(edges) if edge in self._rows}:
                        hooks.enter_context(node.register_hook(partial(scale, axes)))  # type: ignore[union-attr]
            yield gradients

    def _note_labels(self, input: Tensor, target: Tensor, weight: Any = None, *_: Any, **options: Any) -> None:
        rows = len(self._weights)
        if options["reduction"] == "mean" and not target.is_floating_point() and target.numel() % rows == 0:
            known = target != options["ignore_index"]
            masses = known if weight is None else weight[target.long().where(known, 0)] * known
            by_row = masses.movedim(row_axis(masses.shape, rows) or 0, 0).reshape(rows, -1) if masses.ndim else masses
            self.masses = by_row.reshape(rows, -1).sum(dim=1).to(self._weights)

    def _batch_norm(self, input: Tensor, running_mean: Any, running_var: Any, **options: Any) -> Tensor:
        rows = len(self._weights)
        if not options["training"] or len(input) % rows:
            return F.batch_norm(input, running_mean, running_var, **options)
        values = input.to(torch.promote_types(input.dtype, torch.float32))
        values = values.reshape(rows, len(input) // rows, input.shape[1], -1)
        weights = self._weights.to(values)
        count = weights.sum() * values.shape[1] * values.shape[3]
        with torch.autocast(input.device.type, enabled=False):
            mean = weights @ values.sum(dim=(1, 3)) / count
            centred = values - mean[:, None]
            variance = weights @ centred.square().sum(dim=(1, 3)) / count
        if running_mean is not None:
            unbiased = variance * count / (count - 1)
            self.statistics += [(running_mean, options["momentum"], mean), (running_var, options["momentum"], unbiased)]
        return normalised(centred, variance, options).reshape(input.shape).to(input.dtype)


class StatisticsAsInputs(TorchFunctionMode):
    """Lets gradients reach batch norm's running statistics in evaluation, by way of a stand-in for each buffer."""

    def __init__(self, stand_ins: dict[Tensor, Tensor]) -> None:
        super().__init__()
        self._stand_ins = stand_ins

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.batch_norm or kwargs["training"] or args[1] not in self._stand_ins:
            return func(*args, **kwargs or {})
        input, mean, variance = args[0], *map(self._stand_ins.__getitem__, args[1:])
        return normalised(input.reshape(*input.shape[:2], -1) - mean[:, None], variance, kwargs).reshape(input.shape)


def normalised(centred: Tensor, variance: Tensor, options: dict[str, Any]) -> Tensor:
    """The rest of batch norm, on (..., channels, positions)."""
    scale = (variance + options["eps"]).rsqrt()
    scaled = centred * (scale if options["weight"] is None else scale * options["weight"])[:, None]
    return scaled if options["bias"] is None else scaled + options["bias"][:, None]


def _tensors(things: Sequence[Any]) -> list[Tensor]:
    inner = (one for thing in things for one in (thing if isinstance(thing, list | tuple) else [thing]))
    return [one for one in inner if isinstance(one, Tensor)]
