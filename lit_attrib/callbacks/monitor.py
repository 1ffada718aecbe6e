"""The base of the callbacks that report: a folder per pass, and when to log, write and draw."""

import copy
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from lightning.pytorch import LightningModule, Trainer

from lit_attrib.callbacks.folders import MAX_BYTES, PassFolders
from lit_attrib.callbacks.passes import Pass
from lit_attrib.callbacks.prediction import PredictionCallback
from lit_attrib.isolation import seeded
from lit_attrib.metrics.calibration_errors import as_figure
from lit_attrib.options import whole_number
from lit_attrib.reports.card import CAVEATS, Card
from lit_attrib.reports.findings import on_caveats
from lit_attrib.reports.previews import store_previews
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.storage.folders import OwnFolder
from lit_attrib.storage.stored import PASS_PREVIEWS
from lit_attrib.viewer.page import write_report


class Monitor(PredictionCallback):
    """A callback that logs figures of each pass, and writes and draws into the pass's folder.

    Args:
        dirpath: Where the passes' folders go; by default `diagnostics` in the logger's folder for this run.
        max_bytes: What one fit's passes may take up. Past that the oldest go, but never the best or the last.
        keep: In place of that rule, how many of its own latest passes to leave on disk.
        every_n_epochs: How often to draw during `fit`. Its last pass is always drawn, as are `validate` and `test`.
        previews: The most samples of a drawn pass whose picture or text is stored for the tab and report.html.
    """

    _charts: tuple[str, ...] = ()  # its subjects in the Custom Scalars tab
    _normalisation: Any = None  # to undo in pictures, if the user gave one

    def __init__(
        self,
        *,
        dirpath: str | Path | None = None,
        max_bytes: int | None = MAX_BYTES,
        keep: int | None = None,
        every_n_epochs: int = 10,
        previews: int = PASS_PREVIEWS,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._folders = PassFolders("diagnostics", dirpath, keep, max_bytes)
        self._every_n_epochs = whole_number("every_n_epochs", every_n_epochs, least=1)
        self._previews = whole_number("previews", previews, least=0)
        self._undrawn, self._silent = False, False

    @property
    def cards(self) -> list[Card]:
        """The findings of its last passes, for a run to gather."""
        return [done.findings for done in self._passes.values()]

    def may_log(self, key: str) -> bool:
        return bool(re.match(r"val_[\w-]*(calibration|classification|confusion|regression|segmentation|tokens)/", key))

    def measuring_only(self) -> Self:
        """A copy that writes no files, for a subset fit in which something monitors one of our keys."""
        twin = copy.copy(self)
        twin._silent, twin._undrawn, twin._passes = True, False, {}
        twin._folders = PassFolders("diagnostics", None, None, None)
        return twin

    def _measure(self, done: Pass) -> dict[str, float]:
        """The numbers to log, on every rank."""
        return {}

    def _write(self, done: Pass, folder: Path) -> None:
        """The cheap files, after every pass."""

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        """The figures, and with `writer.say` the sentences of the findings."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._folders.setup(trainer)
        if self._writes(trainer):
            # A run has one layout, the last written. This early, a user's own still replaces ours.
            with self._folders.writing():
                ReportWriter(trainer.loggers, self._folders.root).charts(*self._charts)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._folders.prune(trainer)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._folders.prune(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._undrawn:
            with seeded(0):
                self._draw_passes(trainer)
            self._folders.prune(trainer)

    def _writes(self, trainer: Trainer) -> bool:
        return trainer.is_global_zero and not self._silent

    def _report(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for done in self._passes.values():
            for name, value in self._measure(done).items():
                figure = as_figure(value, pl_module.device)
                # All ranks have the same figure. Syncing it only spares the user Lightning's advice to do so.
                pl_module.log(done.tag(name), figure, sync_dist=trainer.world_size > 1, add_dataloader_idx=False)
        if not self._writes(trainer) or not self._passes:
            return
        folders = []
        for done in self._passes.values():
            if done.table.fingerprint is None:
                done.table = replace(done.table, fingerprint=done.fingerprint(read_dataset=self._recorder.keep_inputs))
            with self._folders.writing():
                folders.append(folder := done.folder(self._folders.root))
                with folder.draft() as draft:
                    self._write(done, draft)
        self._folders.add(folders, next(iter(self._passes.values())).quality)
        self._undrawn = True
        if trainer.state.fn != "fit" or (trainer.current_epoch + 1) % self._every_n_epochs == 0:
            self._draw_passes(trainer)

    def _draw_passes(self, trainer: Trainer) -> None:
        self._undrawn = False
        for done in self._passes.values():
            with self._folders.writing(), done.folder(self._folders.root).draft() as draft:
                about: dict[str, Any] = {"tag": done.tag, "step": done.step, "heading": _heading(done)}
                self._show(done, ReportWriter(trainer.loggers, draft, card=done.findings, **about))
            with self._folders.writing():
                self._publish(done, done.folder(self._folders.root))

    def _publish(self, done: Pass, folder: OwnFolder) -> None:
        """What the viewer needs, from all that is in the pass's folder by now."""
        try:
            if self._needs_inputs and self._previews:
                store_previews(folder, self._previews, partial(done.previews, normalisation=self._normalisation))
        finally:  # a dataset that cannot be read again must not cost the report
            with folder.draft() as draft:
                write_report(folder.path, draft)

    def _show(self, done: Pass, writer: ReportWriter) -> None:
        writer.say(CAVEATS, *on_caveats({"partial": done.table.partial}), *done.table.caveats)
        if len(done.table):
            self._draw(done, writer)
        writer.flush(report=False)


def _heading(done: Pass) -> str:
    stage, _, name = done.prefix.partition("_")
    which = ", ".join(filter(None, [name, done.suffix.replace("/dataloader_idx_", "loader ")]))
    data = "Test data" if stage == "test" else "Validation data"
    return done.title(data + (f" ({which})" if which else "") + (f" at step {done.step:,}" if done.step else ""))
