"""BasicLogger."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from lit_attrib.counterfactuals.metric import FIGURES
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.reports.counterfactuals import counterfactual_figure
from lit_attrib.reports.events import standalone_writer
from lit_attrib.reports.terminal import say
from lit_attrib.storage.files import Format, PathLike, as_path
from lit_attrib.storage.results import claim_folder, free_folder, made_anew
from lit_attrib.storage.text import write_csv

__all__ = ["BasicLogger"]

_FORMAT = Format("lit_attrib.counterfactuals", 1)
_FILES = ("results.csv", "counterfactuals.png")


class BasicLogger:
    """Writes one run's figures and pictures to files and to TensorBoard. Subclass it to send them elsewhere.

    Args:
        attributes: The run's configuration.
        path: A folder, by default output/<time>. If an earlier run's results are there, <path>-2 is used, and so on.
        n_batches: How many batches' pictures to keep.

    Attributes:
        metrics: For each figure, a list with an entry per batch. A subclass may replace it.
        summary: The whole run's figures, which the benchmark sets before it calls `log`.
    """

    def __init__(self, attributes: dict[str, Any], path: PathLike | None, n_batches: int = 5) -> None:
        self.attributes, self.path, self.n_batches = attributes, str(_made(path)), n_batches
        self.metrics: dict[str, Any] = {}
        self.summary: dict[str, float] = {}
        self.images: list[dict[str, Tensor]] = []

    def accumulate(self, data: dict[str, float], images: dict[str, Tensor]) -> None:
        """Take one batch's figures, and its kept counterfactuals "cfs" row by row with their originals "samples".

        Without a success both have no rows, and `data` lacks the figures that are means over successes.
        """
        for name, value in data.items():
            self.metrics.setdefault(name, []).append(value)
        if len(images.get("cfs", ())) and len(self.images) < self.n_batches:
            self.images.append(images)

    def create_cf_figure(self) -> Figure:
        """The originals, each beside its counterfactuals."""
        pairs = [pair for batch in self.images for pair in zip(batch["samples"], batch["cfs"], strict=True)]
        arrays = [(sample[0].numpy(), edited[0].numpy()) for sample, edited in pairs]
        return counterfactual_figure(str(self.attributes.get("explainer", "")), arrays)

    def log(self) -> None:
        """Replace `metrics` by their averages, and write results.csv and counterfactuals.png."""
        # A mean of batches' means depends on the batch size, so the run's own figures take its place.
        self.metrics = {name: float(np.mean(values)) for name, values in self.metrics.items()} | self.summary
        row = self.attributes | self.metrics | {"format": str(_FORMAT)}
        # Another process, with the same path, may have finished since this one began.
        self.path = str(_announced(Path(self.path), claim_folder(Path(self.path), _FILES)))
        write_csv(Path(self.path, "results.csv"), [str(name) for name in row], [list(row.values())])
        with standalone_writer(Path(self.path), "counterfactuals/{}".format) as writer:
            writer.figure("counterfactuals", self.create_cf_figure())
            writer.scalars({tag: self.metrics[name] for name, tag in FIGURES.items() if name in self.metrics})


def _made(path: PathLike | None) -> Path:
    """Make the run's folder. One that the user names may exist, as long as it holds no results."""
    wanted = Path("output", time.strftime("%Y-%m-%d_%H-%M-%S")) if path is None else as_path(path)
    try:
        folder = made_anew(wanted) if path is None else free_folder(wanted, _FILES)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{wanted} cannot be made ({one_line(error)}). Give another output_path.") from error
    return folder if path is None else _announced(wanted, folder)


def _announced(wanted: Path, folder: Path) -> Path:
    if folder != wanted:
        say(f"{wanted} holds results already, so these go to {folder}.")
    return folder
