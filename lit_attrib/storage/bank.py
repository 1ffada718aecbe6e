"""The model bank: a folder of retrained models, the subsets they saw and the recipe that made them."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import PathLike, as_path, is_remote
from lit_attrib.storage.layouts import MANIFEST, DattriLayout, OwnLayout
from lit_attrib.storage.model_file import is_intact, read_model, read_own
from lit_attrib.storage.recipe import Recipe
from lit_attrib.storage.tensors import Damaged


class Fit(NamedTuple):
    """One model's place in a bank."""

    subset: int
    run: int

    def __str__(self) -> str:
        return f"subset {self.subset} run {self.run}"


@dataclass(frozen=True)
class History:
    """What was measured while one model trained."""

    losses: list[float] = field(default_factory=list)  # the mean training loss of each epoch
    step_size_sum: float | None = None  # of learning rate / (1 - momentum); SGD only
    stack: int = 1  # how many models shared its Trainer fit
    draws: str | None = None  # the device and engine that would repeat its dropout masks; None if none would


def bank_folder(path: PathLike) -> Path:
    if is_remote(path):
        raise InputError(
            f"A bank needs a folder on a file system, where a finished file can appear at once, and {path} is none. "
            "Use a local or mounted folder, and copy the finished bank to or from there."
        )
    return as_path(path)


class ModelBank:
    """The models in the folder `path`, ours or dattri's. Weights are read on request, one model at a time.

    `num_subsets` and `runs_per_subset` open only the first so many.
    """

    def __init__(self, path: PathLike, *, num_subsets: int | None = None, runs_per_subset: int | None = None) -> None:
        self.path = bank_folder(path).absolute()
        dattri = None if (self.path / MANIFEST).exists() else DattriLayout(self.path)
        self._layout = dattri if dattri and dattri.folders else OwnLayout(self.path)
        manifest = self._layout.manifest()
        self.recipe: Recipe = manifest["recipe"]
        self.train_size: int | None = manifest["train_size"]
        self.stack: int | None = manifest["stack"]
        self.datamodule: Any = None  # that the models were trained with, if this bank comes straight from its loop
        self.workers: Any = None  # and that loop's worker processes, which can evaluate it
        self.num_subsets: int = min(num_subsets or manifest["num_subsets"], manifest["num_subsets"])
        self.runs_per_subset: int = min(runs_per_subset or manifest["runs_per_subset"], manifest["runs_per_subset"])

    def __len__(self) -> int:
        return self.num_subsets * self.runs_per_subset

    def __repr__(self) -> str:
        return f"ModelBank({str(self.path)!r}, num_subsets={self.num_subsets}, runs_per_subset={self.runs_per_subset})"

    @cached_property
    def checks(self) -> dict[str, Any] | None:
        """The evidence of which code and data made the models, if the bank has any."""
        return OwnLayout(self.path).checks()

    @cached_property
    def shared(self) -> frozenset[str]:
        """The names of the frozen tensors that are stored once for all models."""
        base = OwnLayout(self.path).base
        return frozenset(read_own(base)[0] if is_intact(base) else ())

    @property
    def fits(self) -> list[Fit]:
        return [Fit(subset, run) for subset in range(self.num_subsets) for run in range(self.runs_per_subset)]

    @property
    def paths(self) -> list[Path]:
        """One file per model, subset by subset."""
        return [self._layout.model(*fit) for fit in self.fits]

    @cached_property
    def subset_indices(self) -> Tensor | list[Tensor]:
        """Positions in the training dataset: (subsets, size) int64, or a list when the sizes vary."""
        rows = [self._layout.indices(subset) for subset in range(self.num_subsets)]
        return torch.stack(rows) if len({len(row) for row in rows}) == 1 else rows

    def state_dict(self, subset: int, run: int = 0, *, read_only: bool = False) -> dict[str, Tensor]:
        """If you only read it, say so: the weights that all models share are then not copied."""
        if self.recipe.get("store") == "outputs":
            raise InputError(f"{self.path} keeps its queries' outputs, and no weights. Retrain with store='weights'.")
        return self.tensors(subset, run, read_only=read_only)

    def tensors(self, subset: int, run: int = 0, *, read_only: bool = False) -> dict[str, Tensor]:
        """Whatever the bank keeps of a model: its weights, or its outputs."""
        try:
            return read_model(self._path(subset, run), read_only=read_only)
        except Damaged as error:
            raise Damaged(f"The model of {Fit(subset, run)} is lost. Run the retraining again. {error}") from error

    def history(self, subset: int, run: int = 0) -> History:
        if isinstance(self._layout, DattriLayout):
            return History()
        return History(**read_own(self._path(subset, run))[1]["history"])

    def _path(self, subset: int, run: int) -> Path:
        if not (0 <= subset < self.num_subsets and 0 <= run < self.runs_per_subset):
            raise IndexError(f"There is no {Fit(subset, run)} in {self!r}.")
        return self._layout.model(subset, run)
