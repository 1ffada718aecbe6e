"""Where a callback's passes go, and which of them stay."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from lightning.pytorch import Trainer

from lit_attrib.capture.hooks import is_a
from lit_attrib.compat import callbacks_of
from lit_attrib.exceptions import one_line
from lit_attrib.options import whole_number
from lit_attrib.storage.files import PathLike, as_address
from lit_attrib.storage.folders import OwnFolder

MAX_BYTES = 100_000_000


@dataclass(eq=False)
class _Evaluation:
    folders: list[OwnFolder]  # one for each loader
    merit: float  # by the callback's own figure; higher is better
    monitored: dict[str, float] = field(default_factory=dict)  # and by those that pick checkpoints or stop the fit


class PassFolders:
    """The folders of one callback's passes, under `root`.

    With `keep`, that many of the latest stay. Otherwise the oldest passes of a fit go once all together exceed
    `max_bytes`, except for its best and its last.
    """

    def __init__(self, name: str, dirpath: PathLike | None, keep: int | None, max_bytes: int | None) -> None:
        self._name, self._dirpath = name, dirpath
        self._keep = keep if keep is None else whole_number("keep", keep, least=1)
        self._max_bytes = math.inf if max_bytes is None else whole_number("max_bytes", max_bytes, least=0)
        self._evaluations: list[_Evaluation] = []
        self.root = Path()

    def setup(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:  # which alone writes, and alone knows its logger's run
            self.root = (
                as_address(self._dirpath) if self._dirpath else _folder_of_run(trainer) / self._name
            ).absolute()
        self._evaluations = self._evaluations if self._keep else []

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Whatever goes wrong in this block, be it a full disk or an unreadable sample, is not worth a training run."""
        try:
            yield
        except Exception as error:
            warnings.warn(
                f"Some diagnostics could not be written under {self.root}. The figures are still logged, and the "
                f"Trainer goes on. The cause was {one_line(error)}",
                stacklevel=1,
            )

    def add(self, folders: list[OwnFolder], merit: float) -> None:
        self._evaluations.append(_Evaluation(folders, merit))

    def prune(self, trainer: Trainer) -> None:
        """Call it once an evaluation's figures have all been logged."""
        if not self._evaluations or not (self._keep or trainer.state.fn == "fit"):
            return
        self._evaluations[-1].monitored = self._evaluations[-1].monitored or _monitored(trainer)
        with self.writing():
            for evaluation in self._surplus():
                self._evaluations.remove(evaluation)
                for folder in evaluation.folders:
                    folder.remove()

    def _surplus(self) -> list[_Evaluation]:
        if self._keep:
            return self._evaluations[: -self._keep]
        sizes = {one: sum(folder.size for folder in one.folders) for one in self._evaluations}
        excess, best, surplus = sum(sizes.values()) - self._max_bytes, self._best(), []
        for evaluation in self._evaluations[:-1]:
            if excess > 0 and evaluation not in best:
                surplus.append(evaluation)
                excess -= sizes[evaluation]
        return surplus

    def _best(self) -> list[_Evaluation]:
        """By each monitored figure. Of equals the earliest is best, as it is for a checkpoint."""
        keys = {key for one in self._evaluations for key in one.monitored}
        rankings = [{one: one.monitored.get(key, math.nan) for one in self._evaluations} for key in keys]
        rankings = rankings or [{one: one.merit for one in self._evaluations}]
        defined = [{one: value for one, value in ranking.items() if not math.isnan(value)} for ranking in rankings]
        return [max(ranking, key=ranking.__getitem__) for ranking in defined if ranking]


def _folder_of_run(trainer: Trainer) -> Path:
    """Where Lightning puts a run's checkpoints. With most loggers, `trainer.log_dir` is the folder of all runs."""
    logger = trainer.logger
    if logger is None:
        return as_address(trainer.default_root_dir)
    if logger.log_dir:
        return as_address(logger.log_dir)
    version = f"version_{logger.version}" if isinstance(logger.version, int) else logger.version
    names = [str(name) for name in (logger.name, version) if name]
    return as_address(logger.save_dir or trainer.default_root_dir).joinpath(*names)


def _monitored(trainer: Trainer) -> dict[str, float]:
    """With signs that make higher better."""
    watchers = [one for one in callbacks_of(trainer) if is_a(one, "ModelCheckpoint", "EarlyStopping")]
    return {
        f"{one.mode} {one.monitor}": float(trainer.callback_metrics[one.monitor]) * (1 if one.mode == "max" else -1)
        for one in watchers
        if one.monitor in trainer.callback_metrics
    }
