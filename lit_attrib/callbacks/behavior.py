"""BehaviorMonitor."""

import copy
import re
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple, Self

import torch
from lightning.pytorch import LightningModule, Trainer

from lit_attrib.behavior import display
from lit_attrib.behavior.model import Model
from lit_attrib.behavior.results import Results
from lit_attrib.behavior.running import left_to_built_in_judges, run
from lit_attrib.behavior.suite import Suite
from lit_attrib.callbacks.folders import MAX_BYTES, PassFolders
from lit_attrib.capture.callback import Callback
from lit_attrib.compat import datamodule_of
from lit_attrib.isolation import seeded
from lit_attrib.options import plain_name, whole_number
from lit_attrib.reports.card import Card
from lit_attrib.reports.findings import on_behavior
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.storage.folders import OwnFolder
from lit_attrib.storage.results import RESULTS, made_anew

_WORST = 5


class _When(NamedTuple):
    prefix: str  # the stage, and the callback's name
    epoch: int
    step: int


class BehaviorMonitor(Callback):
    """Runs a frozen suite after each validation or test pass, and logs its failure rates and worst cases.

    Args:
        suite: A `behavior.Suite`, its folder, or the folder of the tests that it was generated from.
        predict: A function (module, inputs) -> predictions, for a module that cannot take the inputs itself.
        judges: By test type, a function (module, case) -> whether it passed. It replaces the built-in judge.
        name: Tells apart callbacks with different suites; keys become `val_<name>_behavior/failure_rate`.
        dirpath: Where the passes' folders go; by default `behavior` in the logger's folder for this run.
        max_bytes: What one fit's passes may take up. Past that the oldest go, but never the best or the last.
        every_n_epochs: How often `fit` saves results and draws pictures. Its last pass always does.
        options: For `behavior.Model`: `prepare`, `class_names`, `outputs` and `batch_size`.
    """

    skip_in_subset_fits = True

    def __init__(
        self,
        suite: Suite | str | Path,
        *,
        predict: Callable[..., Any] | None = None,
        judges: Mapping[str, Callable[..., Any]] | None = None,
        name: str | None = None,
        dirpath: str | Path | None = None,
        max_bytes: int | None = MAX_BYTES,
        every_n_epochs: int = 10,
        **options: Any,
    ) -> None:
        name = None if name is None else plain_name("name", name)
        self._suite, self._predict, self._judges = Suite.of(suite), predict, dict(judges or {})
        left_to_built_in_judges(self._suite, self._judges)
        Model(list.copy, **options)  # so that bad options fail here
        self._name, self._options = name, options
        self._folders = PassFolders("behavior", dirpath, None, max_bytes)
        self._every_n_epochs = whole_number("every_n_epochs", every_n_epochs, least=1)
        self._model: Model | None = None
        self._unsaved: _When | None = None
        self._silent = False
        self.results: Results | None = None
        self.cards: list[Card] = []  # the findings of its last saved pass, for a run to gather

    def may_log(self, key: str) -> bool:
        return bool(re.match(r"val_[\w-]*behavior(_tests)?/", key))

    def measuring_only(self) -> Self:
        """A copy that only logs, for a subset fit in which something monitors one of our keys."""
        twin = copy.copy(self)
        twin._silent, twin._unsaved = True, None
        twin._folders = PassFolders("behavior", None, None, None)
        return twin

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._folders.setup(trainer)
        self._model = None
        if trainer.is_global_zero and not self._silent:
            with self._folders.writing():
                ReportWriter(trainer.loggers, self._folders.root).charts("behavior")

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._model = None

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with torch.inference_mode(False), torch.no_grad(), seeded(0):
            # Also in the sanity check, so that a model and a suite that do not fit cost no epoch.
            with trainer.precision_plugin.forward_context():
                results = self._run(trainer, pl_module)
            if not trainer.sanity_checking:
                self.results = results
                self._report(trainer, pl_module, results)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_validation_epoch_end(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._folders.prune(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)
        self._folders.prune(trainer)

    def _run(self, trainer: Trainer, module: LightningModule) -> Results:
        """Every rank runs all cases, so all have the same figures and none waits in a collective call."""
        if self._model is None:
            datamodule = datamodule_of(trainer)
            # Bound as a method, through which the model finds the module's class names.
            model = module if self._predict is None else MethodType(self._predict, module)
            self._model = Model(model, datamodule=datamodule, **self._options)
        return run(self._suite, self._model, judges={kind: partial(f, module) for kind, f in self._judges.items()})

    def _report(self, trainer: Trainer, pl_module: LightningModule, results: Results) -> None:
        prefix = ("test" if trainer.testing else "val") + (f"_{self._name}" if self._name else "")
        options: dict[str, Any] = {"dtype": torch.float32, "device": pl_module.device}
        for name, value in display.scalars(results).items():
            pl_module.log(f"{prefix}_{name}", torch.tensor(value, **options), sync_dist=trainer.world_size > 1)
        if self._silent or not trainer.is_global_zero:
            return
        if errored := next((test for test in results.tests.values() if test.errored), None):
            reason = errored.worst(1)[0].error
            warnings.warn(f"Some behavioural cases could not be judged. In {errored.id}, {reason}.", stacklevel=1)
        self._unsaved = _When(prefix, trainer.current_epoch, trainer.global_step)
        with self._folders.writing():
            display.write_tables(results, self._writer(trainer, self._unsaved, self._folders.root), _WORST)
        if trainer.state.fn != "fit" or (trainer.current_epoch + 1) % self._every_n_epochs == 0:
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        when, self._unsaved = self._unsaved, None
        if when is None or self.results is None:
            return
        with self._folders.writing():
            folder = OwnFolder(made_anew(self._folders.root / f"{when.prefix}_epoch{when.epoch:03d}_step{when.step}"))
            self._folders.add([folder], -display.scalars(self.results)["behavior/failure_rate"])
            with folder.draft() as draft:
                self.results.save(draft / RESULTS)
                writer = self._writer(trainer, when, draft)
                display.draw_pictures(self.results, writer, _WORST)
                writer.say("behavior", *on_behavior(list(self.results.tests.values())))
                writer.flush()
                self.cards = [writer.card]

    def _writer(self, trainer: Trainer, when: _When, folder: Path) -> ReportWriter:
        heading = f"Suite {self._name}" if self._name else ""
        return ReportWriter(trainer.loggers, folder, tag=f"{when.prefix}_{{}}".format, step=when.step, heading=heading)
