"""Running a module's own steps on batches of our choosing, as a Trainer would."""

import copy
import math
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import torch
from lightning.pytorch import LightningModule
from lightning_utilities import apply_to_collection
from torch import Tensor

from lit_attrib import compat
from lit_attrib.capture import hooks
from lit_attrib.capture.cache import StepCache, frozen_tensors
from lit_attrib.capture.reader import Extract, PredictionReader, step_reorders
from lit_attrib.capture.sources import Source
from lit_attrib.capture.watch import LossReached, StepWatch
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import do_nothing, private_copy, seeded
from lit_attrib.samples.samples import Batch, Samples
from lit_attrib.tasks import USE_EXTRACT, Predictions, Regression, SingleLabel, are_probabilities, as_logits

_KINDS = {"validation_step": "validation", "test_step": "test", "training_step": "train"}

_SMALL, _MOST_MERGED = 2**21, 16  # bytes of weights or of a batch; batches


@dataclass
class _Shared:
    """What all evaluators of one copy have in common."""

    state: Mapping[str, Tensor] = field(default_factory=dict)  # as it was last loaded
    dtypes: set[torch.dtype] = field(default_factory=set)  # of that
    loads: int = 0
    changes: Counter[str] = field(default_factory=Counter)  # how often a load has changed each frozen tensor
    active: "Evaluator | None" = None  # whose hooks ran last
    disturbed: bool = False  # a hook has changed the weights since


class Evaluator:
    """A private copy of `module`, set up as a Trainer would to evaluate `source`.

    It runs the test step on test data and the validation step on any other; failing that the other of the two, and
    failing both the training step. Gradients flow if the caller allows them.

    Attributes:
        trained_state: The weights of `module`, to `load` after others.
    """

    _probabilities: bool | None
    _buffers: list[tuple[dict[str, Any], str, Tensor]]

    def __init__(
        self,
        module: LightningModule,
        source: Source,
        extract: Extract | None = None,
        device: torch.device | None = None,
        progress: hooks.Progress | None = None,
    ) -> None:
        steps = ["test_step", "validation_step"] if source.stage == "test" else ["validation_step", "test_step"]
        step = next((name for name in [*steps, "training_step"] if hooks.overrides(module, name)), "")
        if not step and extract is None:
            raise InputError(f"{type(module).__name__} has no validation, test or training step. Pass extract=.")
        self.module, self._shared = private_copy(module).to(device or module.device), _Shared()
        progress = progress or hooks.Progress.of(compat.trainer_of(module))
        self._arguments = module, source, extract, device, progress
        self._set_up(module, source, "test" if step == "test_step" else "validate", progress)
        self._use(source, step, extract)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        compat.patch(other, **vars(self))
        return other

    def __reduce__(self) -> Any:
        """Another process sets up a copy of its own."""
        frozen = [name for name, weight in self.module.named_parameters() if not weight.requires_grad]
        return Evaluator, self._arguments, (self._usage, list(map(compat.uncompiled_name, frozen)))

    def __setstate__(self, state: Any) -> None:
        self._use(*state[0])
        self.freeze(state[1])

    @property
    def weights_version(self) -> int:
        """Changes whenever other weights are loaded."""
        return self._shared.loads

    def for_training_data(self, source: Source, samples: Samples) -> Self:
        """An evaluator of the same copy for training batches, which only the training step may be able to unpack."""
        other = copy.copy(self)
        other._use(source, self.step_name, self._extract)
        try:
            with torch.no_grad():
                next(other.predictions(samples.select(slice(samples.batch_size))))
        except Exception:
            other._use(source, "training_step", self._extract)
        return other

    def for_training_step(self, source: Source, *, training: bool) -> Self:
        """An evaluator of the same copy that runs its training step.

        With `training`, the user's own layers and hooks are told that they train. torch's layers never are, so that
        dropout is off and batch norm uses its running statistics.
        """
        other = copy.copy(self)
        other._use(source, "training_step", None, training)
        return other

    def freeze(self, names: Collection[str]) -> None:
        """Declare that training leaves these weights as they are, as it does under `no_grad`."""
        for name, weight in compat.weights_by_name(dict(self.module.named_parameters())).items():
            weight.requires_grad_(weight.requires_grad and name not in names)
        self._undo_changes()

    def load(self, state: Mapping[str, Tensor], origin: object) -> None:
        """Take on other weights, and their precision. `origin` names them if they do not fit."""
        dtypes = {value.dtype for value in state.values() if value.is_floating_point()}
        if len(dtypes) == 1 and dtypes != self._shared.dtypes:
            self.module.to(*dtypes)
        self._shared.dtypes = dtypes
        shared, frozen = self._shared, frozen_tensors(self.module)
        state = compat.weights_by_name(state)
        # The models of a bank have their frozen tensors in common, and those need loading only once.
        kept = {name for name in frozen.keys() & state.keys() if shared.state.get(name) is state[name]}
        kept = set() if shared.disturbed else kept
        for name in (frozen.keys() & state.keys()) - kept:
            shared.changes[name] += not torch.equal(frozen[name].cpu(), state[name].cpu().to(frozen[name].dtype))
        hooks.load_weights(self.module, state, origin, kept)
        shared.state, shared.loads, shared.active, shared.disturbed = state, shared.loads + 1, None, False

    @torch.no_grad()
    def begin(self) -> None:
        """Run the hooks that precede a pass. They set the layers' modes, make lists, or swap in averaged weights."""
        module, shared, kind = self.module, self._shared, _KINDS.get(self.step_name, "validation")
        self._undo_changes()
        hooks.enter_stage(module.trainer, "fit" if self._training else "test" if kind == "test" else "validate")
        # on_train_start is left out, because it may initialise weights.
        names = ["epoch_start"] if kind == "train" else ["model_eval", "start", "epoch_start"]
        own = [hook for name in names if hooks.overrides(module, hook := f"on_{kind}_{name}")]
        module.eval()
        if own:
            trainable, before = [p.requires_grad for p in module.parameters()], _checksums(module)
            for hook in own:
                getattr(module, hook)()
            shared.disturbed = _checksums(module) != before
            for parameter, flag in zip(module.parameters(), trainable, strict=False):
                parameter.requires_grad_(flag)
        if kind == "train":
            self._undo_changes()
            module.eval()
            for layer in self._own_layers if self._training else ():
                layer.training = True
            tables = (compat.tensor_tables(layer)[1] for layer in module.modules())
            self._buffers = [(own, name, one.clone()) for own in tables for name, one in own.items() if one is not None]
        shared.active = self
        # What changes with every model is not worth caching.
        frozen = frozenset(name for name in frozen_tensors(module) if shared.changes[name] < 2 and not shared.disturbed)
        for cache in (self._predicting, self._returning):
            cache.follow(frozen, sum(shared.changes[name] for name in frozen))

    def predictions(self, samples: Samples) -> Iterator[Predictions]:
        """The predictions for each batch of `samples`."""
        self.begin()
        for number, batch in enumerate(samples.batches()):
            yield self.predict_rows(batch, number)

    @torch.no_grad()
    def joined_predictions(self, samples: Samples) -> Predictions:
        """Those of all `samples`, without gradients."""
        return Predictions.join(list(self.predictions(samples)))

    @torch.no_grad()
    def for_many_models(self, samples: Samples) -> Samples:
        """In larger batches, if a small model then predicts the same. Its steps are mostly overhead."""
        first = next(samples.batches())
        logits = self.predict_whole(first).logits
        batch_bytes, weight_bytes = self._predicting.touched_bytes(first)
        factor = min(
            _MOST_MERGED, _SMALL // max(1, batch_bytes, logits.nbytes), math.ceil(len(samples) / samples.batch_size)
        )
        if factor < 2 or weight_bytes > _SMALL or samples.batch_size == 1:
            return samples
        larger = samples.changed(batch_size=factor * samples.batch_size)
        with suppress(Exception):  # it may be written for its own batch size
            own, merged = (self.joined_predictions(one.select(slice(larger.batch_size))) for one in (samples, larger))
            if torch.allclose(own.logits, merged.logits, rtol=1e-4, atol=1e-5):
                return larger
        return samples

    def predict_rows(self, batch: Batch, number: int = 0) -> Predictions:
        predictions = self.predict_whole(batch, number)
        return predictions[batch.lead :] if batch.lead else predictions

    def predict_whole(self, batch: Batch, number: int = 0) -> Predictions:
        """With those of the rows that lead the batch."""
        self._activate()
        return self._predicting.run(batch, number)

    def predict(self, content: Any, number: int = 0, size: int | None = None) -> Predictions:
        content = self._prepared(content, number)
        # A no_grad in a validation step only saves memory. One in a training step decides what is trained.
        keep = torch.is_grad_enabled() and self.step_name != "training_step"
        watch = self._reader.watch(self.module, content, size, on_copy=True, keep_gradients=keep)
        output = self._run(content, number, watch)
        predictions = self._reader.read(self.module, content, output, watch)
        logits, labels = predictions.logits, predictions.labels
        if size is not None and (logits.shape[:1], labels.shape[:1]) != ((size,), (size,)):
            raise InputError(
                f"A batch of {size} samples gave logits {tuple(logits.shape)} and labels {tuple(labels.shape)}, where "
                f"one row per sample is needed. {USE_EXTRACT}"
            )
        if step_reorders(predictions, content):
            raise InputError(
                f"The step reorders its batch, so its rows cannot be named. Use batch_size=1. Or: {USE_EXTRACT}"
            )
        return self._as_logits(predictions)

    def returned_loss(self, batch: Batch) -> tuple[Tensor, StepWatch]:
        """Run the whole training step, and return its loss with what was seen on the way."""
        self._activate()
        return self._returning.run(batch)

    def loss_of(self, content: Any, number: int, size: int) -> tuple[Tensor, StepWatch]:
        watch = StepWatch(self.module, size, on_copy=True)
        output = self._run(self._prepared(content, number), number, watch)
        loss = output.get("loss") if isinstance(output, Mapping) else output
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError(f"training_step returns no loss, but {type(loss).__name__}.")
        return loss.reshape(()), watch

    def _activate(self) -> None:
        if self._shared.active is not self:
            self.begin()

    def _prepared(self, content: Any, number: int) -> Any:
        self._activate()
        self._restore_buffers()
        if (dtype := self.module.dtype) != torch.float32:  # as Lightning's "-true" precisions do
            content = apply_to_collection(content, Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x)
        content = self._transfer(content)
        if self._batch_hook is not None:
            self._batch_hook(*(content, number, 0)[: hooks.step_arity(self._batch_hook)])
        return content

    def _run(self, content: Any, number: int, watch: StepWatch) -> Any:
        try:
            with watch:
                return self._step(*(content, number, 0)[: self._arity])
        except LossReached as reached:
            return next(iter(reached.args), None)

    def _as_logits(self, predictions: Predictions) -> Predictions:
        """For a module that ends in a softmax or a sigmoid."""
        task, outputs = predictions.task, predictions.logits
        exclusive = task == SingleLabel()
        if self._probabilities is None:
            may_be = predictions.may_be_probabilities and task is not None and not isinstance(task, Regression)
            self._probabilities = may_be and are_probabilities(outputs.detach(), exclusive=exclusive)
        if not self._probabilities:
            return predictions
        if not are_probabilities(outputs.detach(), exclusive=False):
            raise InputError(f"The first outputs looked like probabilities, and later ones do not. {USE_EXTRACT}")
        return replace(predictions, logits=as_logits(outputs, exclusive=exclusive))

    def _undo_changes(self) -> None:
        shared = self._shared
        if shared.active is not None:
            shared.active._restore_buffers()
        if shared.disturbed:
            hooks.load_weights(self.module, shared.state, "the trained module")
        shared.active, shared.disturbed = None, False

    def _restore_buffers(self) -> None:
        """A training step may keep a running centre or a queue, and a sample's loss must not depend on earlier ones."""
        for table, name, saved in self._buffers:
            if not torch.equal(table[name], saved):
                table[name] = saved.clone()

    def _set_up(self, original: LightningModule, source: Source, stage: str, progress: hooks.Progress | None) -> None:
        module = self.module
        trainer = hooks.attach_idle_trainer(module, "fit", progress)
        compat.patch(trainer, datamodule=source.datamodule)
        compat.patch(module, log=do_nothing, log_dict=do_nothing, print=do_nothing, manual_backward=_end_step)
        compat.patch(module, toggle_optimizer=do_nothing, untoggle_optimizer=do_nothing)
        with seeded(0):
            hooks.build_layers(module, "fit")
            hooks.enter_stage(trainer, stage)
            hooks.build_layers(module, stage)
            module.to(module.device)
            # For a step that logs its learning rate. One that needs more than we can give fails by itself, if at all.
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                if hooks.overrides(module, "configure_optimizers"):
                    trainer.strategy.setup_optimizers(trainer)
        # setup may have replaced trained layers with new ones.
        trained, built = (compat.weights_by_name(one.state_dict()) for one in (original, module))
        self.trained_state = {name: value.clone() for name, value in built.items() if name not in trained} | trained
        self.load(self.trained_state, "the trained module")
        self._own_layers = [
            layer
            for layer in module.modules()
            if not type(layer).__module__.startswith("torch.") and (layer.training or not module.training)
        ]

    def _use(self, source: Source, step: str, extract: Extract | None, training: bool = False) -> None:
        # A datamodule's hooks may ask their own `trainer` whether it is training.
        datamodule = copy.copy(source.datamodule)
        if datamodule is not None:
            datamodule.trainer = self.module.trainer
        self._transfer = hooks.batch_transfer(self.module, datamodule)
        self.step_name, self._extract, self._training = step, extract, training
        self._usage = source, step, extract, training
        self._step: Callable[..., Any] = getattr(self.module, step, do_nothing)
        self._arity = hooks.step_arity(self._step)
        batch_hook = f"on_{_KINDS.get(step)}_batch_start"
        self._batch_hook = getattr(self.module, batch_hook) if hooks.overrides(self.module, batch_hook) else None
        self._reader = PredictionReader(extract, regression=True)
        self._probabilities, self._buffers = None, []
        self._predicting = StepCache(self.module, self.predict, _scored_outputs)
        self._returning = StepCache(self.module, self.loss_of, lambda returned: returned[:1])


def depends_on_batch(outputs_of: Callable[[Batch], Tensor], samples: Samples) -> bool:
    """Whether a sample's outputs change with the others in its batch, or from one call to the next."""
    probes = samples.spread(4)
    pairs = [[0, 1], [0, -1], [0, 1]] if samples.batch_size > 1 and len(probes) > 1 else [[0], [0]]
    with torch.no_grad():
        first, *others = (outputs_of(next(probes.select(pair).batches()))[0].to("cpu", copy=True) for pair in pairs)
    tolerance = max(1e-3, 8 * torch.finfo(first.dtype).eps) * float(first.nan_to_num(0, 0, 0).abs().max()) + 1e-6
    alike = (other for other in others if other.shape == first.shape)  # sequences are padded to their batch
    return not all(torch.allclose(other, first, rtol=0, atol=tolerance, equal_nan=True) for other in alike)


def caveats_of(evaluator: Evaluator, samples: Samples, what: str) -> list[str]:
    """Why results on `samples`, which are `what`, can have no one right value."""
    if not samples.is_repeatable:
        return [
            f"The {what} differ at each reading, whatever the seed, so the result holds for one draw. Pass a loader "
            "without augmentation."
        ]
    if depends_on_batch(lambda batch: evaluator.predict_rows(batch).logits, samples):
        return [
            f"The module's outputs on the {what} depend on the rest of their batch or on chance, as under batch norm "
            "without running statistics. The result holds for this batch size and order only."
        ]
    return []


def _scored_outputs(predictions: Predictions) -> list[Tensor]:
    outputs, labels, known = predictions.aligned
    return [outputs * known.reshape(*outputs.shape[:2], -1).to(outputs), labels]


def _end_step(loss: Tensor, *args: Any, **kwargs: Any) -> NoReturn:
    """Under manual optimisation the loss is whatever the step is about to differentiate."""
    raise LossReached(loss)


def _checksums(module: LightningModule) -> list[float]:
    return [float(tensor.float().nan_to_num().sum()) for tensor in (*module.parameters(), *module.buffers())]
