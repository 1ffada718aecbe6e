"""LabelMonitor."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lit_attrib import compat
from lit_attrib.callbacks.folders import PassFolders
from lit_attrib.callbacks.passes import Pass
from lit_attrib.callbacks.prediction import PredictionCallback
from lit_attrib.callbacks.ranks import Origin, from_all_ranks
from lit_attrib.callbacks.rows import Recording
from lit_attrib.capture.reader import PredictionReader, step_reorders
from lit_attrib.capture.watch import Output, StepWatch
from lit_attrib.causes.edits import Edits, doubted_frame, found_in
from lit_attrib.causes.labelled import LabelledSamples, names_of
from lit_attrib.causes.scoring import ClassScoring
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import Generators, seeded
from lit_attrib.metrics.label_noise import LabelNoise
from lit_attrib.metrics.running_opinions import RunningOpinions
from lit_attrib.options import one_of
from lit_attrib.reports.card import Card
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.samples import sampling
from lit_attrib.samples.batches import collate_reorders, named
from lit_attrib.samples.edited import DatasetIdentity
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.folders import OwnFolder
from lit_attrib.storage.results import made_anew
from lit_attrib.tasks import TASKS, USE_EXTRACT, Predictions, SingleLabel, as_logits, require_kind

_PROBES = 1024  # samples that fingerprint the dataset. Reading all would cost as much as an epoch's loading.
_PENDING_STEPS = 64  # whose outputs wait on their device, so that no step waits for a copy


class LabelMonitor(PredictionCallback):
    """Finds likely label errors from the outputs of the training steps themselves, with no further training.

    When the fit ends it writes the edits and a page of the suspects into `dirpath`, and shows them to the loggers.

    Args:
        policy: "drop" the samples whose label is probably wrong; "relabel" those whose class is clear, and drop the
            other doubtful ones; or "keep" all. Unlike `curate`, this callback cannot test which helps.
        dirpath: By default `labels` in the logger's folder for this run.

    Attributes:
        validation_edits: The rows of the last evaluation, with the likeliest wrong labels first. It keeps them all,
            since dropping what a model gets wrong would flatter that model.
    """

    _kinds, _instead = ("classes",), "Use curate, which takes every task."

    def __init__(
        self, *, policy: Literal["keep", "drop", "relabel"] = "drop", dirpath: PathLike | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self._policy = one_of("policy", policy, ("keep", "drop", "relabel"))
        self._folders, self._findings = PassFolders("labels", dirpath, None, None), Card()
        self._steps, self._undo = _TrainingSteps(self._recording), ExitStack()
        self._edits: Edits | None = None
        self.validation_edits: Edits | None = None

    @property
    def edits(self) -> Edits | None:
        """For the training data, also after an interrupted fit; None before the first."""
        opinions, dataset = self._steps.opinions, self._steps.dataset
        if self._edits is None and opinions is not None and dataset is not None:
            seen = opinions.weights[:, 0] > 0
            if not opinions.judged.any():
                raise InputError(f"No sample kept one label throughout the fit, as under mixup. {USE_EXTRACT}")
            labels = torch.from_numpy(np.where(seen, opinions.classes[:, 0], -1)).long()
            samples = LabelledSamples(dataset, torch.arange(len(seen)), labels, self._steps.names)
            changing = (
                f"{opinions.unsteady.sum():,} samples were not judged, because their label changed during the fit."
            )
            notes = [changing] * int(opinions.unsteady.any())
            self._edits = _edits_of(samples, opinions.judged, opinions.noise(), self._policy, notes)
        return self._edits

    @property
    def cards(self) -> list[Card]:
        """Its findings, for a run to gather."""
        return [self._findings]

    @property
    def state_key(self) -> str:
        name = self._recording.name
        return type(self).__name__ + (f"[{name}]" if name else "")

    def state_dict(self) -> dict[str, Any]:
        self._steps.add_pending()
        if (opinions := self._steps.opinions) is None:
            return {}
        # As tensors, because Lightning unpickles nothing else.
        return {name: torch.tensor(value) for name, value in vars(opinions).items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        arrays: dict[str, Any] = {name: value.cpu().numpy().copy() for name, value in state_dict.items()}
        self._steps.opinions = RunningOpinions(num_classes=int(arrays.pop("num_classes")), **arrays)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._folders.setup(trainer)
        self._recorder.keep_training_order = True
        if stage == "fit" and not trainer.global_step:  # a checkpoint's state is loaded after this
            self._steps, self.validation_edits = _TrainingSteps(self._recording), None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._undo.enter_context(self._steps.watching(trainer))

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._edits = None
        self._steps.begin_epoch(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._steps.begin_batch()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._edits = None
        self._steps.add_pending()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._let_go(trainer)
        self._steps.add_pending()
        if trainer.is_global_zero:
            with self._folders.writing():
                self._write(trainer, self.edits, "train", "Training labels")
        self._list_evaluated(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._list_evaluated(trainer)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._list_evaluated(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._let_go(trainer)
        super().on_exception(trainer, pl_module, exception)

    def _let_go(self, trainer: Trainer) -> None:
        # Each has wrapped the step of those before it.
        for callback in reversed(compat.callbacks_of(trainer)):
            if isinstance(callback, LabelMonitor):
                callback._undo.close()

    def _list_evaluated(self, trainer: Trainer) -> None:
        for done in list(self._passes.values())[:1]:
            with self._folders.writing():
                self.validation_edits = _evaluated_edits(done)
                if trainer.is_global_zero:
                    stage = done.prefix.partition("_")[0]
                    self._write(
                        trainer, self.validation_edits, stage, f"{'Test' if stage == 'test' else 'Validation'} labels"
                    )

    def _write(self, trainer: Trainer, edits: Edits | None, stage: str, heading: str) -> None:
        if edits is None:
            return
        prefix, step = "_".join(filter(None, [stage, self._recording.name])), trainer.global_step
        with seeded(0), OwnFolder(made_anew(self._folders.root / f"{prefix}_step{step}")).draft() as draft:
            writer = ReportWriter(trainer.loggers, draft, tag=f"{prefix}_{{}}".format, step=step, heading=heading)
            edits._show(writer)
            writer.flush()
        self._findings.adopt(writer.card)


def _edits_of(samples: LabelledSamples, judged: np.ndarray, noise: LabelNoise, policy: str, notes: list[str]) -> Edits:
    with Generators(samples.dataset).preserved():
        frame, identity = doubted_frame(samples, judged, noise, policy), DatasetIdentity.of(samples.dataset, _PROBES)
        return Edits(frame, identity, _found=found_in(samples, frame, maker="LabelMonitor", policy=policy, notes=notes))


def _evaluated_edits(done: Pass) -> Edits | None:
    """None if the rows are not samples of a dataset that can be read here."""
    table = done.table
    if not len(table) or done.inputs is not None or not hasattr(done.dataset, "__len__") or (table.index < 0).any():
        return None
    table = table.picked(torch.from_numpy(np.unique(table.index.numpy(), return_index=True)[1]))
    predictions = Predictions(table.logits, table.labels, TASKS[table.task])
    answers = (scoring := ClassScoring.of(predictions)).read(predictions)
    samples = LabelledSamples(done.dataset, table.index, torch.from_numpy(answers.labels), table.class_names)
    return _edits_of(samples, np.ones(len(table), bool), scoring.doubt([answers.outputs], answers), "keep", [])


class _TrainingSteps:
    """Reads each training step of a fit, and keeps the same running opinions on every rank."""

    _scoring: ClassScoring

    def __init__(self, recording: Recording) -> None:
        self.opinions: RunningOpinions | None = None
        self.dataset: Any = None
        self.names: list[str] = []
        self._recording, self._reader = recording, PredictionReader(recording.extract, regression=None)
        self._pending: list[tuple[Tensor, Predictions]] = []
        self._probabilities: bool | None = None  # whether the model gives those, once its first batch has shown it
        self._log: Any = None
        self._drawn: list[Any] = []  # the batches of the loader's current pass
        self._place, self._epoch, self._ranks = 0, 0, 1

    @contextmanager
    def watching(self, trainer: Trainer) -> Iterator[None]:
        layers = trainer.lightning_module.named_modules()
        compiled = {name: layer for name, layer in layers if compat.is_compiled(layer)}
        step = partial(self._step, trainer, trainer.strategy.training_step, compiled)
        self._ranks = trainer.world_size
        self.begin_epoch(trainer)  # which Lightning does not announce when it resumes in the middle of one
        with compat.patched(trainer.strategy, training_step=step):
            yield

    def begin_epoch(self, trainer: Trainer) -> None:
        loader, self._epoch = trainer.train_dataloader, trainer.current_epoch
        self._log = getattr(loader, "batch_sampler", None)
        if not isinstance(self._log, sampling.IndexLog):
            raise InputError(
                "LabelMonitor names samples by their index, so it needs one training DataLoader, with a batch size, "
                "over a dataset with __getitem__. Use such a loader, or remove the callback."
            )
        assert loader is not None
        if loader.dataset is self.dataset:
            return
        with Generators(loader.dataset, loader.collate_fn).preserved():
            reorders = collate_reorders(loader)
        if reorders:
            raise InputError(
                "The collate function reorders its batch, so LabelMonitor cannot name its rows. Keep their order."
            )
        if self._ranks > 1 and len(set(from_all_ranks(Origin.of(loader), self._ranks))) > 1:
            raise InputError(
                "The ranks train on different datasets, and LabelMonitor needs one. Let a sampler share it out."
            )
        if self.opinions is not None and len(self.opinions.weights) != len(loader.dataset):
            self.opinions = None  # they were of other data
        self.dataset = loader.dataset

    def begin_batch(self) -> None:
        """Counted here, since after a resume Lightning's batch numbers go on while the loader starts again."""
        self._place = self._place + 1 if self._drawn is self._log.batches else 0
        self._drawn = self._log.batches

    def add_pending(self) -> None:
        """Every rank must call this at the same time."""
        if not self._pending:
            return
        indices, batches = zip(*self._pending, strict=True)
        self._pending, joined = [], Predictions.join(batches)
        finite = joined.logits.reshape(len(joined), -1).amax(dim=1).isfinite().cpu().numpy()
        if self._probabilities:
            joined = replace(joined, logits=as_logits(joined.logits, exclusive=joined.task == SingleLabel()))
        outputs, labels = self._scoring.read(joined)[:2]
        own = [column[finite & (labels >= 0)] for column in (torch.cat(indices).numpy(), outputs, labels)]
        index, outputs, labels = map(np.concatenate, zip(*from_all_ranks(own, self._ranks), strict=True))
        self.opinions = self.opinions or RunningOpinions.empty(len(self.dataset), self._scoring.num_classes)
        self.opinions.add(index, outputs, labels, self._epoch)

    def _step(
        self, trainer: Trainer, step: Callable[..., Any], compiled: dict[str, Any], batch: Any, *args: Any
    ) -> Any:
        module, index = trainer.lightning_module, torch.as_tensor(self._drawn[self._place])
        watch = self._reader.watch(module, batch, len(index))
        # The watch would make compiled code run eagerly, which is slower and rounds differently.
        with _outputs_noted(watch, compiled) if compiled or compat.has_compiled_steps(module) else watch:
            output = step(batch, *args)
        predictions = self._reader.read(module, batch, output, watch)
        if len(predictions) != len(index) or (self._probabilities is None and step_reorders(predictions, batch)):
            raise InputError(
                f"The rows that the training step scores are not its batch's samples in order. {USE_EXTRACT}"
            )
        predictions = self._recording.with_task(predictions)
        if self._probabilities is None:
            self._settle(trainer, predictions)
        self._pending.append(
            (index, Predictions(predictions.logits.clone(), predictions.labels.clone(), predictions.task))
        )
        if len(self._pending) >= _PENDING_STEPS:
            self.add_pending()
        return output

    def _settle(self, trainer: Trainer, first: Predictions) -> None:
        require_kind(first.kind, LabelMonitor._kinds, "LabelMonitor", LabelMonitor._instead)
        self._scoring = ClassScoring.of(first)
        owners = [self.dataset, compat.datamodule_of(trainer), trainer.lightning_module]
        given = [str(name) for name in self._recording.class_names or ()]
        self.names = given if len(given) == self._scoring.num_classes else names_of(owners, self._scoring.num_classes)
        self._probabilities = self._recording.gives_probabilities(first, first.logits)


@contextmanager
def _outputs_noted(watch: StepWatch, layers: dict[str, Any]) -> Iterator[None]:
    def note(name: str, layer: Any, inputs: Any, output: Any) -> None:
        if (logits := output if isinstance(output, Tensor) else named(output, ["logits"])) is not None:
            watch.outputs.append(Output(name, logits, True))

    with ExitStack() as undo:
        for name, layer in layers.items():
            undo.enter_context(layer.register_forward_hook(partial(note, name)))
        yield
