"""The initial weights of a stack's copies, without building a large frozen backbone for each."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lit_attrib import compat
from lit_attrib.isolation import python_rng_state, seed_all
from lit_attrib.retrain.designs import Assignment

Build = Callable[[Assignment], nn.Module]


def repeating_draws(build: Build, first: Assignment, second: Assignment) -> Build:
    """Build one module, and initialise it anew for each assignment, if that gives the `second` its true weights.

    Each call of the result then overwrites the module that the last call returned.
    """
    seed_all(first.weights_seed)
    before, recorder = python_rng_state(), _Draws()
    with compat.dispatch_mode(recorder):
        module = build(first)

    def rebuild(assignment: Assignment) -> nn.Module:
        seed_all(assignment.weights_seed)
        recorder.repeat()
        return module

    if recorder.decided or python_rng_state() != before:
        return build
    expected = _tensors(build(second))
    rebuild(first)  # so that anything which builds up from call to call shows
    return rebuild if all(map(torch.equal, _tensors(rebuild(second)), expected)) else build


class _Draws:
    """Records each operation that draws random numbers, or works on some.

    Attributes:
        decided: Whether Python has looked at one of those numbers, and so might take another course on others.
    """

    def __init__(self) -> None:
        self._calls: list[tuple[Any, Any, Any, list[Tensor]]] = []
        self._random: set[int] = set()  # storages
        self.decided = False

    def __call__(self, operation: Any, args: Any, kwargs: Any) -> Any:
        result = operation(*args, **kwargs)
        inputs, outputs = _real_tensors((args, kwargs)), _real_tensors(result)
        drew = torch.Tag.nondeterministic_seeded in operation.tags and outputs
        copies_nothing = operation.is_view or "empty" in operation.__name__ or operation.__name__.startswith("set_.")
        if not copies_nothing and (drew or not self._random.isdisjoint(map(_storage, inputs))):
            self.decided |= not outputs
            # Aliases, because a parameter may be given other memory later.
            given, rebuild = compat.flatten((args, kwargs, outputs))
            self._calls.append((operation, *rebuild([one.data if isinstance(one, Tensor) else one for one in given])))
            self._random.update(map(_storage, outputs))
        return result

    @torch.no_grad()
    def repeat(self) -> None:
        for operation, args, kwargs, outputs in self._calls:
            for output, fresh in zip(outputs, _real_tensors(operation(*args, **kwargs)), strict=True):
                if _storage(output) != _storage(fresh):
                    output.copy_(fresh)


def _real_tensors(tree: Any) -> list[Tensor]:
    return [one for one in compat.flatten(tree)[0] if isinstance(one, Tensor) and not one.is_meta and one.numel()]


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]
