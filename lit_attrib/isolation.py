"""Running a user's code without leaving traces in their process."""

import copy
import logging
import random
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import ModuleType
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

T = TypeVar("T")

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_DEEPEST = 8
_LONGEST = 64  # a longer collection holds data, not transforms
_LOGGERS = ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric")
_ADVICE = (
    ".*LeafSpec",
    "There is a performance drop",  # vmap's, where it loops over the copies
    "You have overridden `.*batch_",
    ".*does not have many workers",
    ".*smaller than the logging interval",
    ".*but have no `val_dataloader`",
    ".*but have no `validation_step`",
    ".*but have no logger configured",
    ".*available but not used",
    ".*in eval mode at the start of training",
)


def seed_all(seed: int) -> None:
    """Seed torch, NumPy and Python. Unlike `seed_everything`, this leaves the environment alone."""
    Generators().seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for the block, and put them back afterwards."""
    with Generators().preserved() as generators:
        generators.seed(seed)
        yield


def python_rng_state() -> tuple[Any, ...]:
    """A value that changes whenever `random` or `numpy.random` is drawn from."""
    return _comparable((random.getstate(), np.random.get_state()))


def rng_state() -> tuple[Any, ...]:
    """The same, for torch's generators too."""
    return Generators().state()


class Generators:
    """The global random generators, and any that the objects `owners` keep for themselves.

    An accelerator's generator counts once the accelerator has started. Seeding it earlier would replace the seed that
    the user has queued for it, which cannot be read back.
    """

    def __init__(self, *owners: object, accelerator: bool = True) -> None:
        self._own, self._accelerator = _generators_in(owners), accelerator

    @property
    def has_own(self) -> bool:
        return bool(self._own)

    def seed(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if backend := self._backend():
            (getattr(backend, "manual_seed_all", None) or backend.manual_seed)(seed)
        for number, generator in enumerate(self._own, start=1):
            own_seed = (seed + number * 0x9E3779B9) % 2**32
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
            else:
                (generator.manual_seed if isinstance(generator, torch.Generator) else generator.seed)(own_seed)

    def state(self) -> tuple[Any, ...]:
        """A value that changes whenever any of them is drawn from."""
        return _comparable([read() for read, _ in self._accessors()])

    @contextmanager
    def preserved(self) -> Iterator[Self]:
        saved = [(write, read()) for read, write in self._accessors()]
        try:
            yield self
        finally:
            for write, state in saved:
                write(state)

    def _accessors(self) -> list[tuple[Callable[[], Any], Callable[[Any], Any]]]:
        found = list(map(_accessors_of, [random, np.random, torch.default_generator, *self._own]))
        if backend := self._backend():
            every = "_all" if hasattr(backend, "get_rng_state_all") else ""
            found.append((getattr(backend, f"get_rng_state{every}"), getattr(backend, f"set_rng_state{every}")))
        return found

    def _backend(self) -> Any:
        device = torch.accelerator.current_accelerator() if self._accelerator else None
        backend: Any = device and torch.get_device_module(device)
        started = getattr(backend, "is_initialized", None) or getattr(backend, "is_available", None)
        return backend if started and started() else None


def _accessors_of(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    if isinstance(generator, np.random.Generator):
        return partial(getattr, generator.bit_generator, "state"), partial(setattr, generator.bit_generator, "state")
    if hasattr(generator, "getstate"):
        return generator.getstate, generator.setstate
    return generator.get_state, generator.set_state


def _comparable(state: Any) -> Any:
    if isinstance(state, torch.Tensor | np.ndarray):
        return np.asarray(state).tobytes()
    if isinstance(state, dict | list | tuple) and len(state) < 100:  # Python's own is a longer tuple of numbers
        return tuple(map(_comparable, state.values() if isinstance(state, dict) else state))
    return state


def _generators_in(owners: Iterable[object]) -> list[Any]:
    """Among their attributes, as deep as the transforms of a dataset inside a Subset lie."""
    found, seen, level = [], set(), list(owners)
    for _ in range(_DEEPEST):
        inner: list[Any] = []
        for thing in level:
            if id(thing) in seen or isinstance(thing, type | ModuleType):
                continue
            seen.add(id(thing))
            if isinstance(thing, _GENERATORS):
                found.append(thing)
                continue
            parts = thing if isinstance(thing, dict | list | tuple) else getattr(thing, "__dict__", ())
            if len(parts) <= _LONGEST:
                inner += parts.values() if isinstance(parts, dict) else parts
        level = inner
    return [generator for generator in found if not isinstance(generator, random.SystemRandom)]


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide the banners and advice that Lightning would repeat for every Trainer."""
    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        for message in _ADVICE:
            warnings.filterwarnings("ignore", message)
        for logger in map(logging.getLogger, _LOGGERS):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield


def private_copy(module: T) -> T:
    """A deep copy, also of a module that kept outputs of its last step, which `copy.deepcopy` refuses."""
    with _DetachOnCopy():
        twin = copy.deepcopy(module)
    # TorchScript's copies of parameters hang on the originals' graph.
    for parameter in twin.parameters() if isinstance(twin, torch.nn.Module) else ():
        if not parameter.is_leaf:
            parameter.detach_().requires_grad_()
    return twin


class _DetachOnCopy(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def do_nothing(*args: Any, **kwargs: Any) -> None:
    """Stands in for a hook that must not run."""
