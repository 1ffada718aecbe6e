"""The Trainer of one subset fit: the user's, on one device, with fresh callbacks and nothing that only shows a run."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterable
from types import FunctionType
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lit_attrib import compat
from lit_attrib.capture.callback import Callback as OurCallback
from lit_attrib.capture.hooks import NAMESPACES, is_a, namespace, overrides
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.isolation import do_nothing
from lit_attrib.plugins.environment import IndependentEnvironment
from lit_attrib.retrain.inspection import names_in

MakeTrainer = Callable[..., Trainer]

# These only show or store a run. Any callback can join them by setting `skip_in_subset_fits = True`.
_OBSERVERS = ("Checkpoint", "ProgressBar", "ModelSummary", "LearningRateMonitor", "DeviceStatsMonitor")
BEST = ".best-weights"  # the extension of the checkpoints that a fit keeps in memory
_SETTINGS = (bool, int, float, str, FunctionType)


def subset_trainer(make_trainer: MakeTrainer, device: torch.device, *, best: bool, watched: Collection[str]) -> Trainer:
    """With `best`, a checkpoint callback that monitors something is kept. So is whatever logs a `watched` key."""
    trainer, _ = on_one_device(make_trainer, device)
    if trainer.state.fn is not None:
        raise InputError("make_trainer returned a used Trainer, which would not train again. Build one per call.")
    if getattr(trainer, "reload_dataloaders_every_n_epochs", 0):
        raise InputError("A subset cannot follow data that is reloaded. Set reload_dataloaders_every_n_epochs=0.")
    # Set afterwards, because plugins= would replace the user's own, such as one for precision.
    compat.set_cluster_environment(trainer, IndependentEnvironment())
    compat.validate_by_epoch_if_timed(trainer)  # no timing may decide a model
    compat.patch(trainer, callbacks=_for_one_fit(compat.callbacks_of(trainer), best, watched))
    return trainer


def on_one_device(make_trainer: MakeTrainer, device: torch.device) -> tuple[Trainer, Any]:
    """The user's Trainer with any distributed strategy replaced, and the precision that they asked for."""
    overridden = {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else 1,
        "logger": False,
    }
    asked: dict[str, Any] = {}

    def alone(options: dict[str, Any]) -> dict[str, Any]:
        asked.update(options)
        own = options.get("strategy")
        # A strategy belongs to one Trainer, and the user's may be for another device.
        single = is_a(own, "SingleDeviceStrategy") and getattr(own, "root_device", None) == device
        return options | {"strategy": copy.copy(own) if single else "auto", "num_nodes": 1}

    try:
        with compat.trainer_options_edited(alone):
            trainer = make_trainer(**overridden)
    except TypeError as error:
        raise InputError(
            f"make_trainer is called with the keywords {', '.join(overridden)}, which replace its own, but: {error}. "
            "Write it as functools.partial(Trainer, max_epochs=...)."
        ) from error
    if not is_a(trainer, "Trainer"):
        raise InputError(f"make_trainer must return a Trainer, not {type(trainer).__name__}.")
    return trainer, asked.get("precision")


def filter_own_callbacks(module: LightningModule, *, best: bool, watched: Collection[str]) -> None:
    """Apply the same choice to the callbacks that the module itself configures."""
    if overrides(module, "configure_callbacks"):
        configure = module.configure_callbacks

        def configure_callbacks() -> list[Callback]:
            callbacks = configure() or []
            return _for_one_fit(callbacks if isinstance(callbacks, Iterable) else [callbacks], best, watched)

        compat.patch(module, configure_callbacks=configure_callbacks)


def monitored(trainer: Trainer) -> dict[str, str | None]:
    """What needs validation to run, in a fit whose optimisers are set up, and the key that each watches."""
    found = {type(c).__name__: c.monitor for c in compat.callbacks_of(trainer) if getattr(c, "monitor", None)}
    for config in trainer.lr_scheduler_configs:
        if is_plateau(config):
            found[type(config.scheduler).__name__] = config.monitor
    return found


def mute_callbacks(trainer: Trainer) -> None:
    """Silence the user's, since a trial must not count as one of their fits."""
    for callback in compat.callbacks_of(trainer):
        if not isinstance(callback, OurCallback) or hasattr(callback, "measuring_only"):
            compat.patch(callback, **{name: do_nothing for name in dir(Callback) if name.startswith("on_")})


def is_plateau(schedule: Any) -> bool:
    return schedule.reduce_on_plateau or isinstance(schedule.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)


def _for_one_fit(callbacks: Iterable[Any], best: bool, watched: Collection[str]) -> list[Callback]:
    callbacks = list(callbacks)
    needed = [c for c in callbacks if not is_a(c, *_OBSERVERS) and not getattr(c, "skip_in_subset_fits", False)]
    choosers = [c for c in callbacks if best and is_a(c, "ModelCheckpoint") and c.monitor]
    loggers = [c.measuring_only() for c in callbacks if hasattr(c, "measuring_only") and any(map(c.may_log, watched))]
    return [*loggers, *map(_fresh, needed), *map(_best_weights_only, choosers[:1])]


def _best_weights_only(theirs: Any) -> Callback:
    ours = namespace(theirs).callbacks.ModelCheckpoint(
        filename="best",
        monitor=theirs.monitor,
        mode=theirs.mode,
        save_weights_only=True,
        every_n_epochs=theirs.every_n_epochs,
        every_n_train_steps=compat.steps_between_checkpoints(theirs),
    )
    ours.FILE_EXTENSION = BEST
    return ours


def _fresh(callback: Any) -> Callback:
    """A copy, because partial(Trainer, callbacks=[...]) hands every Trainer the same objects."""
    return copy.deepcopy(_as_built(callback) if compat.was_attached(callback) else callback)


def _as_built(used: Any) -> Any:
    """A callback that has been through the user's full fit, without what it learnt there, such as averaged weights.

    It is built again from the constructor's arguments, which callbacks keep under their own names.
    """
    kept, kind = vars(used), type(used)
    bases = kind.__mro__
    methods = [
        one for base in bases for name, one in vars(base).items() if inspect.isfunction(one) and name != "__init__"
    ]
    assigned = names_in(methods, "STORE_ATTR")
    # Lightning's own callbacks only put their arguments into another form.
    changing = names_in([one for one in methods if not one.__module__.startswith(NAMESPACES)], "STORE_ATTR")
    arguments: dict[str, Any] = {}
    homes = []
    try:
        for name, parameter in inspect.signature(kind).parameters.items():
            home = next((one for one in (name, f"_{name}") if one in kept), None)
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments |= kept[home] if home else {}
            elif home is None and parameter.kind is not parameter.VAR_POSITIONAL:
                raise ValueError(f"it does not keep its argument {name}")
            elif home in changing:
                raise ValueError(f"it changes its argument {name}")
            elif home is not None:
                arguments[name] = kept[home]
                homes.append(home)
        fresh = kind(**arguments)
    except Exception as error:
        raise InputError(
            f"The callback {kind.__name__} has been through a fit, and cannot be built anew ({one_line(error)}). "
            f"Create it inside make_trainer: lambda **options: Trainer(callbacks=[{kind.__name__}(...)], **options)."
        ) from error
    # A constructor may convert an argument, which must happen once. And a user may have set more afterwards.
    later = [name for name, value in kept.items() if isinstance(value, _SETTINGS) and name not in assigned]
    compat.patch(fresh, **{name: kept[name] for name in [*homes, *later]})
    return fresh
