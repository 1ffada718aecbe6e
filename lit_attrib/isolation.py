"""Running a user's code without leaving traces in their process."""

import copy
import logging
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch.overrides import TorchFunctionMode

T = TypeVar("T")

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
    random.seed(seed)
    np.random.seed(seed)
    # Queueing a seed for each absent accelerator takes a millisecond, which a stack would pay for every copy.
    (torch.manual_seed if torch.accelerator.is_available() else torch.default_generator.manual_seed)(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for the block, and put them back afterwards."""
    with isolate_rng(include_cuda=torch.cuda.is_initialized()):
        seed_all(seed)
        yield


def python_rng_state() -> tuple[Any, ...]:
    """A value that changes whenever `random` or `numpy.random` is drawn from."""
    _, keys, *position = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), *position


def rng_state() -> tuple[Any, ...]:
    """The same, for torch's CPU generator too."""
    return torch.get_rng_state().numpy().tobytes(), python_rng_state()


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
