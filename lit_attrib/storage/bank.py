"""The model bank: a folder of retrained models, the subsets they saw and the recipe that made them."""

import json
import shutil
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.storage.files import Format, PathLike, atomic_write, write_json
from lit_attrib.storage.recipe import Recipe, differences
from lit_attrib.storage.tensors import read_metadata, read_tensors, write_tensors

FORMAT = Format("lit_attrib.bank", 1)
MODEL_FORMAT = Format("lit_attrib.model", 1)
MANIFEST = "manifest.json"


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


class ModelBank:
    """The models in the folder `path`. Weights are read on request, one model at a time.

    `num_subsets` and `runs_per_subset` open only the first so many.
    """

    def __init__(self, path: PathLike, *, num_subsets: int | None = None, runs_per_subset: int | None = None) -> None:
        self.path = Path(path).absolute()
        manifest = _read_manifest(self.path)
        self.recipe: Recipe = manifest["recipe"]
        self.train_size: int = manifest["train_size"]
        self.stack: int | None = manifest["stack"]
        self.num_subsets: int = num_subsets or manifest["num_subsets"]
        self.runs_per_subset: int = runs_per_subset or manifest["runs_per_subset"]

    @classmethod
    def find(cls, path: Path, recipe: Recipe) -> Self | None:
        """The bank at `path` if there is one, which must have been made by `recipe`."""
        # In this order: another process may be starting here, and it writes the manifest first.
        if not (path / "subsets").exists() and not (path / MANIFEST).exists():
            return None
        bank = cls(path)
        if changed := differences(bank.recipe, recipe):
            listed = "".join(f"\n  {line}" for line in changed)
            raise InputError(f"The bank {path} has another recipe:{listed}\nUndo the change, or use another folder.")
        return bank

    @classmethod
    def claim(
        cls, path: Path, recipe: Recipe, *, train_size: int, num_subsets: int, runs_per_subset: int, stack: int | None
    ) -> Self:
        """Create the bank, or make room in the one that is there. Of several first-comers, one sets `stack`."""
        shape = {"num_subsets": num_subsets, "runs_per_subset": runs_per_subset}
        first = {"format": str(FORMAT), "recipe": dict(recipe), "train_size": train_size, "stack": stack} | shape
        if not (path / MANIFEST).exists():
            write_json(path / MANIFEST, first, replace=False)
        cls.find(path, recipe)
        stored = _read_manifest(path)
        grown = stored | {key: max(stored[key], size) for key, size in shape.items()}
        grown["stack"] = stored["stack"] or stack
        if grown != stored:
            write_json(path / MANIFEST, grown)
        return cls(path, **shape)

    def __len__(self) -> int:
        return self.num_subsets * self.runs_per_subset

    def __repr__(self) -> str:
        return f"ModelBank({str(self.path)!r}, num_subsets={self.num_subsets}, runs_per_subset={self.runs_per_subset})"

    @property
    def fits(self) -> list[Fit]:
        return [Fit(subset, run) for subset in range(self.num_subsets) for run in range(self.runs_per_subset)]

    @property
    def paths(self) -> list[Path]:
        """One file per model, subset by subset."""
        return [self._model_path(fit) for fit in self.fits]

    @cached_property
    def subset_indices(self) -> Tensor | list[Tensor]:
        """Positions in the training dataset: (subsets, size) int64, or a list when the sizes vary."""
        rows = [read_tensors(self._indices_path(subset)) for subset in range(self.num_subsets)]
        return torch.stack(rows) if len({len(row) for row in rows}) == 1 else rows

    def state_dict(self, subset: int, run: int = 0) -> dict[str, Tensor]:
        return read_tensors(self._finished_path(Fit(subset, run)))

    def history(self, subset: int, run: int = 0) -> History:
        return History(**json.loads(read_metadata(self._finished_path(Fit(subset, run)))["history"]))

    def holds(self, fit: Fit) -> bool:
        """Whether this model is finished. A file that was cut short does not count."""
        try:
            read_metadata(self._model_path(fit))
        except InputError:
            return False
        return True

    def add_subset(self, subset: int, indices: np.ndarray) -> None:
        path = self._indices_path(subset)
        if not path.exists():
            with atomic_write(path) as draft:
                np.save(draft, indices.astype(np.int64), allow_pickle=False)

    def add_model(self, fit: Fit, state: dict[str, Tensor], history: History) -> None:
        """Store a model, unless it is there already: a finished file is never rewritten."""
        if not self.holds(fit):
            metadata = {"format": str(MODEL_FORMAT), "history": json.dumps(asdict(history))}
            write_tensors(self._model_path(fit), state, metadata)

    def discard_if_empty(self) -> None:
        """Free the folder for a corrected recipe when not one model was finished."""
        if not any(self.path.glob("subsets/*/*.safetensors")):
            shutil.rmtree(self.path / "subsets", ignore_errors=True)
            (self.path / MANIFEST).unlink(missing_ok=True)

    def _finished_path(self, fit: Fit) -> Path:
        if not (0 <= fit.subset < self.num_subsets and 0 <= fit.run < self.runs_per_subset):
            raise IndexError(f"There is no {fit} in {self!r}.")
        path = self._model_path(fit)
        if not self.holds(fit):
            raise InputError(f"The model of {fit} ({path}) is missing or damaged. Run the retraining again to redo it.")
        MODEL_FORMAT.check(read_metadata(path).get("format"), path)
        return path

    def _indices_path(self, subset: int) -> Path:
        return self.path / "subsets" / f"{subset:05d}" / "indices.npy"

    def _model_path(self, fit: Fit) -> Path:
        return self._indices_path(fit.subset).with_name(f"run_{fit.run}.safetensors")


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a model bank: it has no {MANIFEST}. Check the path, or use an empty folder.")
    try:
        manifest = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({one_line(error)}). Restore it, or use another folder.") from error
    FORMAT.check(manifest.get("format"), path)
    return manifest
