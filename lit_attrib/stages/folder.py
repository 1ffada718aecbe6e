"""Giving a run a folder in which it replaces nothing, on this machine or at an fsspec address."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lightning.pytorch import LightningModule, Trainer

from lit_attrib.capture.callback import Callback
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.reports.card import FINDINGS
from lit_attrib.storage.files import is_remote
from lit_attrib.storage.folders import OwnFolder
from lit_attrib.storage.results import CONFIG, RESULTS, TABLE, claim_folder, holds_any
from lit_attrib.viewer.page import REPORT

log = logging.getLogger(__name__)

# All that a run may write into its folder. Other things, such as a job's log or a bank, can lie beside it.
PRODUCTS = (
    *(RESULTS, TABLE, "model.ckpt", "ground_truth.pt", "scores", "figures", "diagnostics", "behavior", "checkpoints"),
    *("events.out.*", "hparams.yaml", "csv", "wandb", FINDINGS, "findings.json", REPORT),
)


@contextmanager
def run_folder(wanted: Path) -> Iterator[Path]:
    """`wanted`, or the first of wanted-2, wanted-3, ... that has no file of a run and that no other process has taken.

    A run that fails before it has produced anything gives its folder back, so that the corrected command gets it.
    """
    new_folders = [] if is_remote(wanted) else [folder for folder in (wanted, *wanted.parents) if not folder.exists()]
    try:
        folder = claim_folder(wanted, (CONFIG, *PRODUCTS))
    except OSError as error:
        raise InputError(f"{wanted} cannot be written to ({one_line(error)}). Give another output_dir.") from error
    if folder != wanted:
        log.info("%s holds files that this run would replace, so it goes to %s.", wanted, folder)
        new_folders = [] if is_remote(wanted) else [folder]
    try:
        yield folder
    except BaseException:
        with suppress(Exception):  # at the first folder that holds anything else, or if the store is out of reach
            if not holds_any(folder, PRODUCTS):
                (folder / CONFIG).unlink(missing_ok=True)
                for made in new_folders:
                    made.rmdir()
        raise


class Workspace(Callback):
    """The local folder that a run's stages write to. If the run's own `folder` is remote, that follows this one.

    As a callback it uploads after each validation, so a machine that is lost takes little with it.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._remote = OwnFolder(folder, claim=CONFIG) if is_remote(folder) else None
        self.local = Path(tempfile.mkdtemp(prefix="lit_attrib-run-")).resolve() if self._remote else folder

    def upload(self) -> bool:
        """Whether all has arrived. A store that is out of reach for a while ends no run."""
        try:
            if self._remote:
                self._remote.mirror(self.local)
        except Exception as error:
            log.warning("WARNING: %s could not be uploaded to %s. %s", self.local, self.folder, one_line(error))
            return False
        return True

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.upload()

    def close(self) -> bool:
        """Upload the rest. If that fails, the local folder stays."""
        arrived = self.upload()
        if arrived and self._remote:
            shutil.rmtree(self.local, ignore_errors=True)
        return arrived


@contextmanager
def workspace_in(folder: Path) -> Iterator[Workspace]:
    workspace = Workspace(folder)
    try:
        yield workspace
    finally:
        arrived = workspace.close()
    if not arrived:
        raise InputError(f"The run has finished, but could not be uploaded. Copy {workspace.local} to {folder}.")
