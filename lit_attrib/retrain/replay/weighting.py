"""Giving each row of a batch a weight in an unchanged training step.

Whatever the loss is, there is a last place where the step still keeps its samples apart. Multiplying the gradient that
flows back through a sample's part there gives that sample a weight. A sample also acts through the divisor of a mean
and through batch norm's statistics, so those are weighted too.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_attrib.capture.frozen import Absent
from lit_attrib.capture.watch import tensors_among
from lit_attrib.retrain.replay.convolutions import CONVOLUTIONS, convolve
from lit_attrib.retrain.replay.rows import Rows, RowTracker
from lit_attrib.retrain.replay.tape import NotReplayable

Edge = tuple[Any, int]  # an autograd node, and which of its operation's outputs is meant

_DIVISIONS = {"div", "div_", "divide", "true_divide", "__truediv__", "__itruediv__"}


class WeightedRows(TorchFunctionMode):
    """Watches one step on a batch of `tensors`, whose rows have `weights` of 1.

    Attributes:
        statistics: For each call of batch norm in turn, the buffers that it updates, with its momentum and the batch's
            own differentiable value.
    """

    def __init__(self, tensors: Sequence[Tensor], weights: Tensor) -> None:
        super().__init__()
        self.weights, self._tracker = weights, RowTracker(tensors, len(weights), weights.device)
        self._rows: dict[Edge, Rows] = {}
        self._untracked: set[Any] = set()  # nodes in which a layer works on samples that cannot be told apart
        self._masses: dict[Any, Tensor] = {}  # for the node of each mean, what each row adds to its divisor
        self._counts: dict[Tensor, Tensor] = {}  # from numbers such as `mask.sum()` to what they count
        self.statistics: list[tuple[Tensor, float, Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in CONVOLUTIONS and not isinstance(args[0], Absent):
            result = convolve(func, *args, **kwargs)
        else:
            result = self._batch_norm(*args, **kwargs) if func is F.batch_norm else func(*args, **kwargs)
        for output in tensors_among(args[:1] if func is Tensor.__setitem__ else [result]):
            self._note(func.__name__, args, kwargs, output)
        return result

    @contextmanager
    def scaling(self, loss: Tensor, *, is_mean: bool) -> Iterator[list[Tensor]]:
        """In a backward pass from `loss`, weight each row's gradient. Yields a list that gets those gradients."""
        gradients: list[Tensor] = []

        def scale(places: dict[int, Rows], masses: Tensor, of_inputs: Sequence[Any], _: Any) -> tuple[Any, ...]:
            scaled, factors = list(of_inputs), self.weights / self._divisor(masses) if is_mean else self.weights
            for place, (axis, owners) in places.items():
                if (gradient := scaled[place]) is not None:
                    scaled[place] = gradient * factors[owners].to(gradient).view(-1, *[1] * (gradient.ndim - axis - 1))
                    gradients.append(gradient)
            return tuple(scaled)

        pending: list[tuple[Any, Tensor]] = [(loss.grad_fn, torch.ones_like(self.weights))]
        seen = {None}
        with ExitStack() as hooks:
            while pending:
                node, masses = pending.pop()
                if node in seen:
                    continue
                if node in self._untracked:
                    raise NotReplayable("its last layer gets the samples in a form in which they cannot be told apart")
                seen.add(node)
                edges, masses = node.next_functions, self._masses.get(node, masses)
                pending += [(edge[0], masses) for edge in edges if edge not in self._rows]
                if places := {place: self._rows[edge] for place, edge in enumerate(edges) if edge in self._rows}:
                    hooks.enter_context(node.register_hook(partial(scale, places, masses)))
            yield gradients

    def _divisor(self, masses: Tensor) -> Tensor:
        """A mean divides by what is left. The only row that counts leaves nothing, and takes its gradient along."""
        shares = masses / masses.sum().clamp(min=torch.finfo(masses.dtype).tiny)
        return (self.weights * shares).sum().where((masses > 0).sum() > 1, 1)

    def _note(self, name: str, args: Any, kwargs: dict[str, Any], output: Tensor) -> None:
        if self._tracker.follow(name, args, kwargs, output) and output.ndim and output.requires_grad:
            if rows := self._tracker.rows_of(output):
                self._rows[output.grad_fn, output.output_nr] = rows
            elif any(isinstance(one, nn.Parameter) and one.requires_grad for one in (*args, *kwargs.values())):
                self._untracked.add(output.grad_fn)
        if output.ndim or not args:
            return
        if output.requires_grad:
            if (masses := self._masses_of(name, args, kwargs)) is not None:
                self._masses[output.grad_fn] = masses
        elif name in ("sum", "count_nonzero"):
            self._counts[output] = args[0]
        elif counts := [one for one in tensors_among(args) if one in self._counts]:  # converted, or kept above 0
            self._counts[output] = self._counts[counts[0]]

    def _masses_of(self, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        """If the call takes a mean, what each row adds to its divisor: its cells, or their labels' class weights."""
        if name in _DIVISIONS and isinstance(args[-1], Tensor) and args[-1] in self._counts:
            counted = self._counts[args[-1]]
            return self._by_row(counted, self._tracker.rows_of(counted))
        if (name != "mean" and kwargs.get("reduction") != "mean") or not (rows := self._tracker.rows_of(args[0])):
            return None
        if name in ("cross_entropy", "nll_loss") and (labels := args[1]).ndim and not labels.is_floating_point():
            known, weight = labels != kwargs["ignore_index"], kwargs["weight"]
            counted = known if weight is None else weight[labels.long().where(known, 0)] * known
            return self._by_row(counted, rows if rows.axis == 0 else None)
        return self._by_row(torch.ones_like(rows.owners), Rows(0, rows.owners))

    def _by_row(self, values: Tensor, rows: Rows | None) -> Tensor | None:
        if rows is None:
            return None
        entries = values.movedim(rows.axis, 0)[..., None].flatten(1).sum(dim=1).to(self.weights)
        return torch.zeros_like(self.weights).index_add_(0, rows.owners, entries)

    def _batch_norm(self, input: Tensor, running_mean: Any, running_var: Any, **options: Any) -> Tensor:
        if not options["training"]:
            return F.batch_norm(input, running_mean, running_var, **options)
        values = input.to(torch.promote_types(input.dtype, torch.float32)).reshape(*input.shape[:2], -1)
        rows = self._tracker.rows_of(input)
        weights = self.weights[rows.owners].to(values) if rows and rows.axis == 0 else values.new_ones(len(values))
        count = weights.sum() * values.shape[2]

        def mean_of(parts: Tensor) -> Tensor:  # by no matrix product, which autocast would take in half precision
            return (weights[:, None] * parts.sum(dim=2)).sum(dim=0) / count

        mean = mean_of(values)
        variance = mean_of((centred := values - mean[:, None]).square())
        if running_mean is not None:
            unbiased = variance * count / (count - 1)
            self.statistics += [(running_mean, options["momentum"], mean), (running_var, options["momentum"], unbiased)]
        return _normalised(centred, variance, options).reshape(input.shape).to(input.dtype)


class StatisticsAsInputs(TorchFunctionMode):
    """In evaluation, lets gradients reach those running statistics that require them, which torch refuses."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.batch_norm or kwargs["training"] or not args[1].requires_grad:
            return func(*args, **kwargs or {})
        input, mean, variance = args
        return _normalised(input.reshape(*input.shape[:2], -1) - mean[:, None], variance, kwargs).reshape(input.shape)


def _normalised(centred: Tensor, variance: Tensor, options: dict[str, Any]) -> Tensor:
    """The rest of batch norm, on (..., channels, positions)."""
    scale = (variance + options["eps"]).rsqrt()
    scaled = centred * (scale if options["weight"] is None else scale * options["weight"])[:, None]
    return scaled if options["bias"] is None else scaled + options["bias"][:, None]
