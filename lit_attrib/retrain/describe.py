"""Plain descriptions of a user's objects, equal from one process to the next, for a bank's recipe."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_attrib.storage.model_file import raw_bytes

_SCALARS = (bool, int, float, str)
_DEPTH = 6


def digest(items: Iterable[Any]) -> str:
    """A fingerprint of the exact content of tensors, arrays and plain values."""
    hashed = hashlib.sha256()
    for item in items:
        if hasattr(type(item), "__array_interface__"):  # a PIL image, say
            item = np.asarray(item)
        if isinstance(item, np.ndarray) and item.dtype.kind in "biuf":
            item = torch.from_numpy(item.copy())
        if isinstance(item, Tensor):
            if nn.parameter.is_lazy(item):
                continue
            hashed.update(f"{item.dtype}{tuple(item.shape)}".encode())
            hashed.update(raw_bytes(item))
        else:
            hashed.update(repr(describe(item)).encode())
    return hashed.hexdigest()[:16]


def describe(value: Any, depth: int = _DEPTH) -> Any:
    """`value` as JSON. It never holds a memory address, which `repr` often does."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, _SCALARS):
        return value
    if isinstance(value, PurePath | torch.dtype | bytes | range):
        return str(value)
    if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        return digest([value])
    if depth:
        inner = partial(describe, depth=depth - 1)
        if isinstance(value, Mapping):
            return {str(key): inner(item) for key, item in value.items()}
        if isinstance(value, Sequence | np.ndarray):
            return [inner(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((inner(item) for item in value), key=repr)
        if isinstance(value, partial):
            return [inner(value.func), inner(value.args), inner(value.keywords)]
        if hasattr(value, "__code__"):
            return [value.__name__, inner(function_settings(value))]
        if is_dataclass(value) or type(value).__name__.endswith("Namespace"):
            return [name_of(value), inner(getattr(value, "__dict__", None))]
    return name_of(value)


def name_of(thing: Any) -> str:
    return getattr(thing, "__name__", type(thing).__name__)


def function_settings(function: Any) -> dict[str, Any]:
    """The numbers that a function spells out or picks up from around it: where a learning rate may hide."""
    code = function.__code__
    around = {name: function.__globals__.get(name) for name in code.co_names}
    around |= {
        name: cell.cell_contents for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
    }
    settings = {name: value for name, value in around.items() if isinstance(value, int | float)}
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    literals = sorted({constant for constant in code.co_consts if isinstance(constant, float)})
    return settings | {"defaults": defaults, "constants": literals}


def scalar_attributes(thing: object) -> dict[str, Any]:
    """An object's public numbers, flags and strings."""
    attributes = getattr(thing, "__dict__", {}).items()
    return {name: describe(value) for name, value in attributes if isinstance(value, _SCALARS) and name[0] != "_"}


def flattened(prefix: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """One recipe entry per setting, so that a difference names the setting itself."""
    return {f"{prefix}.{name}": describe(value) for name, value in settings.items()}
