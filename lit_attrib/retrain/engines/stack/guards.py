"""Keeping a module's logging, metrics, hooks and attributes from seeing, or steering, a whole stack.

These guards act in every step of every epoch, so they also catch what a trial of a few steps cannot.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, NoReturn, Self

from lightning.pytorch import LightningModule
from torch import Tensor
from torchmetrics import Metric

from lit_attrib import compat
from lit_attrib.capture.hooks import TRANSFER_HOOKS, callback_hooks, overrides
from lit_attrib.isolation import do_nothing, rng_state
from lit_attrib.retrain.inspection import changed_attributes, python_state

OPTIMISER_HOOKS = ("optimizer_step", "optimizer_zero_grad", "backward", "configure_gradient_clipping")
# What may be asked of a stacked tensor, because the answer is that of every copy.
_SHARED_PROPERTIES = {"requires_grad", "requires_grad_", "device", "dtype", "is_leaf", "__hash__"}


class NotStackable(Exception):
    """A stacked fit would not be the same training as the plain ones."""


class Muted:
    """Stands for a value that differs between the copies. It can be logged, but nothing can be decided by it."""

    def _same(self, *args: Any) -> Self:
        return self

    def _refuse(self, *args: Any) -> NoReturn:
        raise NotStackable("training depends on a metric, a logged value or a part of the batch that is no tensor")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __getitem__ = _same
    item = detach = cpu = mean = _same
    __bool__ = __float__ = __int__ = __index__ = __iter__ = __len__ = __str__ = __hash__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # what libraries probe for
            raise AttributeError(name)
        self._refuse()

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotStackable("a metric object takes part in the loss")


MUTED: Any = Muted()


def mute_logging(module: LightningModule) -> None:
    """Subset fits have no logger, and a metric's update cannot run under vmap."""

    def log(name: str, *args: Any, **kwargs: Any) -> None:
        # A hook that reads a logged value back must not find it missing, and carry on differently.
        module.trainer.callback_metrics.update(dict.fromkeys([name, f"{name}_step", f"{name}_epoch"], MUTED))

    def log_dict(dictionary: Any, *args: Any, **kwargs: Any) -> None:
        for name in () if dictionary is MUTED else dictionary.keys():
            log(name)

    compat.patch(module, log=log, log_dict=log_dict)
    for metric in module.modules():
        if isinstance(metric, Metric):
            compat.patch(metric, forward=_muted, compute=_muted, update=do_nothing)


def _muted(*args: Any, **kwargs: Any) -> Muted:
    return MUTED


def guard_hooks(module: LightningModule, callbacks: Sequence[Any], stacked: list[Tensor]) -> None:
    """Let the hooks of the module and of the callbacks run once for all copies, as long as they treat all copies alike.

    A hook may freeze layers, set a learning rate or change a dropout rate. If it reads or writes weights or draws
    random numbers, the fit ends in `NotStackable`, whichever epoch that happens in.
    """
    names = [name for name in dir(LightningModule) if name.startswith("on_") and name not in TRANSFER_HOOKS]
    for name in [*names, *OPTIMISER_HOOKS, "lr_scheduler_step"]:
        if overrides(module, name) and name not in vars(module):
            compat.patch(module, **{name: _guarded(name, getattr(module, name), stacked)})
    for callback in callbacks:
        for name in callback_hooks(callback):
            title = f"the callback {type(callback).__name__}'s {name}"
            compat.patch(callback, **{name: _guarded(title, getattr(callback, name), stacked)})


def _guarded(name: str, hook: Callable[..., Any], stacked: list[Tensor]) -> Callable[..., Any]:
    @wraps(hook)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        # Losses, step outputs and batches hold all copies at once.
        args = tuple(MUTED if isinstance(argument, Tensor | dict | list) else argument for argument in args)
        before = rng_state()
        with out_of_reach(stacked, f"{name} works on the weights or their gradients"):
            result = hook(*args, **kwargs)
        if rng_state() != before:
            raise NotStackable(f"{name} draws random numbers, which the models would share")
        return result

    return guarded


@contextmanager
def out_of_reach(stacked: list[Tensor], reason: str) -> Iterator[None]:
    """Any use of these very tensors, which hold all copies at once, raises `NotStackable` for the `reason`."""
    kinds = [type(tensor) for tensor in stacked]
    for tensor, kind in zip(stacked, kinds, strict=True):
        tensor.__class__ = _untouchable(kind, reason)
    try:
        yield
    finally:
        for tensor, kind in zip(stacked, kinds, strict=True):
            tensor.__class__ = kind


@cache
def _untouchable(kind: type, reason: str) -> Any:
    def refuse(cls: type, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__self__.__name__ if func.__name__ in ("__get__", "__set__") else func.__name__
        if name not in _SHARED_PROPERTIES:
            raise NotStackable(reason)
        return compat.call_plainly(func, *args, **(kwargs or {}))

    return type(kind.__name__, (kind,), {"__torch_function__": classmethod(refuse)})


def require_same_python_state(lead: dict[str, list[Any]], module: LightningModule) -> None:
    """Only weights and buffers get an axis. Anything else that the step reads is the first copy's, for all."""
    if changed := changed_attributes(lead, python_state(module)):
        raise NotStackable(f"the attribute {changed[0]} differs between the models, and is no parameter or buffer")
