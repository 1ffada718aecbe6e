"""The base of the callbacks that report: a folder per pass, and when to log, write and draw."""

import copy
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from lightning.pytorch import LightningModule, Trainer

from lit_attrib.callbacks.passes import Pass
from lit_attrib.callbacks.prediction import PredictionCallback
from lit_attrib.isolation import seeded
from lit_attrib.metrics.calibration_errors import as_figure
from lit_attrib.options import whole_number
from lit_attrib.reports.writer import ReportWriter


class Monitor(PredictionCallback):
    """A callback that logs figures of each pass, and writes and draws into the pass's folder.

    Args:
        dirpath: Where the passes' folders go; by default `diagnostics` in the Trainer's log folder.
        keep: How many of its own latest passes to leave on disk; all by default.
        every_n_epochs: How often to draw during `fit`. Its last pass is always drawn, as are `validate` and `test`.
    """

    _charts: tuple[str, ...] = ()  # its subjects in the Custom Scalars tab

    def __init__(
        self, *, dirpath: str | Path | None = None, keep: int | None = None, every_n_epochs: int = 10, **options: Any
    ) -> None:
        super().__init__(**options)
        self._dirpath = dirpath
        self._keep = keep if keep is None else whole_number("keep", keep, least=1)
        self._every_n_epochs = whole_number("every_n_epochs", every_n_epochs, least=1)
        self._written: list[list[Path]] = []
        self._undrawn, self._silent = False, False

    def may_log(self, key: str) -> bool:
        return bool(re.match(r"val_[\w-]*(calibration|classification|confusion)/", key))

    def measuring_only(self) -> Self:
        """A copy that writes no files, for a subset fit in which something monitors one of our keys."""
        twin = copy.copy(self)
        twin._silent, twin._undrawn, twin._passes = True, False, {}
        return twin

    def _measure(self, done: Pass) -> dict[str, float]:
        """The numbers to log, on every rank."""
        return {}

    def _write(self, done: Pass, folder: Path) -> None:
        """The cheap files, after every pass."""

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        """The figures, and with `writer.say` the sentences of the summary card."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        # Asked here, on every rank, because log_dir is a collective call.
        default = Path(trainer.log_dir or trainer.default_root_dir, "diagnostics")
        self._root = Path(self._dirpath or default).expanduser().absolute()
        if trainer.is_global_zero and not self._silent:
            # A run has one layout, the last written. This early, a user's own still replaces ours.
            ReportWriter(trainer.loggers, self._root).charts(*self._charts)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._undrawn:
            with seeded(0):
                self._draw_passes(trainer)

    def _report(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for done in self._passes.values():
            for name, value in self._measure(done).items():
                figure = as_figure(value, pl_module.device)
                # All ranks have the same figure. Syncing it only spares the user Lightning's advice to do so.
                pl_module.log(done.tag(name), figure, sync_dist=trainer.world_size > 1, add_dataloader_idx=False)
        if self._silent or not trainer.is_global_zero:
            return
        for done in self._passes.values():
            if done.table.fingerprint is None:
                done.table = replace(done.table, fingerprint=done.fingerprint(read_dataset=self._recorder.keep_inputs))
        self._written.append([done.folder(self._root) for done in self._passes.values()])
        for done in self._passes.values():
            self._write(done, done.folder(self._root))
        while self._keep and len(self._written) > self._keep:
            for folder in self._written.pop(0):
                shutil.rmtree(folder, ignore_errors=True)
        self._undrawn = True
        if trainer.state.fn != "fit" or (trainer.current_epoch + 1) % self._every_n_epochs == 0:
            self._draw_passes(trainer)

    def _draw_passes(self, trainer: Trainer) -> None:
        self._undrawn = False
        for done in self._passes.values():
            if len(done.table):
                folder, heading = done.folder(self._root), _heading(done)
                self._draw(done, ReportWriter(trainer.loggers, folder, tag=done.tag, step=done.step, heading=heading))


def _heading(done: Pass) -> str:
    stage, _, name = done.prefix.partition("_")
    which = ", ".join(filter(None, [name, done.suffix.replace("/dataloader_idx_", "loader ")]))
    data = "Test data" if stage == "test" else "Validation data"
    return done.title(data + (f" ({which})" if which else "") + (f" at step {done.step:,}" if done.step else ""))
