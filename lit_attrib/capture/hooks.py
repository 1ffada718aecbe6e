"""Finding and calling a user's Lightning hooks outside a Trainer's own loops."""

import importlib
import inspect
import tempfile
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.trainer.states import RunningStage, TrainerFn
from torch import Tensor, nn

from lit_attrib.compat import set_progress, weights_by_name
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import quiet_lightning
from lit_attrib.plugins.environment import IndependentEnvironment

# These two packages are separate copies of Lightning whose classes are unrelated.
NAMESPACES = ("lightning.pytorch", "pytorch_lightning")
TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_SOME_STEPS = 1000  # for a schedule that asks how long training takes, when no Trainer can tell
_STATES = {
    "fit": (TrainerFn.FITTING, RunningStage.TRAINING),
    "validate": (TrainerFn.VALIDATING, RunningStage.VALIDATING),
    "test": (TrainerFn.TESTING, RunningStage.TESTING),
}


class NullLogger(DummyLogger):
    """Takes whatever a step writes to `self.logger`, and drops it."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder

    @property
    def save_dir(self) -> str:
        return self._folder

    log_dir = root_dir = save_dir


def is_a(thing: object, *class_names: str) -> bool:
    """`isinstance` for Lightning's classes, in either of its namespaces."""
    return any(base.__name__ in class_names and base.__module__.startswith(NAMESPACES) for base in type(thing).__mro__)


def overrides(owner: object, hook: str) -> bool:
    """Whether `hook` is the user's own code rather than Lightning's default."""
    method = getattr(owner, hook, None)
    return method is not None and not str(getattr(method, "__module__", "")).startswith(NAMESPACES)


def callback_hooks(callback: object) -> set[str]:
    """The `on_` hooks in which a callback does something."""
    kinds = [
        kind
        for kind in type(callback).__mro__
        if not (kind.__name__ == "Callback" and kind.__module__.startswith(NAMESPACES))
    ]
    return {
        name for kind in [callback, *kinds] for name in vars(kind) if name.startswith("on_") and hasattr(Callback, name)
    }


def namespace(thing: object) -> ModuleType:
    """The copy of Lightning that `thing` was written against."""
    homes = (name for base in type(thing).__mro__ for name in NAMESPACES if base.__module__.startswith(name))
    return importlib.import_module(next(homes))


def require_module(module: object, what: str) -> None:
    if not is_a(module, "LightningModule"):
        raise InputError(
            f"{what} must be a LightningModule, not {type(module).__name__}. "
            "For plain PyTorch there are retrain_subset and calculate_lds_groundtruth."
        )


class Progress(NamedTuple):
    """How far a Trainer has come."""

    global_step: int
    current_epoch: int
    max_epochs: int | None

    @classmethod
    def of(cls, trainer: Any) -> "Progress | None":
        return None if trainer is None else cls(*(getattr(trainer, name) for name in cls._fields))


def attach_idle_trainer(
    owner: LightningModule | LightningDataModule, stage: str, like: Progress | None = None
) -> Trainer:
    """Give `owner` a Trainer that never runs, for hooks that ask `self.trainer` what is going on.

    It stands at the last step of a Trainer that has come as far as `like`, since a loss may change over the epochs.
    """
    steps = max(1, like.global_step) if like is not None else _SOME_STEPS
    # The real property would read the training data.
    idle = type("Trainer", (namespace(owner).Trainer,), {"estimated_stepping_batches": steps})
    with quiet_lightning(), IndependentEnvironment.temporarily():
        trainer = idle(
            accelerator="cpu",
            devices=1,
            max_epochs=like.max_epochs if like else None,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
    trainer.logger = NullLogger(tempfile.gettempdir())
    if like is not None:
        set_progress(trainer, epoch=max(0, like.current_epoch - 1), step=steps - 1)
    enter_stage(trainer, stage)
    owner.trainer = trainer
    trainer.datamodule = owner if is_a(owner, "LightningDataModule") else None
    if isinstance(owner, nn.Module):
        trainer.strategy.connect(owner)
    return trainer


def enter_stage(trainer: Trainer, stage: str) -> None:
    trainer.state.fn, trainer.state.stage = _STATES[stage]


def build_layers(module: LightningModule, stage: str) -> None:
    """Run the hooks in which a module may create its layers."""
    module.setup(stage=stage)
    module.configure_model()


def has_transfer_hooks(owner: object) -> bool:
    return any(overrides(owner, hook) for hook in TRANSFER_HOOKS)


def batch_transfer(module: LightningModule, datamodule: LightningDataModule | None) -> Callable[[Any], Any]:
    """What a Trainer does to a batch between loader and step. A datamodule's hook wins over the module's."""
    before, move, after = (
        getattr(datamodule if overrides(datamodule, hook) else module, hook) for hook in TRANSFER_HOOKS
    )
    return lambda batch: after(move(before(batch, 0), module.device, 0), 0)


def load_weights(module: nn.Module, state: Mapping[str, Tensor], origin: object, loaded: Collection[str] = ()) -> None:
    """Load all of `state` or fail, but for what is `loaded` already. Either side may have been compiled."""
    names, state = weights_by_name({name: name for name in module.state_dict()}), weights_by_name(state)
    loaded = loaded if names.keys() == state.keys() else ()
    renamed = {names.get(name, name): value for name, value in state.items() if name not in loaded}
    try:
        nn.Module.load_state_dict(module, renamed, strict=not loaded)
    except RuntimeError as error:
        raise InputError(
            f"The weights of {origin} do not fit this {type(module).__name__}. Pass a module built like the one "
            f"that was trained. {' '.join(str(error).split())[:600]}"
        ) from error


def step_arity(step: Callable[..., Any]) -> int:
    """How many of (batch, batch_idx, dataloader_idx) a step takes."""
    parameters = inspect.signature(step).parameters.values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return 2
    positional = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.KEYWORD_ONLY)]
    return sum(p.default is p.empty or p.name == "batch_idx" for p in positional)
