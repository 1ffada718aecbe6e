"""TracIn (Pruthi et al. 2020)."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lit_attrib.attribution.baselines import grad_dot
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import PathLike, as_path
from lit_attrib.storage.model_file import read_model
from lit_attrib.storage.tensors import read_tensors

log = logging.getLogger(__name__)


def tracin(problem: AttributionProblem, *, checkpoints: PathLike | Sequence[PathLike]) -> Tensor:
    """The sum of `grad_dot` over a Trainer's checkpoints, each times the learning rate that led to it.

    `checkpoints` is a ModelCheckpoint's folder, or a list of files. Two of the same step count once, as last.ckpt and
    its twin do.
    """
    total = torch.zeros(())
    with problem.other_weights() as load:
        for path, rate in _rates(_files(checkpoints)).items():
            load(read_model(path), path)
            total = total + rate * grad_dot(problem)
    return total


def _files(checkpoints: PathLike | Sequence[PathLike]) -> list[Path]:
    given = [checkpoints] if isinstance(checkpoints, str | os.PathLike) else list(checkpoints or [])
    places = [as_path(place) for place in given]
    paths = [path for place in places for path in (sorted(place.glob("*.ckpt")) if place.is_dir() else [place])]
    if not paths:
        raise InputError(
            f"There is no .ckpt file in {checkpoints}. Fit with ModelCheckpoint(save_top_k=-1), and pass its dirpath."
        )
    return paths


def _rates(paths: list[Path]) -> dict[Path, float]:
    """A scheduler steps before a checkpoint is saved, so each records the rate of what follows it."""
    records = {path: _record(path) for path in paths}
    by_step = {record[0]: (path, record[1]) for path, record in records.items() if record is not None}
    if None in records.values():
        log.warning("tracin: not every checkpoint records its learning rate, so all weigh the same.")
        return dict.fromkeys(paths, 1.0)
    ordered, groups = zip(*(by_step[step] for step in sorted(by_step)), strict=True)
    rates = [groups[0].get("initial_lr", groups[0]["lr"]), *(group["lr"] for group in groups[:-1])]
    return dict(zip(ordered, map(float, rates), strict=True))


def _record(path: Path) -> tuple[int, dict[str, Any]] | None:
    """The checkpoint's step and its optimiser's first group, if it has them."""
    content = read_tensors(path, mapped=True)
    if not isinstance(content, Mapping) or not content.get("optimizer_states"):
        return None
    return content["global_step"], content["optimizer_states"][0]["param_groups"][0]
