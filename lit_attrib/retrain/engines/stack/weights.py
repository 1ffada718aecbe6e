"""The weights of many copies, held by one module."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lit_attrib.compat import tensor_tables
from lit_attrib.retrain.engines.stack.guards import NotStackable
from lit_attrib.retrain.engines.stack.kernels import is_narrow


class StackedWeights:
    """Gives each parameter and buffer of `lead` a first axis, with one entry for itself and one for each of `others`.

    The tensors stay the same objects, so an optimiser that was configured for one copy, with its groups chosen by
    name or by shape, now updates the whole stack. Those named in `frozen` get no axis, and serve all copies.
    """

    def __init__(self, lead: nn.Module, others: Iterable[nn.Module], frozen: Collection[str]) -> None:
        self._lead, self._frozen = lead, frozen
        self._names, self._slots = zip(*_slots(lead, frozen).items(), strict=True)
        # One module at a time, so that there are never many frozen backbones in memory.
        copies = [[table[name] for table, name in self._slots]]
        copies += [[table[name].detach().clone() for table, name in _slots(one, frozen).values()] for one in others]
        if len({str([tensor.shape for tensor in tensors]) for tensors in copies}) != 1:
            raise NotStackable("the modules from make_module differ in shape")
        self.shared = {name: parameter for name, parameter in lead.named_parameters() if name in frozen}
        distinct = {id(versions[0]): versions for versions in zip(*copies, strict=True)}  # tied weights count once
        self.tensors = [versions[0] for versions in distinct.values()]
        places = {key: place for place, key in enumerate(distinct)}
        self._positions = [places[id(tensor)] for tensor in copies[0]]
        self._padded = [m for m in lead.modules() if isinstance(m, nn.Embedding) and m.padding_idx is not None]
        # A batched linear layer's gradient arrives transposed. Stored likewise, it needs no copy in each step.
        self._turned = {id(m.weight) for m in lead.modules() if isinstance(m, nn.Linear) and not is_narrow(m)}
        self._turned -= {id(layer.weight) for layer in self._padded}
        for first, *rest in distinct.values():
            stacked = torch.stack([tensor.detach().to(first) for tensor in (first, *rest)])
            first.data = self.upright(first, stacked).contiguous()

    def upright(self, weight: Tensor, values: Tensor | None = None) -> Tensor:
        """A stacked `weight`, or `values` that are laid out as it is, in the shape that its layer expects."""
        values = weight if values is None else values
        return values.mT if id(weight) in self._turned else values

    def views(self) -> list[Tensor]:
        """Each of `tensors` upright, as another object."""
        return [tensor.mT if id(tensor) in self._turned else tensor.view_as(tensor) for tensor in self.tensors]

    @contextmanager
    def divided(self, parts: Sequence[Tensor]) -> Iterator[list[list[Tensor]]]:
        """For each of the `parts` that the copies fall into, their `views`. What a step writes there is kept."""
        if len(parts) == 1:
            yield [self.views()]
            return
        # One gather for all parts, since the backward pass of each fills a tensor as large as the whole stack's.
        order, sizes = torch.cat(list(parts)), list(map(len, parts))
        pieces = [tensor.index_select(0, order).split(sizes) for tensor in self.tensors]
        pieces = [own if own[0].requires_grad else tuple(map(torch.clone, own)) for own in pieces]
        pairs = list(zip(self.tensors, pieces, strict=True))
        yield [[self.upright(tensor, own[part]) for tensor, own in pairs] for part in range(len(parts))]
        for tensor, own in pairs:
            if not tensor.requires_grad:  # such as running statistics
                tensor.data[order] = torch.cat(own)

    def require_still_frozen(self) -> None:
        for name, parameter in self.shared.items():
            if parameter.grad is not None:
                raise NotStackable(f"{name} was frozen at the start, and so is shared, but is trained later")

    @contextmanager
    def replaced_by(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """Let the module see `tensors`, which under vmap look like those of one copy."""
        self.require_in_place("a hook")
        self._place(tensors)
        try:
            yield
            self.require_in_place("training_step", tensors)
        finally:
            self._place(self.tensors)

    def state_dicts(self) -> list[dict[str, Tensor]]:
        """One for each copy. Its frozen tensors are the same objects in all."""
        states: list[dict[str, Tensor]] = []
        for copy in range(len(self.tensors[0])):
            with self.replaced_by([self.upright(tensor).detach()[copy] for tensor in self.tensors]):
                state = self._lead.state_dict()
            states.append(state | {name: one for name, one in (states or [{}])[0].items() if name in self._frozen})
        return states

    def of_copy(self, copy: int) -> dict[str, Tensor]:
        """Its own parameters and buffers."""
        own = [self.upright(tensor).detach()[copy] for tensor in self.tensors]
        return {name: own[position] for name, position in zip(self._names, self._positions, strict=True)}

    def among(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Those of `tensors` that are stacked."""
        stacked = set(map(id, self.tensors))
        return [tensor for tensor in tensors if id(tensor) in stacked]

    def keep(self, copies: Sequence[int], optimizer: torch.optim.Optimizer) -> None:
        """Drop the other copies, with the optimiser's state for them."""
        for tensor in self.tensors:
            state = optimizer.state.get(tensor, {})
            state |= {name: one[copies] for name, one in state.items() if getattr(one, "shape", None) == tensor.shape}
            tensor.grad, tensor.data = None, tensor.data[copies]

    def clip_gradient_norms(self, optimizer: torch.optim.Optimizer, limit: float) -> None:
        """`clip_grad_norm_` for each copy by itself."""
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        norms = torch.stack([gradient.reshape(len(gradient), -1).norm(dim=1) for gradient in gradients]).norm(dim=0)
        scales = (limit / (norms + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(scales.view(-1, *[1] * (gradient.ndim - 1)))

    def spare_padding(self) -> None:
        """Under vmap, an embedding withholds the gradient of its padding row from the first copy alone."""
        for layer in self._padded:
            if layer.weight.grad is not None:
                layer.weight.grad[:, layer.padding_idx] = 0

    def follow_move(self) -> None:
        """At the end of a fit the module is moved to the CPU, which gives it new buffers."""
        for (table, name), position in zip(self._slots, self._positions, strict=True):
            self.tensors[position] = table[name]

    def require_in_place(self, culprit: str, tensors: Sequence[Tensor] | None = None) -> None:
        tensors = self.tensors if tensors is None else tensors
        for (table, name), position in zip(self._slots, self._positions, strict=True):
            if table.get(name) is not tensors[position]:
                raise NotStackable(f"{culprit} assigns a new tensor to {name}")

    def _place(self, tensors: Sequence[Tensor]) -> None:
        # What torch.func.functional_call does, without searching the module anew in every step.
        for (table, name), position in zip(self._slots, self._positions, strict=True):
            table[name] = tensors[position]


def _slots(module: nn.Module, frozen: Collection[str]) -> dict[str, tuple[dict[str, Any], str]]:
    """For each tensor that is not `frozen`, the table that holds it and its key there."""
    slots = {
        f"{path}.{name}".removeprefix("."): (table, name)
        for path, layer in module.named_modules()
        for table in tensor_tables(layer)
        for name, tensor in table.items()
        if tensor is not None
    }
    return {name: slot for name, slot in slots.items() if name not in frozen}
