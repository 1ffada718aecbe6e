"""Running an attributor on a problem, whole or in blocks of queries."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import psutil
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lit_attrib.attribution.cost import measured
from lit_attrib.attribution.methods import Attributor, is_divisible
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.capture.isolation import seeded
from lit_attrib.capture.predictions import target_name
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.reports.terminal import say
from lit_attrib.retrain.environment import Numerics
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.scores import Scores, as_matrix, save_in_blocks, wrong_shape

BLOCK = 2**26  # scores computed at once, if they go to a file
_BYTES = 16  # of a score in memory: a method holds a few float32 copies


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Under `seed`, and able to take gradients even if the caller is in inference mode."""
    with seeded(whole_number("seed", seed, least=0)), torch.inference_mode(False):
        yield


def solve(
    problem: AttributionProblem, method: Attributor, options: dict[str, Any], path: PathLike | None = None
) -> Scores:
    rows, columns = shape = problem.train_size, len(problem.queries)
    divisible = is_divisible(method)
    if divisible and path is None and _BYTES * rows * columns > psutil.virtual_memory().available:
        raise InputError(
            f"{rows:,} x {columns:,} scores do not fit in memory. Pass path='scores.safetensors', to write them in "
            "blocks."
        )
    with measured(problem.module.device) as cost, _full_precision(problem.module):

        def details() -> dict[str, Any]:
            return {"method": getattr(method, "__name__", "custom")} | problem._details | cost()

        if divisible and path is not None and rows * columns > BLOCK:
            return save_in_blocks(path, shape, _blocks(problem, method, options), target_name(problem._target), details)
        result = method(problem, **options)
        values = _in_dataset(result, problem)
        if isinstance(result, Scores):  # from a file, whose making we did not see
            scores = result if result.values.shape == shape else replace(result, values=values, _remap=None)
        else:
            scores = Scores(values, target_name(problem._target), details())
    if path is not None:
        scores.save(path)
    return scores


@contextmanager
def _full_precision(module: LightningModule) -> Iterator[None]:
    """An inverse curvature is a small difference of large products, for which TF32 is too coarse."""
    # cuDNN's recurrent layers have no gradient in eval mode.
    recurrent = any(isinstance(layer, nn.RNNBase) for layer in module.modules())
    with (
        Numerics.current()._replace(matmul_precision="highest").applied(module.device),
        torch.backends.cudnn.flags(enabled=not recurrent, allow_tf32=False),
    ):
        yield


def _blocks(problem: AttributionProblem, method: Attributor, options: dict[str, Any]) -> Iterator[Tensor]:
    blocks = torch.arange(len(problem.queries)).split(max(1, BLOCK // problem.train_size))
    for number, positions in enumerate(blocks, start=1):
        say(f"Scoring block {number} of {len(blocks)}.")
        part = problem._about(positions)
        yield _in_dataset(method(part, **options), part)


def _in_dataset(result: Any, problem: AttributionProblem) -> Tensor:
    """With a row for each sample of the training dataset."""
    values, shape = as_matrix(result, "The attributor's scores"), (problem.train_size, len(problem.queries))
    if values.shape == (len(problem.train), shape[1]) != shape:
        return values.new_zeros(shape).index_copy_(0, problem.train.indices, values)
    if values.shape != shape:
        raise wrong_shape(values, *shape)
    return values
