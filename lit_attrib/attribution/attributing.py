"""The `attribute` function."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule

from lit_attrib.attribution.methods import Attributor, resolve
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.solving import isolated, solve
from lit_attrib.capture.predictions import Target, target_name
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.scores import Scores, checked_name


def attribute(
    attributor: Attributor | PathLike,
    trained_module: LightningModule,
    train_data: Data,
    queries: Data,
    target: Target = "margin",
    loop: SubsetRetrainLoop | None = None,
    *,
    extract: Extract | None = None,
    parameters: str | Sequence[str] | None = None,
    seed: int = 0,
    device: torch.device | str | None = None,
    path: PathLike | None = None,
    **options: Any,
) -> Scores:
    """Score how much each training sample helps each query. The module is left as it is.

    Args:
        attributor: "auto", "kernel_ensemble", "unrolled", "influence", "ekfac", "trak", "tracin", "grad_dot" or
            "random"; a function from an `AttributionProblem` to a (train, queries) tensor; or a .pt, .npy or
            .safetensors file of scores.
        trained_module: The module, trained on all of `train_data`.
        train_data: A DataLoader, a LightningDataModule, or None for the module's own loader.
        queries: The same. A datamodule gives its test data, else its validation data.
        target: As in `ground_truth`.
        loop: The loop that makes the bank, from which a method can take the recipe and extra models.
        extract: As in `ground_truth`.
        parameters: Names of parameters or submodules, or patterns such as "*.bias", to attribute through. By default
            all that require a gradient.
        seed: For whatever the method draws.
        device: Where to compute. By default the module's own GPU, else the first of `loop` or of the machine.
        path: A .safetensors file to save them to. Scores too large for memory need one, and are written in blocks.
        **options: For the method, such as `damping=`.

    Returns:
        Scores with a row for each sample of the training dataset, 0 for those outside the loader's sampler.
    """
    target_name(target)
    method, path = resolve(attributor, options), path and checked_name(path)
    with isolated(seed):
        problem = AttributionProblem(
            trained_module, train_data, queries, target, loop, extract, parameters, seed, device
        )
        return solve(problem, method, options, path)
