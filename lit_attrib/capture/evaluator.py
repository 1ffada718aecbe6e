"""Running a module's own evaluation step on batches of our choosing."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule
from lightning_utilities import apply_to_collection
from torch import Tensor

from lit_attrib.capture import hooks
from lit_attrib.capture.ordering import step_reorders
from lit_attrib.capture.predictions import Predictions, are_probabilities, as_logits
from lit_attrib.capture.reader import USE_EXTRACT, Extract, PredictionReader
from lit_attrib.capture.sources import Source
from lit_attrib.capture.view import View
from lit_attrib.capture.watch import LossReached
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import do_nothing, private_copy, seeded

# Steps often append to lists that these hooks create. on_train_start is left out: it may initialise weights.
_HOOKS_BEFORE = {
    "validation_step": ["on_validation_start", "on_validation_epoch_start"],
    "test_step": ["on_test_start", "on_test_epoch_start"],
    "training_step": ["on_train_epoch_start"],
}


class Evaluator:
    """A private copy of `module`, set up as a Trainer would to evaluate `source`.

    It runs the test step on test data and the validation step on any other; failing that the other of the two, and
    failing both the training step, always in eval mode. Gradients flow if the caller allows them.
    """

    _probabilities: bool | None
    _loss: dict[str, Any]

    def __init__(
        self,
        module: LightningModule,
        source: Source,
        extract: Extract | None = None,
        device: torch.device | None = None,
    ) -> None:
        steps = ["test_step", "validation_step"] if source.stage == "test" else ["validation_step", "test_step"]
        step = next((name for name in [*steps, "training_step"] if hooks.overrides(module, name)), "")
        if not step and extract is None:
            raise InputError(f"{type(module).__name__} has no validation, test or training step. Pass extract=.")
        self.module, self._extract = private_copy(module).to(device or module.device), extract
        self._set_up(source, "test" if step == "test_step" else "validate")
        self._use(source, step)

    def for_training_data(self, source: Source, view: View) -> Self:
        """An evaluator of the same copy for training batches, which only the training step may be able to unpack."""
        other = copy.copy(self)
        other._use(source, self._step_name)
        try:
            next(other.predictions(view))
        except Exception:
            other._use(source, "training_step")
        return other

    def adopt_training_loss(self, source: Source, view: View) -> None:
        """Score with the training step's loss. That step may mix or augment its batch, so it is run only this once."""
        training, state = copy.copy(self), private_copy(self.module.state_dict())
        training._use(source, "training_step")
        with suppress(Exception), torch.no_grad(), seeded(0):
            own, trained = next(self.predictions(view)), next(training.predictions(view))
            if trained.loss_name and trained.logits.shape == own.logits.shape:
                self._loss = {"loss_name": trained.loss_name, "loss_options": trained.loss_options}
        self.load(state, "the trained module")  # which a training step may change by itself

    def load(self, state: Mapping[str, Tensor], origin: object) -> None:
        """Take on other weights, and their precision. `origin` names them if they do not fit."""
        dtypes = {value.dtype for value in state.values() if value.is_floating_point()}
        if len(dtypes) == 1:
            self.module.to(dtypes.pop())
        hooks.load_weights(self.module, state, origin)

    def predictions(self, view: View) -> Iterator[Predictions]:
        """The predictions for each batch of `view`."""
        self.module.eval()
        with torch.no_grad():
            for hook in _HOOKS_BEFORE.get(self._step_name, []):
                getattr(self.module, hook)()
        for number, (batch, size) in enumerate(view.sized_batches()):
            yield self.predict(batch, number, size)

    @torch.no_grad()
    def joined_predictions(self, view: View) -> Predictions:
        """Those of all of `view`, without gradients."""
        return Predictions.join(list(self.predictions(view)))

    def predict(self, batch: Any, number: int = 0, size: int | None = None) -> Predictions:
        if (dtype := self.module.dtype) != torch.float32:  # as Lightning's "-true" precisions do
            batch = apply_to_collection(batch, Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x)
        batch, output = self._transfer(batch), None
        with self._reader.watch(self.module, size, may_stop=True) as watch, suppress(LossReached):
            output = self._step(*(batch, number, 0)[: self._arity])
        predictions = replace(self._reader.read(self.module, batch, output, watch), **self._loss)
        logits, labels = predictions.logits, predictions.labels
        if size is not None and (logits.shape[:1], labels.shape[:1]) != ((size,), (size,)):
            raise InputError(
                f"A batch of {size} samples gave logits {tuple(logits.shape)} and labels {tuple(labels.shape)}, where "
                f"one row per sample is needed. {USE_EXTRACT}"
            )
        if step_reorders(predictions, batch):
            raise InputError(
                f"The step reorders its batch, so its rows cannot be named. Use batch_size=1. Or: {USE_EXTRACT}"
            )
        single = logits.numel() == len(logits)
        if self._probabilities is None:  # a module that ends in a softmax or a sigmoid
            ends_so = self._reader.route == "forward" and (watch.saw_sigmoid if single else logits.ndim == 2)
            self._probabilities = ends_so and are_probabilities(logits, exclusive=not single)
        if self._probabilities:
            return replace(predictions, logits=as_logits(logits, exclusive=not single))
        return predictions

    def _set_up(self, source: Source, stage: str) -> None:
        module = self.module
        trainer = hooks.attach_idle_trainer(module, "fit")
        vars(trainer)["datamodule"] = source.datamodule
        vars(module).update(log=do_nothing, log_dict=do_nothing, print=do_nothing)
        weights = hooks.weights_by_name(module.state_dict())
        with seeded(0):
            hooks.build_layers(module, "fit")
            hooks.enter_stage(trainer, stage)
            hooks.build_layers(module, stage)
        # setup may have replaced trained layers with new ones.
        self.load(hooks.weights_by_name(module.to(module.device).state_dict()) | weights, "the trained module")

    def _use(self, source: Source, step: str) -> None:
        # A datamodule's hooks may ask their own `trainer` whether it is training.
        datamodule = copy.copy(source.datamodule)
        if datamodule is not None:
            datamodule.trainer = self.module.trainer
        self._transfer = hooks.batch_transfer(self.module, datamodule)
        self._step_name = step
        self._step: Callable[..., Any] = getattr(self.module, step, do_nothing)
        self._arity = hooks.step_arity(self._step)
        self._reader = PredictionReader(self._extract, regression=True)
        self._probabilities = None
        self._loss = {}
