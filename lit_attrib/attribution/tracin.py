"""TracIn (Pruthi et al. 2020)."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from lit_attrib.attribution.baselines import grad_dot
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.model_file import read_model
from lit_attrib.storage.tensors import read_tensors

log = logging.getLogger(__name__)


def tracin(problem: AttributionProblem, *, checkpoints: PathLike | Sequence[PathLike]) -> Tensor:
    """The sum of `grad_dot` over a Trainer's checkpoints, each times the learning rate that it records.

    `checkpoints` is a ModelCheckpoint's folder, or a list of files. Two of the same step count once, as last.ckpt and
    its twin do.
    """
    paths = dict(reversed([_describe(path) for path in _files(checkpoints)]))
    rates = [rate for _, rate in paths]
    if None in rates:
        log.warning("tracin: not every checkpoint records its learning rate, so all weigh the same.")
    total = torch.zeros(())
    with problem._other_weights() as load:
        for (_, rate), path in paths.items():
            load(read_model(path), path)
            total = total + (1.0 if rate is None or None in rates else rate) * grad_dot(problem)
    return total


def _files(checkpoints: PathLike | Sequence[PathLike]) -> list[Path]:
    given = [checkpoints] if isinstance(checkpoints, str | os.PathLike) else list(checkpoints or [])
    places = [Path(place).expanduser() for place in given]
    paths = [path for place in places for path in (sorted(place.glob("*.ckpt")) if place.is_dir() else [place])]
    if not paths:
        raise InputError(
            f"There is no .ckpt file in {checkpoints}. Fit with ModelCheckpoint(save_top_k=-1), and pass its dirpath."
        )
    return paths


def _describe(path: Path) -> tuple[tuple[object, float | None], Path]:
    """The checkpoint's step and learning rate, as far as it has them."""
    content = read_tensors(path, mapped=True)
    content = content if isinstance(content, Mapping) else {}
    optimizers = content.get("optimizer_states")
    rate = float(optimizers[0]["param_groups"][0]["lr"]) if optimizers else None
    return (content.get("global_step", path), rate), path
