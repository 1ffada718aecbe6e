"""Creating a bank and adding to it. No step takes a lock, so any number of processes may work on one."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_attrib.exceptions import InputError
from lit_attrib.storage.bank import Fit, History, ModelBank
from lit_attrib.storage.files import atomic_write, remove_dead_drafts, write_json
from lit_attrib.storage.layouts import CHECKS, CHECKS_FORMAT, FORMAT, MANIFEST, UNPAIRED_FORMAT, DattriLayout, OwnLayout
from lit_attrib.storage.model_file import is_intact, read_own, write_model
from lit_attrib.storage.recipe import PAIRED, Recipe, differences, recipe_hash
from lit_attrib.storage.tensors import Damaged, read_metadata


class BankWriter:
    """The folder `path`, which may hold nothing but models of `recipe`."""

    def __init__(self, path: Path, recipe: Recipe, checks: Mapping[str, Any] | None = None) -> None:
        self.path, self.recipe, self._files = path, dict(recipe), OwnLayout(path)
        self.checks = checks
        self._twins: list[Path] = []

    def recorded(self) -> dict[str, Any] | None:
        """The manifest, if there is one. A bank of another recipe is refused."""
        # Listed first: another process may be starting here, and it writes the manifest before any model.
        models = self._files.models()
        try:
            manifest = self._files.manifest()
        except Damaged:
            return self._recovered(models)
        if changed := differences(manifest["recipe"], self.recipe):
            listed = "".join(f"\n  {line}" for line in changed)
            raise InputError(
                f"The bank {self.path} has another recipe:{listed}\nUndo the change, or use another folder."
            )
        return manifest

    def claim(self, *, train_size: int, num_subsets: int, runs_per_subset: int, stack: int | None) -> ModelBank:
        """Create the bank, or make room in the one that is there. Of several first-comers, one sets `stack`."""
        shape = {"num_subsets": num_subsets, "runs_per_subset": runs_per_subset}
        wanted: dict[str, Any] = {
            "format": str(FORMAT if self.recipe.get(PAIRED) else UNPAIRED_FORMAT),
            "recipe": self.recipe,
            "train_size": train_size,
            "stack": stack,
        } | shape
        if self.recorded() is None:
            self.write_checks()  # first, so that no process finds a new bank without them
            write_json(self.path / MANIFEST, wanted, replace=False)
        elif not self._files.models() and not self._has_own_checks():
            self.write_checks()
        stored = self.recorded() or wanted
        grown = wanted | {key: max(stored[key], size) for key, size in shape.items()}
        grown["stack"] = stored["stack"] or stack
        with suppress(Damaged):
            if grown == self._files.manifest():
                return ModelBank(self.path, **shape)
        write_json(self.path / MANIFEST, grown)
        return ModelBank(self.path, **shape)

    def stored_checks(self) -> dict[str, Any] | None:
        return self._files.checks()

    def write_checks(self) -> None:
        if self.checks is not None:
            self._require_ours(self.path / CHECKS)
            write_json(self.path / CHECKS, {"format": str(CHECKS_FORMAT), **self.checks})

    def some_fit(self) -> Fit | None:
        """One that is finished and undamaged."""
        return next((_place_of(path) for path in self._files.models() if is_intact(path)), None)

    def holds(self, fit: Fit) -> bool:
        """Whether this model is finished and undamaged."""
        return is_intact(self._files.model(*fit))

    def size_of(self, fit: Fit) -> int:
        return self._files.model(*fit).stat().st_size

    def add_subsets(self, rows: np.ndarray, subsets: Iterable[np.ndarray]) -> None:
        """Each is given as positions among the dataset indices `rows`. A paired one stores only those that it lacks."""

        def add(path: Path, name: str, values: np.ndarray) -> None:
            if not is_intact(path):
                write_model(path, {name: torch.from_numpy(values).long()})

        if paired := self.recipe.get(PAIRED):
            add(self._files.rows_file, "indices", rows)
        for subset, members in enumerate(subsets):
            if paired:
                add(self._files.indices_file(subset), "lacks", np.delete(np.arange(len(rows)), members))
            else:
                add(self._files.indices_file(subset), "indices", rows[members])

    def add_shared(self, state: dict[str, Tensor]) -> None:
        """Weights that every model has, to be stored this once."""
        base = self._files.base
        if not state or is_intact(base):
            return
        write_model(base, state)
        for twin in self._twins:
            if is_intact(twin) and read_metadata(twin) == read_metadata(base):
                with suppress(OSError), atomic_write(base) as draft:  # without hard links, the copy stays
                    draft.hardlink_to(twin)

    def link_shared_with(self, other: "BankWriter") -> None:
        """Whichever of two banks stores its shared weights later takes no room for them, if they are the same."""
        self._twins.append(other._files.base)
        other._twins.append(self._files.base)

    def add_model(self, fit: Fit, state: dict[str, Tensor], history: History) -> None:
        details = {"history": asdict(history), "recipe": recipe_hash(self.recipe)}
        base = self._files.base if self._files.base.exists() else None
        write_model(self._files.model(*fit), state, details, base=base)

    def remove_drafts(self) -> None:
        """Only the writer of a model copes with losing its draft, once that model is in the bank."""
        for folder in (self.path, *self.path.glob("subsets/*")):
            remove_dead_drafts(folder, lambda path: path.name.startswith("run_") and is_intact(path))

    def discard_if_empty(self) -> None:
        """Free the folder for a corrected recipe when not one model was finished."""
        if self._files.models():
            return
        for path in [*self.path.glob("subsets/*/indices.safetensors"), self._files.base, self._files.rows_file]:
            if is_intact(path):
                path.unlink()
        for name in (MANIFEST, CHECKS):
            if _is_ours(self.path / name):
                (self.path / name).unlink()
        for folder in [*self.path.glob("subsets/[0-9][0-9][0-9][0-9][0-9]"), self.path / "subsets"]:
            with suppress(OSError):  # it holds something of the user's
                folder.rmdir()

    def _has_own_checks(self) -> bool:
        stored = self.stored_checks() or {}
        return all(stored.get(name) == value for name, value in (self.checks or {}).items())

    def _require_ours(self, *paths: Path) -> None:
        for path in paths:
            if path.exists() and not _is_ours(path):
                raise InputError(f"{path} is not part of a model bank, which would replace it. Use another folder.")

    def _recovered(self, models: list[Path]) -> dict[str, Any] | None:
        """What a lost manifest said, from the models, each of which names its recipe."""
        if DattriLayout(self.path).folders:
            raise InputError(
                f"{self.path} is a bank of dattri's, which can be read but not added to. Use another folder."
            )
        details = [read_own(path)[1] for path in models if is_intact(path)]
        if not details:  # so nothing shows that this folder is a bank
            indices = self.path.glob("subsets/[0-9][0-9][0-9][0-9][0-9]/indices.safetensors")
            files = self.path / MANIFEST, self.path / CHECKS, self._files.base, self._files.rows_file
            self._require_ours(*files, *models, *indices)
        if any(own.get("recipe") != recipe_hash(self.recipe) for own in details):
            raise InputError(
                f"{self.path} has lost its {MANIFEST}, and its models have another recipe. Use another folder."
            )
        if not details and not (self.path / MANIFEST).exists():
            return None
        return {
            "stack": max((own["history"]["stack"] for own in details), default=None),
            "num_subsets": 1 + max((_place_of(path).subset for path in models), default=0),
            "runs_per_subset": 1 + max((_place_of(path).run for path in models), default=0),
        }


def _place_of(model: Path) -> Fit:
    return Fit(int(model.parent.name), int(model.stem.partition("_")[2]))


def _is_ours(path: Path) -> bool:
    """Each of our files names its format near its start, which even one that was cut short still shows."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return not start or b'"lit_attrib.' in start
