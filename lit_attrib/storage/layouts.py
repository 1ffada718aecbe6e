"""Where a bank's files are: in ours, and in one that dattri's `retrain_lds` wrote."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.storage.files import Format
from lit_attrib.storage.model_file import read_own
from lit_attrib.storage.tensors import Damaged

FORMAT = Format("lit_attrib.bank", 2)
UNPAIRED_FORMAT = replace(FORMAT, version=1)  # version 2 only adds subsets that list what they lack
CHECKS_FORMAT = Format("lit_attrib.checks", 1)
MANIFEST, CHECKS = "manifest.json", "checks.json"
_MODEL = re.compile(r"/\d{5,}/run_\d+\.safetensors$")


@dataclass(frozen=True)
class OwnLayout:
    root: Path

    @property
    def base(self) -> Path:
        return self.root / "shared.safetensors"

    @property
    def rows_file(self) -> Path:
        """Of a paired bank: the dataset indices from which each subset lacks a few."""
        return self.root / "rows.safetensors"

    def model(self, subset: int, run: int) -> Path:
        return self.indices_file(subset).with_name(f"run_{run}.safetensors")

    def indices_file(self, subset: int) -> Path:
        return self.root / "subsets" / f"{subset:05d}" / "indices.safetensors"

    def indices(self, subset: int) -> Tensor:
        stored = read_own(self.indices_file(subset))[0]
        if "lacks" not in stored:
            return stored["indices"]
        return torch.from_numpy(np.delete(read_own(self.rows_file)[0]["indices"].numpy(), stored["lacks"].numpy()))

    def models(self) -> list[Path]:
        return sorted(path for path in self.root.glob("subsets/*/run_*.safetensors") if _MODEL.search(path.as_posix()))

    def checks(self) -> dict[str, Any] | None:
        """None if they are missing or damaged. The bank can earn them again."""
        try:
            content = dict(json.loads((self.root / CHECKS).read_bytes()))
        except (OSError, TypeError, ValueError):
            return None
        CHECKS_FORMAT.check(content.get("format"), self.root / CHECKS)
        return content

    def manifest(self) -> dict[str, Any]:
        path = self.root / MANIFEST
        if not path.is_file():
            raise Damaged(f"{self.root} is not a model bank: it has no {MANIFEST}. Check the path.")
        try:
            manifest = dict(json.loads(path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise Damaged(f"{path} is damaged ({one_line(error)}). Run the retraining again to restore it.") from error
        FORMAT.check(manifest.get("format"), path)
        return manifest


class DattriLayout:
    """Goes by the folders, because the paths in dattri's metadata.yml break when the bank is moved."""

    def __init__(self, root: Path) -> None:
        numbered = (path.parent for path in root.glob("*/indices.txt") if path.parent.name.isdecimal())
        self.folders = sorted(numbered, key=lambda folder: int(folder.name))

    def model(self, subset: int, run: int) -> Path:
        return self.folders[subset] / f"model_weights_{run}.pt"

    def indices(self, subset: int) -> Tensor:
        path = self.folders[subset] / "indices.txt"
        try:
            indices = np.array(path.read_text(encoding="utf-8-sig").split(), dtype=np.int64)
        except ValueError as error:
            raise InputError(f"{path} must hold one whole number a line ({one_line(error)}). Restore it.") from error
        if not len(indices) or indices.min() < 0:
            raise InputError(
                f"{path} must list a subset's positions in the dataset, and is empty or negative. Restore it."
            )
        return torch.from_numpy(indices)

    def manifest(self) -> dict[str, Any]:
        names = (path.stem for folder in self.folders for path in folder.glob("model_weights_*.pt"))
        runs = [int(number) for name in names if (number := name.rpartition("_")[2]).isdecimal()]
        shape = {"num_subsets": len(self.folders), "runs_per_subset": max(runs, default=0) + 1}
        return {"recipe": {}, "train_size": None, "stack": 1} | shape
