"""A first look at a user's fit: its recipe, what it needs, and which short cuts leave it as it is."""

import inspect
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchmetrics import Metric

from lit_attrib import compat
from lit_attrib.capture.callback import Callback
from lit_attrib.capture.frozen import Unsteady
from lit_attrib.capture.hooks import TRANSFER_HOOKS, callback_hooks, is_a, overrides
from lit_attrib.exceptions import InputError, listed, one_line
from lit_attrib.retrain.checks import Checks
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.designs import Assignment, Design
from lit_attrib.retrain.engines.plain import PlainEngine, SeenEnough
from lit_attrib.retrain.engines.skipping import find_frozen_part
from lit_attrib.retrain.engines.stack.check import obstacle, without_dropout
from lit_attrib.retrain.engines.stack.validation import obstacle_to_validating
from lit_attrib.retrain.engines.trainers import monitored, mute_callbacks
from lit_attrib.retrain.inspection import changed_attributes, code_digest, names_in, python_state, user_functions
from lit_attrib.retrain.recipe import training_recipe
from lit_attrib.samples.cache import NotCached
from lit_attrib.samples.fingerprint import as_text
from lit_attrib.samples.samples import Samples
from lit_attrib.samples.sampling import has_positions
from lit_attrib.storage.bank import Fit
from lit_attrib.storage.describe import digest

log = logging.getLogger(__name__)

_CPU = torch.device("cpu")
_VALIDATION_HOOKS = [name for name in dir(LightningModule) if name.startswith("on_validation_")]
_EVALUATION = ("validation", "test", "predict")  # in the names of the hooks that a fit without validation never runs
_LOGGED_VALUES = {"callback_metrics", "logged_metrics", "progress_bar_metrics"}
_LEVERS = {"should_stop", "param_groups", "optimizers", "lr_schedulers", "load_state_dict", "requires_grad_"}


@dataclass(frozen=True)
class TrainingSetup:
    recipe: dict[str, Any]
    checks: Checks
    engine: Any  # which trains one model at a time
    obstacle: str | None = None  # why the fits cannot be stacked
    shared: dict[str, Tensor] = field(default_factory=dict)  # the frozen part of the state dict
    model_bytes: int = 0  # of the rest
    monitored: bool = False  # whether a callback or a schedule watches a logged value
    dtype: object = None  # of the weights in training
    caching: str = ""  # in words, what the cache will serve or why it cannot


def look_at_training(engine: PlainEngine, design: Design) -> TrainingSetup:
    """Set the first fit up twice, take the first step of another twice, and look at them."""
    start, other_start = (design.assignment(Fit(0, run)) for run in (0, 1))
    first, twin = _Start.of(engine, start), _Start.of(engine, start)
    _require_validation(engine, first)
    # What differs between two identical starts, such as a time stamp, cannot be part of a recipe.
    recipe = {key: value for key, value in first.recipe.items() if twin.recipe.get(key) == value}
    addresses = {tensor.data_ptr() for tensor in _tensors(twin.module).values() if tensor.numel()}
    common = {name for name, tensor in _tensors(first.module).items() if tensor.data_ptr() in addresses}
    del twin
    engine = replace(engine, watched=frozenset(map(str, first.monitors.values())), copy_modules=bool(common))
    step = _Step.of(engine, other_start, validate=_has_validation_data(engine, first.module))
    trainable = {name for name, tensor in _tensors(first.module).items() if tensor.requires_grad}
    if common & (step.trained if step.numbers else trainable):
        raise InputError(
            "Two modules from make_module share weights, so each fit would continue the last. Build the network "
            "inside make_module, or copy.deepcopy it there."
        )
    role = _role_of_validation(engine, first, step)
    validates, steers = role.runs, role.steers
    frozen = _frozen(_tensors(first.module), step)
    engine = replace(
        engine, validate=validates, frozen=frozen, needs_two_rows=_needs_two_rows(engine, other_start, step)
    )
    engine = replace(engine, skips_validation=not validates and _has_validation_data(engine, first.module))
    repeatable = step.numbers and step.numbers == _Step.of(engine, other_start).numbers
    validation = _identities(engine.val_loader) if validates else np.empty(0, np.int64)
    checks = Checks(
        samples=str(engine.data.samples.fingerprint),
        code=[digest([code_digest(user_functions(first.actors, first.module)), validation])],
        step=step.numbers if repeatable else None,
        steered_by=as_text(validation) if steers else "",
    )
    engine = replace(engine, frozen_layers=_frozen_layers(first.module, frozen), read_in_training=role.read_in_training)
    engine, caching = _with_caches(engine, start, [*first.callbacks, *compat.callbacks_of(engine.trainer(_CPU, []))])
    state = compat.weights_by_name(first.module.state_dict())
    own = [value for name, value in state.items() if name not in frozen and isinstance(value, Tensor)]
    return TrainingSetup(
        recipe,
        checks,
        engine,
        first.obstacle or role.obstacle,
        {name: value for name, value in state.items() if name in frozen},
        sum(value.nbytes for value in own if not nn.parameter.is_lazy(value)),
        bool(first.monitors),
        first.module.dtype,
        caching,
    )


class _Start(Callback):
    """A fit that is set up and about to train."""

    module: LightningModule

    def __init__(self, engine: PlainEngine) -> None:
        self._engine = engine

    @classmethod
    def of(cls, engine: PlainEngine, assignment: Assignment) -> "_Start":
        look = cls(engine)
        with suppress(SeenEnough):
            trainer = engine.trainer(_CPU, [look], as_given=True)
            engine.run(trainer, engine.module(assignment), engine.loader(assignment, inline=True))
        return look

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        engine, callbacks = self._engine, [one for one in compat.callbacks_of(trainer) if one is not self]
        self.module, self.recipe = pl_module, training_recipe(trainer, pl_module, callbacks)
        self.callbacks = [callback for callback in callbacks if not is_a(callback, "Timer")]
        self.monitors, self.obstacle = monitored(trainer), obstacle(trainer, pl_module)
        self.obstacle_to_validating = obstacle_to_validating(trainer, self.callbacks)
        if len(self.callbacks) < len(callbacks) and trainer.max_epochs in (None, -1) and trainer.max_steps == -1:
            raise InputError("With max_time alone, the machine's speed would decide the models. Set max_epochs too.")
        schedules = [config.scheduler for config in trainer.lr_scheduler_configs]
        hooks = [getattr(engine.datamodule, hook) for hook in TRANSFER_HOOKS if overrides(engine.datamodule, hook)]
        self.trainers = [*pl_module.modules(), *self.callbacks, *trainer.optimizers, *schedules]
        self.actors = [*self.trainers, *hooks, engine.data.dataset, engine.data.settings, engine.make_loader]
        raise SeenEnough


class _Step(Callback):
    """The first step of a fit, without dropout or callbacks, and then perhaps one step of validation.

    Attributes:
        numbers: Its loss, and two sums of each gradient. None if the step fails, which the fits themselves report.
        trained: The names of the weights that it trains.
        changed_by_validation: The module's attributes that the validation changed.
        changed_beside_metrics: Those that are no metric objects. A stack mutes those, and so sees any use of them.
        steered: Whether that changed weights, a learning rate or the decision to stop.
    """

    def __init__(self, validate: bool) -> None:
        self._validate = validate
        self._gradients: list[float] = []
        self.numbers: list[float] | None = None
        self.trained: set[str] = set()
        self.tensors: dict[str, Tensor] = {}
        self.changed_by_validation: set[str] = set()
        self.changed_beside_metrics: set[str] = set()
        self.steered = False

    @classmethod
    def of(cls, engine: PlainEngine, assignment: Assignment, *, validate: bool = False) -> "_Step":
        (step := cls(validate))._run(engine, assignment)
        return step

    def _run(self, engine: PlainEngine, assignment: Assignment) -> None:
        engine = replace(engine, validate=self._validate, best=False)
        trainer = engine.trainer(_CPU, [self, engine.recorder(assignment)])
        self._validate &= trainer.limit_val_batches != 0
        if self._validate:
            compat.patch(trainer, limit_val_batches=1, val_check_interval=1, check_val_every_n_epoch=1)
        with suppress(SeenEnough, Exception):
            engine.run(
                trainer, engine.module(assignment), engine.loader(assignment, inline=True, trial=True), trial=True
            )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        compat.patch(pl_module, training_step=without_dropout(pl_module.training_step))
        mute_callbacks(trainer)

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        optimised = {
            id(p) for optimizer in trainer.optimizers for group in optimizer.param_groups for p in group["params"]
        }
        for name, tensor in _tensors(pl_module).items():
            if tensor.is_leaf and tensor.grad is not None:
                self.trained |= {name} if id(tensor) in optimised else set()
                gradient = tensor.grad.to_dense().flatten().double()
                self._gradients += [
                    float(gradient.norm()),
                    float(gradient @ torch.arange(len(gradient)).double().cos()),
                ]

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else None
        numbers = [0.0 if loss is None else float(loss.sum()), *self._gradients]
        self.numbers, self.tensors = np.nan_to_num(numbers).tolist(), _tensors(pl_module)
        if not self._validate or not overrides(pl_module, "validation_step"):
            raise SeenEnough
        state = python_state(pl_module)
        self._before = {name: [digest(values)] for name, values in state.items()}, _levers(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        after = {name: [digest(values)] for name, values in python_state(pl_module).items() if values}
        before = {name: value for name, value in self._before[0].items() if value != [digest([])]}
        changed = changed_attributes(before, after)
        metrics = tuple(f"{path}." for path, layer in pl_module.named_modules() if isinstance(layer, Metric))
        self.changed_by_validation = {name.partition(".")[0] for name in changed}
        self.changed_beside_metrics = {name.partition(".")[0] for name in changed if not name.startswith(metrics)}
        self.steered = _levers(trainer, pl_module) != self._before[1]
        raise SeenEnough


def _levers(trainer: Trainer, module: LightningModule) -> str:
    groups = [group | {"params": None} for optimizer in trainer.optimizers for group in optimizer.param_groups]
    return digest([trainer.should_stop, groups, *_tensors(module).values()])


class _Role(NamedTuple):
    runs: bool  # the fits must validate
    steers: bool  # and that is seen to steer them
    obstacle: str | None  # to doing so between the epochs of a stack
    read_in_training: frozenset[str]


def _role_of_validation(engine: PlainEngine, start: _Start, step: _Step) -> _Role:
    """Validation is skipped only if nothing can notice.

    So no hook belongs to it, its step leaves the weights alone, and no training code reads what it logs or keeps.
    """
    owners = [start.module, *start.callbacks]
    hooks = [getattr(owner, hook) for owner in owners for hook in _VALIDATION_HOOKS if overrides(owner, hook)]
    methods = {function.__name__: function for function in user_functions([type(start.module)], start.module)}
    own = set(map(id, methods.values()))
    methods |= {name: one for name, one in inspect.getmembers_static(type(start.module)) if id(one) in own}
    reached = {name for name in methods if hasattr(LightningModule, name) and not any(w in name for w in _EVALUATION)}
    reached -= {"__init__", "setup", "on_train_start", "on_fit_start"}
    while more := (names_in(map(methods.__getitem__, reached)) & methods.keys()) - reached - {"__init__"}:
        reached |= more
    read = names_in([*map(methods.__getitem__, reached), *user_functions(start.callbacks)])
    noticed = step.steered or bool(read & (_LOGGED_VALUES | step.changed_by_validation))
    has_data = _has_validation_data(engine, start.module)
    steers = engine.validate or any("train" not in str(key) for key in start.monitors.values()) or step.steered
    steers |= bool(names_in(user_functions(hooks, start.module)) & _LEVERS or read & _LOGGED_VALUES)
    validates = engine.validate or bool(start.monitors) or (has_data and (noticed or bool(hooks)))
    in_steps = names_in(map(methods.__getitem__, reached))
    obstacle = start.obstacle_to_validating
    if kept := sorted(in_steps & (_LOGGED_VALUES | step.changed_beside_metrics)):
        obstacle = f"the training code reads {kept[0]}, which each model's own validation changes"
    return _Role(validates, validates and steers, obstacle if validates else None, frozenset(in_steps))


def _frozen(start: dict[str, Tensor], step: _Step) -> frozenset[str]:
    """What a fit with another seed starts with too, and does not touch in a step: a frozen or `no_grad` backbone."""
    same = {
        name: tensor
        for name, tensor in step.tensors.items()
        if name in start
        and tensor.grad is None
        and name not in step.trained
        and torch.equal(tensor, start[name].to(tensor))
    }
    return frozenset(same if any(isinstance(tensor, nn.Parameter) for tensor in same.values()) else ())


def _frozen_layers(module: LightningModule, frozen: frozenset[str]) -> frozenset[str]:
    found: list[str] = []
    for path, layer in module.named_modules():
        names = {f"{path}.{name}" for name in _tensors(layer)}
        if path and names and names <= frozen and not path.startswith(tuple(f"{outer}." for outer in found)):
            found.append(path)
    return frozenset(found)


def _with_caches(engine: PlainEngine, assignment: Assignment, callbacks: Sequence[Any]) -> tuple[PlainEngine, str]:
    """With its data and the frozen part of its steps in the cache, as far as that is exact; and that in words."""
    if engine.make_loader is not None:
        return engine, "Nothing is cached, because make_loader builds the loaders."
    look = _FrozenParts(replace(engine, data=engine.data.with_cache(), validation=_validation_data(engine, callbacks)))
    if engine.frozen_layers:
        look.run(assignment)
    engine = look.engine
    if part := engine.data.frozen_part:
        when = "in each run and epoch" if engine.data.is_shared else "in all"
        return engine, f"{listed(list(part.layers))} is frozen, and runs once for each sample {when}."
    if look.obstacle:
        return engine, f"The frozen layers run in every step: {look.obstacle}."
    return engine, "Each augmented sample is read once in each run and epoch." if engine.data.is_shared else ""


def _validation_data(engine: PlainEngine, callbacks: Sequence[Any]) -> TrainingData | None:
    """A callback that looks at the validation's batches may look at its loader too, and so gets the user's own."""
    loader = engine.val_loader
    watched = any(hasattr(c, "measuring_only") or "on_validation_batch_end" in callback_hooks(c) for c in callbacks)
    if engine.validate and not watched and isinstance(loader, DataLoader) and loader.batch_sampler is not None:
        with suppress(InputError):
            data = TrainingData(loader)
            return data.with_cache() if data.sampling.order == "fixed" and not data.draws else None
    return None


class _FrozenParts(_Step):
    """Traces the training step and the validation step of a fit, and gives `engine` the parts that they can skip."""

    def __init__(self, engine: PlainEngine) -> None:
        super().__init__(engine.validation is not None)
        self.engine, self.obstacle = engine, ""

    def run(self, assignment: Assignment) -> None:
        self._run(self.engine, assignment)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        mute_callbacks(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.engine = replace(self.engine, data=self._traced(trainer, pl_module, "training_step", self.engine.data))
        if not self._validate:
            raise SeenEnough
        compat.patch(pl_module, training_step=lambda *_: torch.zeros((), requires_grad=True))

    def on_train_batch_end(self, *_: Any) -> None:
        """Go on to the validation."""

    def on_validation_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        assert self.engine.validation is not None
        validation = self._traced(trainer, pl_module, "validation_step", self.engine.validation)
        self.engine = replace(self.engine, validation=validation)
        raise SeenEnough

    def _traced(self, trainer: Trainer, module: LightningModule, step: str, data: TrainingData) -> TrainingData:
        try:
            if data.draws:
                raise NotCached("each fit draws its own augmentation")
            return data.changed(frozen_part=find_frozen_part(trainer, module, step, data.samples, self.engine.frozen))
        except Exception as error:
            self.obstacle = self.obstacle or (str(error) if isinstance(error, NotCached) else one_line(error))
            if isinstance(error, Unsteady):
                log.warning("%s.", error)
            return data


def _needs_two_rows(engine: PlainEngine, assignment: Assignment, step: _Step) -> bool:
    """Whether the module fails on a batch of one, with which a subset's epoch may end though the user's does not."""
    sampling = engine.data.sampling
    if step.numbers is None or sampling.batch_size == 1 or sampling.drop_last or engine.make_loader is not None:
        return False
    return _Step.of(engine, replace(assignment, members=assignment.members[:1])).numbers is None


def _has_validation_data(engine: PlainEngine, module: LightningModule) -> bool:
    return engine.val_loader is not None or any(overrides(one, "val_dataloader") for one in (engine.datamodule, module))


def _require_validation(engine: PlainEngine, start: _Start) -> None:
    if engine.best and "ModelCheckpoint" not in start.monitors:
        raise InputError("weights='best' needs to know what is best. Give the Trainer a ModelCheckpoint(monitor=...).")
    for watcher, key in () if _has_validation_data(engine, start.module) else start.monitors.items():
        if str(key).startswith("val"):
            raise InputError(f"{watcher} monitors {key!r}, but there is no validation data. Pass val_loader=.")


def _identities(loaders: Any) -> np.ndarray:
    """Of the samples of one loader or of several, as far as they can be read by index."""
    found: Iterable[DataLoader[Any]] = compat.flatten(loaders)[0]
    readable = [loader for loader in found if has_positions(loader) and loader.batch_sampler is not None]
    return np.concatenate([np.empty(0, np.int64), *(Samples.of(loader).identities for loader in readable)])


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    named = (*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False))
    return compat.weights_by_name({name: tensor for name, tensor in named if not nn.parameter.is_lazy(tensor)})
