"""The `attribute` function, and the methods that it knows by name."""

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule

from lit_attrib.attribution.auto import auto
from lit_attrib.attribution.baselines import grad_dot, random
from lit_attrib.attribution.influence import ekfac, influence
from lit_attrib.attribution.kernel_ensemble import kernel_ensemble
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.solving import solve
from lit_attrib.attribution.tracin import tracin
from lit_attrib.attribution.trak import trak
from lit_attrib.attribution.unrolled import unrolled
from lit_attrib.capture.isolation import seeded
from lit_attrib.capture.predictions import Target, target_name
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data
from lit_attrib.exceptions import InputError, whole_number
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.scores import Scores, checked_name, load_scores

Attributor = Callable[..., Any]
METHODS: dict[str, Attributor] = {
    m.__name__: m for m in (auto, kernel_ensemble, unrolled, influence, ekfac, trak, tracin, grad_dot, random)
}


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
    with seeded(whole_number("seed", seed, least=0)), torch.inference_mode(False):
        how: dict[str, Any] = {"extract": extract, "parameters": parameters, "seed": seed, "device": device}
        problem = AttributionProblem(trained_module, train_data, queries, target, loop, **how)
        return solve(problem, method, options, path, divisible=method in METHODS.values())


def resolve(attributor: Attributor | PathLike, options: dict[str, Any]) -> Attributor:
    """The function behind a name or a file, checked against the options that it will get."""
    if callable(attributor):
        method = attributor
    elif isinstance(attributor, str) and attributor in METHODS:
        method = METHODS[attributor]
    elif isinstance(attributor, str | os.PathLike) and (Path(attributor).suffix or Path(attributor).is_dir()):

        def method(problem: AttributionProblem, *, orientation: str | None = None, negate: bool = False) -> Scores:
            return load_scores(attributor, orientation=orientation, negate=negate)

    else:
        raise InputError(f"There is no attributor {attributor!r}. Use {', '.join(METHODS)}, a function or a file.")
    signature = inspect.signature(method)
    try:
        signature.bind(None, **options)
    except TypeError as error:
        takes = ", ".join(list(signature.parameters)[1:]) or "none"
        raise InputError(f"The attributor cannot be called with the problem: {error}. Its options: {takes}.") from error
    return method
