"""Giving a run a folder in which it replaces nothing."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.reports.card import FINDINGS
from lit_attrib.storage.results import CONFIG, RESULTS, TABLE, claim_folder, holds_any

log = logging.getLogger(__name__)

# All that a run may write into its folder. Other things, such as a job's log or a bank, can lie beside it.
PRODUCTS = (
    *(RESULTS, TABLE, "model.ckpt", "ground_truth.pt", "scores", "figures", "diagnostics", "behavior", "checkpoints"),
    *("events.out.*", "hparams.yaml", "csv", "wandb", FINDINGS),
)


@contextmanager
def run_folder(wanted: Path) -> Iterator[Path]:
    """`wanted`, or the first of wanted-2, wanted-3, ... that has no file of a run and that no other process has taken.

    A run that fails before it has produced anything gives its folder back, so that the corrected command gets it.
    """
    new_parents = [parent for parent in wanted.parents if not parent.exists()]
    existed = wanted.exists()
    try:
        folder = claim_folder(wanted, (CONFIG, *PRODUCTS))
    except OSError as error:
        raise InputError(f"{wanted} cannot be written to ({one_line(error)}). Give another output_dir.") from error
    if folder != wanted:
        log.info("%s holds files that this run would replace, so it goes to %s.", wanted, folder)
    try:
        yield folder
    except BaseException:
        if not holds_any(folder, PRODUCTS):
            (folder / CONFIG).unlink(missing_ok=True)
            with suppress(OSError):  # at the first that holds anything else
                for made in [] if existed and folder == wanted else [folder, *new_parents]:
                    made.rmdir()
        raise
