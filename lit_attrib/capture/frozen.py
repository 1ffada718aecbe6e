"""Finding the part of a step that depends only on the sample and on frozen weights, and running a step without it.

A step is traced on two small batches. Calls of frozen layers, and the operations before and after them that nothing
trained takes part in, can be skipped. Where their results meet the rest of the step, they are *cut*: those tensors are
cached by row. A cached step runs the user's own code on `Absent` tensors, which have a shape and no values, and checks
each operation on them against the trace.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils.flop_counter import FlopCounterMode

from lit_attrib import compat
from lit_attrib.isolation import private_copy, rng_state, seeded
from lit_attrib.samples.batches import labels_in, tensors_in
from lit_attrib.samples.cache import Column, Extent, Layout, NotCached, Table
from lit_attrib.storage.describe import digest

Step = Callable[[Any], Sequence[Tensor]]  # from a batch to what must come out the same with and without the cache

_WORTHWHILE = 0.25  # the share of a step's arithmetic, below which looking results up is no faster
_PLAIN = bool | int | float | str | None | torch.dtype | torch.device | torch.memory_format | type(...)
_LOOKS = {"__get__", "__len__", "__hash__", "size", "dim", "ndimension", "numel", "is_floating_point", "is_contiguous"}
_BATCH = -1  # in place of an operation's number
_seen: dict[str, list[Tensor]] = {}  # for each column's key, the different probes that it has stood for
_moved: "WeakKeyDictionary[FrozenPart, dict[torch.device, dict[str, nn.Module]]]" = WeakKeyDictionary()


class Result(NamedTuple):
    """Names a tensor: an operation's output, or one of the batch's."""

    operation: int
    place: int


@dataclass(frozen=True)
class Size:
    """A number that grows with the batch."""

    factor: int
    powers: tuple[int, int]  # of its rows and of its length

    def at(self, extent: Extent) -> int:
        return int(self.factor * extent.rows ** self.powers[0] * extent.length ** self.powers[1])


@dataclass(frozen=True)
class Shaped:
    shape: tuple[int | Size, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class Operation:
    """A call of a torch function or of a frozen layer, with its arguments and its outputs flattened."""

    name: str
    is_layer: bool
    inputs: list[Any]
    outputs: list[Any]
    pack_inputs: Callable[[list[Any]], Any]
    pack_outputs: Callable[[list[Any]], Any]
    is_pure: bool = True  # it depends on nothing but the samples and frozen weights
    flops: int = 0
    autocast: torch.dtype | None = None

    @property
    def reads(self) -> list[Result]:
        return [one for one in self.inputs if isinstance(one, Result)]


class Unsteady(NotCached):
    """A frozen layer is in training mode."""

    def __init__(self, name: str, share: float) -> None:
        super().__init__(
            f"{name} is frozen but in training mode, so its dropout or batch statistics change its outputs in every "
            f"step. If that is not meant, add self.{name}.eval() to __init__. It would then run once for each sample, "
            f"which saves {share:.0%} of the arithmetic in each forward pass"
        )


@dataclass(frozen=True, eq=False)
class FrozenPart:
    """The operations that a cached step skips, and the columns that it gets instead."""

    layout: Layout
    operations: dict[int, Operation]  # the skipped ones, and all that they depend on
    skipped: list[int]
    cuts: list[Result]
    columns: list[Column]
    layers: dict[str, nn.Module]  # the frozen ones among those, as they were traced
    settings: list[Any]  # of those layers
    share: float  # of the step's arithmetic

    @classmethod
    def of(cls, module: nn.Module, frozen: Collection[str], layout: Layout, step: Step) -> Self:
        """`frozen` names the tensors that never change. Raises `NotCached` if skipping is of no use, or not exact."""
        first, second = (_Trace.of(module, frozen, layout, number, step) for number in (0, 1))
        (skipped, cuts), others = first.division(), second.division()
        share = sum(first.operations[number].flops for number in skipped) / first.flops
        for name, flops in first.unsteady.items():
            if flops / first.flops > max(share, _WORTHWHILE):
                raise Unsteady(name, flops / first.flops)
        if share < _WORTHWHILE:
            raise NotCached("little of the step is frozen")
        # The rest of the two steps may differ, as when a metric is new.
        numbers, twins = first.ancestors(skipped), second.ancestors(others[0])
        if len(numbers) != len(twins) or len(cuts) != len(others[1]):
            raise NotCached("the frozen part takes another course on each batch")
        operations = {
            number: _merged_operation(first.operations[number], second.operations[twin], layout)
            for number, twin in zip(numbers, twins, strict=True)
        }
        columns = [first.column(cut, second.values[twin]) for cut, twin in zip(cuts, others[1], strict=True)]
        layers = {one.name: module.get_submodule(one.name) for one in operations.values() if one.is_layer}
        part = cls(layout, operations, skipped, cuts, columns, layers, _settings(module, layers), share)
        part._require_same_outcome(module, step)
        return part

    def table(self, device: torch.device, view: int = 0, layout: Layout | None = None) -> Table:
        return Table(layout or self.layout, self._columns_on(device), partial(self.compute, device), view)

    def require_as_traced(self, module: nn.Module, *, weights: bool = False) -> None:
        """A hook may unfreeze a skipped layer, give it another mode or setting, or write to its `weights`."""
        if _settings(module, self.layers) != self.settings:
            raise NotCached("a frozen layer is unfrozen or changed during training")
        for name, layer in self.layers.items() if weights else ():
            pairs = zip(layer.state_dict().values(), module.get_submodule(name).state_dict().values(), strict=True)
            if not all(torch.equal(traced, now.to(traced)) for traced, now in pairs):
                raise NotCached(f"the weights of {name} change during training")

    @contextmanager
    def skipping(self, module: nn.Module, values: Sequence[Tensor], length: int) -> Iterator[Any]:
        """The batch to run the step on, given its rows of the `columns` on the module's device."""
        cached_step = _CachedStep(self, values, Extent(len(values[0]), length))
        with ExitStack() as undo:
            for name in {self.operations[number].name for number in self.skipped} & self.layers.keys():
                undo.enter_context(compat.patched(module.get_submodule(name), forward=partial(cached_step.call, name)))
            yield cached_step.batch()

    def run(self, tensors: list[Tensor], extent: Extent, asked: list[Result], device: torch.device) -> list[Tensor]:
        """Repeat the traced operations that lead to `asked`. The step itself would touch what is being trained."""
        values = {Result(_BATCH, place): tensor.to(device) for place, tensor in enumerate(tensors)}
        kept = {one: values[one].clone() for one in asked if one in values}  # an operation in place may follow
        for number in _ancestors(self.operations, [one.operation for one in asked]):
            operation = self.operations[number]
            inputs = (
                values[one] if isinstance(one, Result) else _resolved(one, extent, device) for one in operation.inputs
            )
            args, kwargs = operation.pack_inputs(list(inputs))
            function = (
                _layers_on(self, device)[operation.name].forward if operation.is_layer else _function(operation.name)
            )
            with (
                torch.no_grad(),
                torch.autocast(device.type, operation.autocast) if operation.autocast else nullcontext(),
            ):
                outputs = compat.flatten(function(*args, **kwargs))[0]
            for place, output in enumerate(outputs):
                values[result := Result(number, place)] = output
                kept |= {result: output.clone()} if result in asked else {}
        return [kept[one] for one in asked]

    def _columns_on(self, device: torch.device) -> list[Column]:
        return [replace(column, key=f"{column.key} {device.type}") for column in self.columns]

    def compute(self, device: torch.device, batch: Any, wanted: Sequence[bool]) -> list[Tensor | None]:
        extent = Extent(len(tensors_in(batch)[0]), self.layout.length_of(batch))
        asked = [cut for cut, missing in zip(self.cuts, wanted, strict=True) if missing]
        found = dict(zip(asked, self.run(tensors_in(batch), extent, asked, device), strict=True))
        return [found.get(cut) for cut in self.cuts]

    def _require_same_outcome(self, module: nn.Module, step: Step) -> None:
        device = _device_of(module)
        close = partial(_close, coarse=any(operation.autocast for operation in self.operations.values()))
        for real, values, length in self.layout.trials(self._columns_on(device), partial(self.compute, device)):
            with seeded(0):
                expected = step(real)
            with seeded(0), self.skipping(module, [one.to(device) for one in values], length) as batch:
                found = step(batch)
            if not expected or len(found) != len(expected) or not all(map(close, found, expected)):
                raise NotCached("a sample's features depend on the rest of its batch, or reach the step through a hook")


class Absent(Tensor):
    """Stands for a tensor that a cached step has not computed."""

    cached_step: "_CachedStep"

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.__name__ in _LOOKS and not isinstance(answer := compat.call_plainly(func, *args, **kwargs), Tensor):
            return answer
        absent = next(one for one in compat.flatten((args, kwargs))[0] if isinstance(one, Absent))
        return absent.cached_step.call(str(resolve_name(func)), *args, **kwargs)


class _CachedStep:
    """Answers the skipped operations of one step, in the order of the trace."""

    def __init__(self, part: FrozenPart, values: Sequence[Tensor], extent: Extent) -> None:
        self._part, self._extent = part, extent
        self._cuts, self._pending = dict(zip(part.cuts, values, strict=True)), iter(part.skipped)
        self._device = values[0].device

    def batch(self) -> Any:
        shapes = [
            Shaped((self._extent.rows, *c.shaped(self._extent.length)), c.dtype) for c in self._part.layout.columns
        ]
        return self._part.layout.batch(self._tensor(Result(_BATCH, place), one) for place, one in enumerate(shapes))

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        number, given = next(self._pending, None), compat.flatten((args, kwargs))[0]
        traced = None if number is None else self._part.operations[number]
        if number is None or traced is None or (traced.name, len(traced.inputs)) != (name, len(given)):
            raise NotCached(f"the step calls {name} on its inputs, where it did not at first")
        if not all(map(self._is_as_traced, given, traced.inputs)):
            raise NotCached(f"the step gives {name} other arguments than at first")
        outputs = enumerate(traced.outputs)
        return traced.pack_outputs([self._tensor(Result(number, place), one) for place, one in outputs])

    def _tensor(self, result: Result, traced: Any) -> Any:
        if not isinstance(traced, Shaped):
            return _resolved(traced, self._extent, self._device)
        if result in self._cuts:
            return self._cuts[result]
        # NaN, so that nothing can use it unnoticed.
        nothing = torch.full(
            (), torch.nan if traced.dtype.is_floating_point else 0, dtype=traced.dtype, device=self._device
        )
        absent = nothing.expand(_resolved(traced.shape, self._extent, self._device)).as_subclass(Absent)
        absent.cached_step = self
        return absent

    def _is_as_traced(self, given: Any, traced: Any) -> bool:
        if isinstance(traced, Result):
            if isinstance(given, Absent) or not isinstance(given, Tensor):
                return isinstance(given, Absent)
            if _reads_batch(self._part.operations, traced):
                return True
            traced = self._part.run([], self._extent, [traced], self._device)[0]
        expected = _resolved(traced, self._extent, self._device)
        if isinstance(given, Tensor) and isinstance(expected, Tensor):
            return torch.equal(given, expected.to(given))
        return isinstance(traced, torch.device) or (not isinstance(given, Tensor) and given == expected)


class _Trace(TorchFunctionMode):
    """The operations of one real step, and which tensors pass between them."""

    def __init__(self, module: nn.Module, frozen: Collection[str], layout: Layout, extent: Extent) -> None:
        super().__init__()
        self._module, self._layout, self._extent, self._device = module, layout, extent, _device_of(module)
        named = compat.weights_by_name(dict([*module.named_parameters(), *module.named_buffers()]))
        self._frozen = {id(tensor) for name, tensor in named.items() if name in frozen}
        self._changing = {id(tensor) for tensor in named.values()} - self._frozen
        self._counter, self._inside = FlopCounterMode(display=False), False
        self._names: dict[int, Result] = {}
        self._wanted: set[Result] = set()
        self._signatures: dict[int, str] = {}
        self.operations: dict[int, Operation] = {}
        self.values: dict[Result, Tensor] = {}  # which also keeps their ids from being used again
        self.unsteady: dict[str, int] = {}  # frozen layers in training mode, and their arithmetic
        self.flops = 1

    @classmethod
    def of(cls, module: nn.Module, frozen: Collection[str], layout: Layout, probe: int, step: Step) -> Self:
        trace, batch = cls(module, frozen, layout, layout.extents[probe]), layout.probe(probe)
        for place, tensor in enumerate(tensors_in(batch)):
            trace._name(tensor, Result(_BATCH, place))
        label = trace._names.get(id(labels_in(batch)))
        with ExitStack() as undo:
            for name, layer in trace._frozen_layers():
                traced = partial(trace._call, name, layer.forward, layer)
                undo.enter_context(compat.patched(layer, forward=traced))
            with seeded(0), torch.compiler.set_stance("force_eager"), trace._counter, trace:
                outcome = step(batch)
        trace._wanted = {one for one in (label, *(trace._names.get(id(tensor)) for tensor in outcome)) if one}
        trace.flops = max(1, trace._counter.get_total_flops())
        return trace

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._call(str(resolve_name(func)), func, None, *args, **(kwargs or {}))

    def division(self) -> tuple[list[int], list[Result]]:
        """The operations to skip, and the tensors that the others then need."""
        operations, after = self.operations, set()
        for number, operation in operations.items():
            if operation.is_pure and (operation.is_layer or any(one.operation in after for one in operation.reads)):
                after.add(number)
        skipped = set(self.ancestors(after))
        while True:
            running = (operation for number, operation in operations.items() if number not in skipped)
            needed = self._wanted | {one for operation in running for one in operation.reads}
            absent = {one for one in self.values if one.operation in skipped or one.operation == _BATCH} - needed
            refused = {one.operation for one in needed if one.operation not in after or not self._can_be_cut(one)}
            refused |= {n for n in skipped if not operations[n].is_layer and absent.isdisjoint(operations[n].reads)}
            if skipped.isdisjoint(refused):
                return sorted(skipped), sorted(one for one in needed if one.operation in skipped | {_BATCH})
            skipped -= refused

    def ancestors(self, numbers: Collection[int]) -> list[int]:
        return _ancestors(self.operations, numbers)

    def column(self, cut: Result, on_second_probe: Tensor) -> Column:
        if cut.operation == _BATCH:
            return self._layout.columns[cut.place]
        values, key = self.values[cut].detach(), self._signature(cut)
        reads = (one for number in self.ancestors([cut.operation]) for one in self.operations[number].reads)
        read = [self._layout.columns[one.place] for one in reads if one.operation == _BATCH]
        # Code that was edited in a running notebook has the same signature.
        known = _seen.setdefault(key, [])
        if not any(_close(values.cpu(), other) for other in known):
            known.append(values.cpu().clone())
        version = next(number for number, other in enumerate(known) if _close(values.cpu(), other))
        column = self._layout.column(f"{key} {version}", values, on_second_probe)
        mixed = values.is_floating_point() and values.dtype != next(self._module.parameters()).dtype
        # Another device's autocast may choose another precision.
        dtype = torch.promote_types(values.dtype, torch.float32) if mixed else values.dtype
        return replace(column, dtype=dtype, reads_label=any(column.reads_label for column in read))

    def _signature(self, one: Any) -> str:
        """The same for the same function of a sample, whichever step computes it."""
        if not isinstance(one, Result):
            return digest([one if isinstance(one, Tensor) else repr(one)])
        if one.operation == _BATCH:
            return self._layout.columns[one.place].key
        operation, dtype = self.operations[one.operation], self.values[one].dtype
        if operation.name == "torch.Tensor.to" and operation.reads and self.values[operation.reads[0]].dtype == dtype:
            return self._signature(operation.reads[0])
        if one.operation not in self._signatures:
            weights = self._module.get_submodule(operation.name).state_dict().values() if operation.is_layer else ()
            self._signatures[one.operation] = digest(
                [operation.name, operation.autocast, *weights, *map(self._signature, operation.inputs)]
            )
        return digest([self._signatures[one.operation], one.place, dtype])

    def _can_be_cut(self, result: Result) -> bool:
        values, inputs = self.values[result], self.operations[result.operation].reads
        in_place = any(self.values[one] is values for one in inputs)
        by_row = values.shape[:1] == (self._extent.rows,) and _reads_batch(self.operations, result)
        return by_row and values.shape[1:].count(self._extent.length) <= 1 and not in_place

    def _frozen_layers(self) -> Iterator[tuple[str, nn.Module]]:
        """Inner ones too, since a step may call a backbone by another method than `forward`."""
        for name, child in self._module.named_modules():
            weights = [id(weight) in self._frozen for weight in child.parameters()]
            if name and weights and all(weights) and not isinstance(child, torch.jit.ScriptModule):
                yield name, child

    def _name(self, tensor: Tensor, result: Result) -> None:
        self._names[id(tensor)], self.values[result] = result, tensor

    def _call(
        self, name: str, function: Callable[..., Any], layer: nn.Module | None, /, *args: Any, **kwargs: Any
    ) -> Any:
        if self._inside:
            return function(*args, **kwargs)
        self._inside = True
        try:
            return self._record(name, function, layer, args, kwargs)
        finally:
            self._inside = False

    def _record(self, name: str, function: Callable[..., Any], layer: nn.Module | None, args: Any, kwargs: Any) -> Any:
        given, pack_inputs = compat.flatten((args, kwargs))
        inputs = [self._described(one) for one in given]
        buffers = [] if layer is None else list(layer.buffers())
        before, flops = (rng_state(), digest(buffers)), self._counter.get_total_flops()
        result = function(*args, **kwargs)
        steady, flops = before == (rng_state(), digest(buffers)), self._counter.get_total_flops() - flops
        outputs, pack_outputs = compat.flatten(result)
        tensors = [one for one in outputs if isinstance(one, Tensor)]
        if not tensors and function.__name__ in _LOOKS:
            return result
        if layer is not None and layer.training and not steady:
            self.unsteady[name] = self.unsteady.get(name, 0) + flops
        is_pure = (
            steady
            and bool(tensors)
            and name != "None"
            and all(map(self._is_pure, inputs))
            and all(isinstance(one, Tensor | _PLAIN) for one in outputs)
            and not any(id(buffer) in self._changing for buffer in buffers)
        )
        shaped = [Shaped(tuple(one.shape), one.dtype) if isinstance(one, Tensor) else one for one in outputs]
        number = len(self.operations)
        self.operations[number] = Operation(
            name, layer is not None, inputs, shaped, pack_inputs, pack_outputs, is_pure, flops, _autocast(self._device)
        )
        # An assignment returns nothing, and has changed its first argument.
        for place, output in enumerate(args[:1] if function.__name__ == "__setitem__" else outputs):
            if isinstance(output, Tensor) and id(output) not in self._frozen:
                self._name(output, Result(number, place))
        return result

    def _described(self, one: Any) -> Any:
        if not isinstance(one, Tensor):
            return one
        if id(one) in self._frozen:
            return one.detach()
        if id(one) in self._names:
            return self._names[id(one)]
        return _Unknown if id(one) in self._changing or one.requires_grad else one.detach().clone()

    def _is_pure(self, one: Any) -> bool:
        if isinstance(one, Result):
            return one.operation == _BATCH or self.operations[one.operation].is_pure
        parts = (one.start, one.stop, one.step) if isinstance(one, slice) else one if isinstance(one, tuple) else [one]
        return isinstance(one, Tensor) or all(isinstance(part, _PLAIN) for part in parts)


class _Unknown:
    """In place of an argument that is trained."""


def _ancestors(operations: dict[int, Operation], numbers: Collection[int]) -> list[int]:
    """These operations and all that they depend on, in order."""
    found, pending = set(), list(numbers)
    while pending:
        if (number := pending.pop()) not in found and number != _BATCH:
            found.add(number)
            pending += [one.operation for one in operations[number].reads]
    return sorted(found)


def _reads_batch(operations: dict[int, Operation], result: Result) -> bool:
    reads = (one for number in _ancestors(operations, [result.operation]) for one in operations[number].reads)
    return any(one.operation == _BATCH for one in (result, *reads))


def _merged_operation(first: Operation, second: Operation, layout: Layout) -> Operation:
    """One that holds for any batch, from its calls on the two probes."""

    def merged(a: Any, b: Any) -> Any:
        if isinstance(a, Result) and isinstance(b, Result):
            return a
        if isinstance(a, Shaped) and isinstance(b, Shaped):
            return Shaped(merged(a.shape, b.shape), a.dtype)
        if isinstance(a, slice) and isinstance(b, slice):
            return slice(*merged((a.start, a.stop, a.step), (b.start, b.stop, b.step)))
        if isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
            return (list if isinstance(a, list) else tuple)(map(merged, a, b))
        if type(a) is type(b) and (torch.equal(a, b) if isinstance(a, Tensor) else a == b):
            return a
        for powers in [(1, 0), (0, 1), (1, 1)] if isinstance(a, int) and isinstance(b, int) else ():
            size = Size(a // max(1, Size(1, powers).at(layout.extents[0])), powers)
            if (size.at(layout.extents[0]), size.at(layout.extents[1])) == (a, b):
                return size
        raise NotCached(f"the step calls {first.name} otherwise on each batch")

    merged(first.name, second.name)
    return replace(first, inputs=merged(first.inputs, second.inputs), outputs=merged(first.outputs, second.outputs))


def _resolved(one: Any, extent: Extent, device: torch.device) -> Any:
    """A traced argument, as it is for a batch of this `extent`."""
    if isinstance(one, Size):
        return one.at(extent)
    if isinstance(one, slice):
        return slice(*_resolved((one.start, one.stop, one.step), extent, device))
    if isinstance(one, tuple):
        return tuple(_resolved(part, extent, device) for part in one)
    if isinstance(one, Tensor):
        return one.to(device, copy=True)
    return device if isinstance(one, torch.device) else one


def _settings(module: nn.Module, names: Collection[str]) -> list[Any]:
    layers = [layer for name in names for layer in module.get_submodule(name).modules()]
    flags = [weight.requires_grad for layer in layers for weight in layer.parameters(recurse=False)]
    plain = (value for layer in layers for name, value in vars(layer).items() if not name.startswith("_"))
    return [flags, [value for value in plain if isinstance(value, bool | int | float)]]


def _layers_on(part: FrozenPart, device: torch.device) -> dict[str, nn.Module]:
    """Copies, if they must move, because the part may yet be sent to workers with other devices."""
    if all(_device_of(layer) == device for layer in part.layers.values()):
        return part.layers
    if device not in (moved := _moved.setdefault(part, {})):
        moved[device] = {name: private_copy(layer).to(device) for name, layer in part.layers.items()}
    return moved[device]


def _autocast(device: torch.device) -> torch.dtype | None:
    is_on = device.type in ("cpu", "cuda", "mps") and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_on else None


def _function(name: str) -> Callable[..., Any]:
    return attrgetter(name.removeprefix("torch."))(torch)


def _device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def _close(found: Tensor, expected: Tensor, *, coarse: bool = False) -> bool:
    if isinstance(found, Absent) or found.shape != expected.shape:
        return False
    coarse |= found.element_size() == 2
    found, expected = (one.detach().cpu().double().nan_to_num(0, 0, 0) for one in (found, expected))
    return bool((found - expected).norm() <= (0.05 if coarse else 1e-3) * expected.norm() + 1e-6)
