"""Looking at the user's own objects: the code that they can reach, and the state that they keep beside weights."""

import dis
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from lit_attrib.capture.hooks import is_a
from lit_attrib.storage.describe import describe, digest, function_settings, nested_code

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")} | {"<frozen"})
_FRAMEWORKS = {"torch", "torchmetrics", "lightning", "pytorch_lightning", "builtins"}
_BOOKKEEPING = {*vars(LightningModule()), "_hparams_initial", "_hparams_name", "_compiled_call_impl"}
_DEEPEST = 6
_LONGEST = 1024  # a longer collection is data


def user_functions(roots: Iterable[object], home: object = None) -> list[FunctionType]:
    """The methods and functions of `roots`, and all that those name in turn, as far as they are not a library's.

    The package of `home` counts as the user's, even if it is installed.
    """
    package = str(getattr(home, "__module__", "")).partition(".")[0]
    found: list[FunctionType] = []
    pending, seen = list(roots)[::-1], {}

    def is_users(thing: Any) -> bool:
        name = thing.__name__ if isinstance(thing, ModuleType) else str(getattr(thing, "__module__", ""))
        top = name.partition(".")[0]
        if top == package and top not in _FRAMEWORKS:
            return True
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        return top not in (*_FRAMEWORKS, *sys.builtin_module_names, "lit_attrib") and not file.startswith(_LIBRARIES)

    while pending:
        thing = pending.pop()
        if id(thing) in seen or isinstance(thing, Tensor | np.ndarray | str | int | float | ModuleType | None):
            continue
        seen[id(thing)] = thing  # kept alive, so that no other object gets its id
        inner: list[Any] = []
        if isinstance(thing, FunctionType):
            inner = [getattr(thing, "__wrapped__", None)]
            if is_users(thing):
                found.append(thing)
                named = _named_by(thing)
                modules = [one for one in named.values() if isinstance(one, ModuleType) and is_users(one)]
                names = sorted(names_in([thing]))
                inner += [*named.values(), *(vars(one).get(name) for one in modules for name in names)]
        elif isinstance(thing, MethodType | staticmethod | classmethod):
            inner = [thing.__func__]
        elif isinstance(thing, property | partial):
            inner = [thing.fget] if isinstance(thing, property) else [thing.func, *thing.args, *thing.keywords.values()]
        elif isinstance(thing, type):
            inner = [member for base in thing.__mro__ if is_users(base) for member in vars(base).values()]
        elif isinstance(thing, dict | list | tuple):
            inner = list(thing.values() if isinstance(thing, dict) else thing) if len(thing) <= _LONGEST else []
        elif not is_a(thing, "Trainer"):
            attributes = getattr(thing, "__dict__", {}).values()
            inner = [type(thing), *(one for one in attributes if callable(one) or isinstance(one, Dataset | list))]
        pending += inner[::-1]
    return found


def code_digest(functions: Iterable[FunctionType]) -> str:
    """Changes with their statements and with the settings that they read, but not with comments or line numbers."""
    parts = []
    for function in functions:
        statements = [
            [code.co_code, code.co_names, [_literal(one) for one in code.co_consts if not isinstance(one, CodeType)]]
            for code in nested_code(function.__code__)
        ]
        written = names_in([function], "STORE_GLOBAL", "STORE_DEREF")
        plain = str | bool | tuple | Tensor | np.ndarray
        read = {
            name: one for name, one in _named_by(function).items() if isinstance(one, plain) and name not in written
        }
        parts.append(digest([statements, read, function_settings(function)]))
    return digest(sorted(set(parts)))


def names_in(functions: Iterable[FunctionType], *operations: str) -> set[str]:
    """The attributes and globals that they name; with `operations`, only in those, such as "STORE_ATTR"."""
    codes = [code for function in functions for code in nested_code(function.__code__)]
    if not operations:
        texts = {one for code in codes for one in code.co_consts if isinstance(one, str)}  # for getattr and setattr
        return texts | {name for code in codes for name in code.co_names}
    return {step.argval for code in codes for step in dis.get_instructions(code) if step.opname in operations}


def settings_of(layer: nn.Module) -> dict[str, Any]:
    """What a hook may change about a layer between steps: its mode, and plain attributes such as a dropout rate."""
    return {name: one for name, one in vars(layer).items() if isinstance(one, int | float | str) and name[0] != "_"}


def python_state(module: nn.Module) -> dict[str, list[Any]]:
    """The tensors and numbers that `module` and its layers hold outside their state dict, by attribute."""
    layers = {id(layer) for layer in module.modules()}
    return {
        f"{path}.{name}".lstrip("."): list(_numbers_in(value, layers, _DEEPEST))
        for path, layer in module.named_modules()
        for name, value in vars(layer).items()
        if name not in _BOOKKEEPING
    }


def changed_attributes(first: Mapping[str, list[Any]], second: Mapping[str, list[Any]]) -> list[str]:
    """Those on which two results of `python_state` differ."""

    def same(a: Any, b: Any) -> bool:
        return a is b or digest([a]) == digest([b])

    pairs = {name: (first.get(name, []), second.get(name, [])) for name in {**first, **second}}
    return [name for name, (a, b) in pairs.items() if len(a) != len(b) or not all(map(same, a, b))]


def _numbers_in(value: Any, layers: set[int], depth: int) -> Iterator[Any]:
    if isinstance(value, Tensor | np.ndarray | np.number | int | float):
        yield value
    elif isinstance(value, torch.Generator):
        yield value.get_state()
    elif isinstance(value, np.random.Generator):
        yield describe(value.bit_generator.state)
    elif depth and id(value) not in layers and not _is_machinery(value):
        if isinstance(value, nn.Module):
            parts: Iterable[Any] = value.state_dict(keep_vars=True).values()
        elif isinstance(value, FunctionType):
            parts = [*_closure_of(value).values(), *(value.__defaults__ or ())]
        elif isinstance(value, partial):
            parts = [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, Mapping | list | tuple | set):
            parts = value.values() if isinstance(value, Mapping) else value
        else:
            parts = getattr(value, "__dict__", {}).values()
        for part in parts:
            yield from _numbers_in(part, layers, depth - 1)


def _is_machinery(value: Any) -> bool:
    kinds = type | ModuleType | MethodType | Dataset | DataLoader | torch.optim.Optimizer
    ours = str(getattr(getattr(value, "func", value), "__module__", "")).startswith("lit_attrib.")
    return isinstance(value, kinds) or is_a(value, "Trainer", "LightningDataModule") or (ours and callable(value))


def _named_by(function: FunctionType) -> dict[str, Any]:
    around = function.__globals__
    names = sorted(names_in([function], "LOAD_GLOBAL", "LOAD_NAME") & around.keys())
    return {name: around[name] for name in names} | _closure_of(function)


def _closure_of(function: FunctionType) -> dict[str, Any]:
    try:
        return dict(inspect.getclosurevars(function).nonlocals)
    except ValueError:  # a variable that is not assigned yet
        return {}


def _literal(constant: Any) -> Any:
    """A set's own text has its members in the order of their hashes, which changes from process to process."""
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)
