"""Fill the bank."""

import logging
from dataclasses import asdict
from itertools import zip_longest

import numpy as np

from lit_attrib.reports.lds import loss_figure
from lit_attrib.retrain.loop import seconds_allowed
from lit_attrib.stages.state import Run

log = logging.getLogger(__name__)


def retrain(run: Run) -> None:
    def show_progress(done: int, total: int) -> None:
        run.writer.scalars({"retrain/progress": done / total}, step=done)
        run.writer.flush()

    bank = run.loop.run(on_progress=show_progress, time_limit=run.time_limit)
    if run.config.retrain.shard:
        log.info("This shard is done. Once all are, run the same command without retrain.shard.")
        return
    fits = [fit for fit, path in zip(bank.fits, bank.paths, strict=True) if path.exists()]
    run.results["retrain"] = {"dir": str(bank.path), "models": len(fits), "stack": bank.stack}
    run.settings["retrain"]["dir"] = str(bank.path)

    # Fits that stopped early have fewer epochs.
    losses = np.array(list(zip_longest(*(bank.history(*fit).losses for fit in fits), fillvalue=np.nan)))
    if losses.size:
        low, median, high = np.nanquantile(losses, [0, 0.5, 1], axis=1)
        for epoch in range(len(losses)):
            curves = {"retrain/loss": median, "retrain/loss_min": low, "retrain/loss_max": high}
            run.writer.scalars({tag: curve[epoch] for tag, curve in curves.items()}, step=epoch)
        run.writer.figure("retrain/loss_range", loss_figure(low, median, high, len(fits)))


def estimate(run: Run) -> None:
    found = run.loop.estimate()
    log.info("%s", found)
    run.results["estimate"] = asdict(found)


def check_bank(run: Run) -> None:
    """Finding the bank reads the data and the recipe, and refuses a bank of another."""
    seconds_allowed(run.time_limit)
    log.info("The bank is %s.", run.loop.dirpath)
