"""Keeping a module's logging, metrics and hooks from seeing, or steering, a whole stack."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, Self

from lightning.pytorch import LightningModule
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torchmetrics import Metric

from lit_attrib.capture.hooks import TRANSFER_HOOKS, overrides
from lit_attrib.isolation import do_nothing, rng_state
from lit_attrib.retrain.engines.stack.obstacles import NotStackable
from lit_attrib.samples.batches import leaves

_OPTIMISER_HOOKS = ("optimizer_step", "optimizer_zero_grad", "backward", "configure_gradient_clipping")
# What may be asked of a stacked tensor, because the answer is that of every copy.
_SHARED_PROPERTIES = {"requires_grad", "requires_grad_", "device", "dtype", "is_leaf", "__hash__"}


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

    vars(module).update(log=log, log_dict=log_dict)
    for metric in module.modules():
        if isinstance(metric, Metric):
            vars(metric).update(forward=_muted, compute=_muted, update=do_nothing)


def _muted(*args: Any, **kwargs: Any) -> Muted:
    return MUTED


def guard_hooks(module: LightningModule, stacked: list[Tensor]) -> None:
    """Let the module's own hooks run once for all copies, as long as they treat all copies alike.

    A hook may freeze layers, set a learning rate or change a dropout rate. If it reads or writes weights or draws
    random numbers, the fit ends in `NotStackable`, whichever epoch that happens in.
    """
    names = [name for name in dir(LightningModule) if name.startswith("on_") and name not in TRANSFER_HOOKS]
    for name in [*names, *_OPTIMISER_HOOKS, "lr_scheduler_step"]:
        if overrides(module, name) and name not in vars(module):
            vars(module)[name] = _guarded(name, getattr(module, name), stacked)


def _guarded(name: str, hook: Callable[..., Any], stacked: list[Tensor]) -> Callable[..., Any]:
    @wraps(hook)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        # Losses, step outputs and batches hold all copies at once.
        args = tuple(MUTED if isinstance(argument, Tensor | dict) else argument for argument in args)
        before = rng_state()
        with _HandsOff(name, stacked):
            result = hook(*args, **kwargs)
        if rng_state() != before:
            raise NotStackable(f"{name} draws random numbers, which the models would share")
        return result

    return guarded


class _HandsOff(TorchFunctionMode):
    def __init__(self, hook: str, stacked: list[Tensor]) -> None:
        super().__init__()
        self._hook, self._stacked = hook, {id(tensor) for tensor in stacked}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ in ("__get__", "__set__") else func.__name__
        if name not in _SHARED_PROPERTIES and any(id(leaf) in self._stacked for leaf in leaves([args, kwargs])):
            raise NotStackable(f"{self._hook} works on the weights or their gradients")
        return func(*args, **kwargs)
