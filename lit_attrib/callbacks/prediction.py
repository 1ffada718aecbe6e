"""The base of our callbacks: their common options, and how they share a recorder."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from lit_attrib.callbacks.passes import Pass, finish
from lit_attrib.callbacks.recorder import Recorder
from lit_attrib.callbacks.rows import Outputs, Recording, TaskOption
from lit_attrib.capture.callback import Callback
from lit_attrib.capture.reader import Extract
from lit_attrib.compat import callbacks_of
from lit_attrib.isolation import seeded
from lit_attrib.options import plain_name, whole_number
from lit_attrib.storage.table import PredictionTable
from lit_attrib.tasks import Kind, require_kind


class PredictionCallback(Callback):
    """A callback that needs each evaluation's predictions. The first of those with equal options records them.

    Args:
        extract: A function (module, batch, step_output) -> (logits, labels), for when they cannot be told.
        name: Tells apart callbacks on different heads; keys become `val_<name>_calibration/ece`.
        dataloaders: The numbers of the loaders to look at; all by default.
        class_names: In place of those of the dataset, the datamodule or the module. Numbers may be the labels.
        threshold: The probability above which a binary or multi-label output says yes.
        ignore_index: A label to leave out, besides negative ones, NaN and the loss's own `ignore_index`.
        outputs: Whether the model gives logits (log-probabilities are logits) or probabilities.
        task: For labels that would be misread, such as a multi-label model's that all happen to be one-hot.
        tokenizer: Or a list of words, to show tokens as text, if no dataset, datamodule or module has one.
    """

    skip_in_subset_fits = True
    _needs_inputs = False
    _needs_features = False
    _kinds: Sequence[Kind] = ("classes", "multilabel", "tokens", "pixels")  # of task that it makes sense for
    _instead = "Use Diagnostics, which takes every task. For smoothed classes, say task='binary' or 'multilabel'."

    def __init__(
        self,
        *,
        extract: Extract | None = None,
        name: str | None = None,
        dataloaders: int | Sequence[int] | None = None,
        class_names: Sequence[str | int] | None = None,
        threshold: float = 0.5,
        ignore_index: int | None = None,
        outputs: Outputs = "auto",
        task: TaskOption = "auto",
        tokenizer: Any = None,
    ) -> None:
        if dataloaders is not None:
            numbers = [dataloaders] if isinstance(dataloaders, int) else list(dataloaders) or [-1]
            dataloaders = sorted({whole_number("each of dataloaders", number, least=0) for number in numbers})
        self._recording = Recording(
            extract=extract,
            name=None if name is None else plain_name("name", name),
            dataloaders=dataloaders,
            class_names=None if class_names is None else list(class_names),
            threshold=threshold,
            ignore_index=ignore_index,
            outputs=outputs,
            task=task,
            tokenizer=tokenizer,
        )
        self._recorder = Recorder(self._recording)
        self._leader = self
        self._passes: dict[int, Pass] = {}

    @property
    def tables(self) -> dict[int, PredictionTable]:
        """The last pass over each loader, by the loader's number."""
        return {number: done.table for number, done in self._passes.items()}

    @property
    def table(self) -> PredictionTable | None:
        """The last pass (over the first loader, if there are several); None before any."""
        return next(iter(self.tables.values()), None)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        alike = (
            c for c in callbacks_of(trainer) if isinstance(c, PredictionCallback) and c._recording == self._recording
        )
        self._leader = next(alike)
        self._recorder = Recorder(self._recording) if self._leader is self else self._leader._recorder
        self._recorder.keep_inputs |= self._needs_inputs
        self._recorder.keep_features |= self._needs_features
        self._recorder.checks.append(self._require_kind)
        if self._leader is self:
            self._recorder.attach(trainer)

    def _require_kind(self, kind: Kind) -> None:
        require_kind(kind, self._kinds, type(self).__name__, self._instead)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._detach(trainer)
        self._recorder.loaders = {}
        for done in self._passes.values():
            done.dataset = done.inputs = done.features = done.vocabulary = None
        self._recorder.checks, self._recorder.vocabularies = [], {}

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._detach(trainer)

    def _detach(self, trainer: Trainer) -> None:
        # Each recorder has wrapped the steps of those before it, so they must let go from the last to the first.
        for recorder in reversed(self._recorders(trainer)):
            recorder.detach()

    @staticmethod
    def _recorders(trainer: Trainer) -> list[Recorder]:
        return [c._recorder for c in callbacks_of(trainer) if isinstance(c, PredictionCallback) and c._leader is c]

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._leader is self:
            self._recorder.start(trainer)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._recorder.expect(batch_idx, dataloader_idx)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The sanity check has shown that capture works, and nothing of it is kept.
        if not trainer.sanity_checking:
            # Seeded apart, because reading a sample again may draw from the training's generators.
            with torch.inference_mode(False), seeded(0):
                self._passes = finish(self._recorder, trainer) if self._leader is self else self._leader._passes
                self._report(trainer, pl_module)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_validation_start(trainer, pl_module)

    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.on_validation_batch_start(trainer, pl_module, batch, batch_idx, dataloader_idx)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_validation_epoch_end(trainer, pl_module)

    def _report(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Act on the finished passes."""
