"""Plain descriptions of a user's objects, equal from one process to the next, for a bank's recipe."""

import dis
import hashlib
import inspect
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_attrib.storage.model_file import raw_bytes

_SCALARS = (bool, int, float, str)
_DEPTH = 6
_LONGEST = 256  # a longer collection is data rather than a setting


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
        if inspect.isfunction(value) or inspect.ismethod(value):
            return [value.__name__, inner(function_settings(value))]
        if is_dataclass(value) or type(value).__name__.endswith("Namespace"):
            return [name_of(value), inner(getattr(value, "__dict__", None))]
    return name_of(value)


def name_of(thing: Any) -> str:
    return getattr(thing, "__name__", type(thing).__name__)


def function_settings(function: Any) -> dict[str, Any]:
    """The numbers that a function spells out or reads from around it: where a learning rate may hide."""
    codes = list(nested_code(function.__code__))
    steps = [step for code in codes for step in dis.get_instructions(code)]
    names = {step.argval for step in steps if isinstance(step.argval, str)}
    # What it writes to is a counter or a log, and no setting.
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    around = {name: function.__globals__.get(name) for name in names} | dict(inspect.getclosurevars(function).nonlocals)
    settings = {name: value for name, value in around.items() if name not in written}
    for name, config in list(settings.items()):
        if type(config).__name__.endswith("Namespace") or (is_dataclass(config) and not isinstance(config, type)):
            config = getattr(config, "__dict__", {})
        if isinstance(config, Mapping):
            counts = any(step.opname == "STORE_SUBSCR" for step in steps)
            used = {key: config[key] for key in names if key in config}
            settings |= {f"{name}.{key}": v for key, v in used.items() if isinstance(v, float) or not counts}
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    # Not from co_consts, which lacks the small integers from Python 3.14 on.
    loads = (step.argval for step in steps if step.opname.endswith(("_CONST", "_SMALL_INT")))
    literals = {repr(constant) for constant in loads if type(constant) in (int, float, bool)}
    numbers = {name: value for name, value in settings.items() if type(value) in (int, float)}
    return numbers | {"defaults": defaults, "constants": sorted(literals)}


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def plain_attributes(thing: object) -> dict[str, Any]:
    """An object's public settings: numbers, strings, tensors, functions, and small collections of those."""
    attributes = getattr(thing, "__dict__", {}).items()
    return {name: _described(value) for name, value in attributes if name[0] != "_" and _is_setting(value)}


def constructor_settings(thing: object) -> dict[str, Any]:
    """Those of its constructor's arguments that an object keeps under their own names, unless left at the default.

    A callback's other attributes are its state, and a library's come and go with its versions.
    """
    kept, found = getattr(thing, "__dict__", {}), {}
    for name, parameter in inspect.signature(type(thing).__init__).parameters.items():
        value = kept.get(name, kept.get(f"_{name}"))
        if _is_setting(value) and _described(value) != _described(parameter.default):
            found[name] = _described(value)
    return found


def _is_setting(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return len(value) <= _LONGEST
    config = is_dataclass(value) or type(value).__name__.endswith("Namespace")
    return config or isinstance(value, (*_SCALARS, Tensor, np.ndarray, partial, FunctionType, BuiltinFunctionType))


def _described(value: Any) -> Any:
    """A library's function goes by its name alone."""
    return (
        name_of(value)
        if str(getattr(value, "__module__", "")).startswith("torch") and callable(value)
        else describe(value)
    )


def flattened(prefix: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """One recipe entry per setting, so that a difference names the setting itself."""
    return {f"{prefix}.{name}": describe(value) for name, value in settings.items()}
