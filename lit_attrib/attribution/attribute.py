"""The `attribute` function: finding a method, running it on a problem, and measuring what it took."""

import gc
import inspect
import logging
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import psutil
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lit_attrib.attribution.auto import auto
from lit_attrib.attribution.baselines import grad_dot, random
from lit_attrib.attribution.datamodels import datamodels
from lit_attrib.attribution.influence import ekfac, influence
from lit_attrib.attribution.kernel_ensemble import kernel_ensemble
from lit_attrib.attribution.problem import AttributionProblem, device_for
from lit_attrib.attribution.replay import replay
from lit_attrib.attribution.similarity import bm25, similarity
from lit_attrib.attribution.source import GroupsOutdated
from lit_attrib.attribution.tracin import tracin
from lit_attrib.attribution.trak import trak
from lit_attrib.attribution.unrolled import unrolled
from lit_attrib.capture.hooks import require_module
from lit_attrib.capture.losses import PerSample
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data
from lit_attrib.capture.targets import Target, target_name
from lit_attrib.datamodeling.score import query_order
from lit_attrib.exceptions import InputError, listed
from lit_attrib.isolation import seeded
from lit_attrib.options import whole_number
from lit_attrib.reports.terminal import say
from lit_attrib.retrain.environment import Numerics
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.samples.fingerprint import as_text
from lit_attrib.storage.files import PathLike, as_path
from lit_attrib.storage.scores import (
    ScoredSamples,
    Scores,
    as_matrix,
    checked_name,
    load_scores,
    save_in_blocks,
    wrong_shape,
)

log = logging.getLogger(__name__)

Attributor = Callable[..., Any]
METHODS: dict[str, Attributor] = {
    m.__name__: m for m in (auto, kernel_ensemble, unrolled, influence, ekfac, trak, tracin, grad_dot, random)
}
METHODS |= {m.__name__: m for m in (replay, datamodels, similarity, bm25)}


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
    loss: PerSample | None = None,
    **options: Any,
) -> Scores:
    """Score how much each training sample helps each query. The module is left as it is.

    Args:
        attributor: "auto", "kernel_ensemble", "unrolled", "influence", "ekfac", "trak", "tracin", "grad_dot",
            "replay", "datamodels", "similarity", "bm25" or "random"; a function from an `AttributionProblem` to a
            (train, queries) tensor; or a .pt, .npy or .safetensors file of scores.
        trained_module: The module, trained on all of `train_data`.
        train_data: A DataLoader, a LightningDataModule, or None for the module's own loader.
        queries: The same. A datamodule gives its test data, else its validation data.
        target: As in `ground_truth`.
        loop: The loop that makes the bank, from which a method can take the recipe and extra models.
        extract: As in `ground_truth`.
        parameters: Names of parameters or submodules, or patterns such as "*.bias", to attribute through. By default
            all that training changes.
        seed: For whatever the method draws.
        device: Where to compute. By default the module's own GPU, else the first of `loop` or of the machine.
        path: A .safetensors file to save them to. Scores too large for memory need one, and are written in blocks.
        loss: A function (outputs, labels) -> one loss per sample, for a training step whose own cannot be read.
        **options: For the method, such as `damping=`.

    Returns:
        Scores with a row for each sample of the training dataset, 0 for those outside the loader's sampler.
    """
    target_name(target)
    method, path = resolve(attributor, options), path and checked_name(path)
    with isolated(seed, trained_module, loop, device):
        problem = AttributionProblem(
            trained_module, train_data, queries, target, loop, extract, parameters, seed, device, loss
        )
        return solve(problem, method, options, path)


def resolve(attributor: Attributor | PathLike, options: dict[str, Any]) -> Attributor:
    """The function behind a name or a file, checked against the options that it will get."""
    if callable(attributor):
        method = attributor
    elif isinstance(attributor, str) and attributor in METHODS:
        method = METHODS[attributor]
    elif isinstance(attributor, str | os.PathLike) and (Path(attributor).suffix or as_path(attributor).is_dir()):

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


def is_divisible(method: Attributor) -> bool:
    """Whether it is known to score each query without regard to the others, and so can be given a few at a time."""
    return method in METHODS.values()


BLOCK = 2**26  # scores computed at once, if they go to a file
_BYTES = 16  # of a score in memory: a method holds a few float32 copies


@contextmanager
def isolated(
    seed: int, module: LightningModule, loop: SubsetRetrainLoop | None, device: torch.device | str | None
) -> Iterator[None]:
    """Under `seed`, and able to take gradients even if the caller is in inference mode."""
    require_module(module, "trained_module")
    device_for(module, loop, device)  # starts an accelerator, so that its generator is saved
    with seeded(whole_number("seed", seed, least=0)), torch.inference_mode(False):
        yield


def solve(
    problem: AttributionProblem, method: Attributor, options: dict[str, Any], path: PathLike | None = None
) -> Scores:
    rows, columns = shape = problem.train_size, len(problem.queries)
    divisible, target = is_divisible(method), target_name(problem.measure.target)
    if divisible and path is None and _BYTES * rows * columns > psutil.virtual_memory().available:
        raise InputError(
            f"{rows:,} x {columns:,} scores do not fit in memory. Pass path='scores.safetensors', to write them in "
            "blocks."
        )
    samples = ScoredSamples(str(problem.train.fingerprint), as_text(problem.queries.identities))
    with measured(problem.module.device) as cost, _full_precision(problem.module):

        def details() -> dict[str, Any]:
            return {"method": getattr(method, "__name__", "custom")} | problem.details | _findings(problem) | cost()

        if divisible and path is not None and rows * columns > BLOCK:
            return save_in_blocks(path, shape, _blocks(problem, method, options), target, samples, details)
        result = _attempts(method, problem, options)
        values = _in_dataset(result, problem)
        if not isinstance(result, Scores):
            scores = Scores(values, target, details(), samples)
        else:  # from a file, whose making we did not see
            order = query_order(result.samples, samples)
            scores = result if order is None and result.values.shape == shape else result.with_values(values, order)
    if path is not None:
        scores.save(path)
    return scores


def _attempts(method: Attributor, problem: AttributionProblem, options: dict[str, Any]) -> Any:
    while True:
        try:
            return method(problem, **options)
        except GroupsOutdated as outdated:
            problem.gradients.regroup(outdated)
        # The error held the method's frames, and with them any other weights that it had loaded.
        with problem.other_weights():
            gc.collect()


def _findings(problem: AttributionProblem) -> dict[str, Any]:
    """What a reader of the scores should know of how they were made."""
    read = vars(problem.gradients)
    found: dict[str, Any] = {}
    if "loss" in read:
        found["loss"] = problem.gradients.loss.description
    if "groups" in read and (unused := list(problem.gradients.groups.dormant)):
        log.warning("The training loss does not depend on %s, so attribution leaves that out.", listed(unused))
    if problem.train.is_augmented:
        found["augmented"] = "one fixed draw for each training sample"
    for caveat in (caveats := problem.caveats()):
        warnings.warn(caveat, stacklevel=1)
    return found | ({"caveats": caveats} if caveats else {})


def _full_precision(module: LightningModule) -> AbstractContextManager[None]:
    """An inverse curvature is a small difference of large products, for which TF32 is too coarse."""
    # cuDNN's recurrent layers have no gradient in eval mode.
    recurrent = any(isinstance(layer, nn.RNNBase) for layer in module.modules())
    return Numerics.current().at_full_precision(cudnn=not recurrent).applied(module.device)


def _blocks(problem: AttributionProblem, method: Attributor, options: dict[str, Any]) -> Iterator[Tensor]:
    blocks = torch.arange(len(problem.queries)).split(max(1, BLOCK // problem.train_size))
    for number, positions in enumerate(blocks, start=1):
        say(f"Scoring block {number} of {len(blocks)}.")
        part = problem.about(positions)
        yield _in_dataset(_attempts(method, part, options), part)


def _in_dataset(result: Any, problem: AttributionProblem) -> Tensor:
    """With a row for each sample of the training dataset."""
    values, shape = as_matrix(result, "The attributor's scores"), (problem.train_size, len(problem.queries))
    if values.shape == (len(problem.train), shape[1]) != shape:
        return values.new_zeros(shape).index_copy_(0, problem.train.indices, values)
    if values.shape != shape:
        raise wrong_shape(values, *shape)
    return values


_PERIOD = 0.02  # seconds between two looks at the memory


@contextmanager
def measured(device: torch.device) -> Iterator[Callable[[], dict[str, float]]]:
    """Tells the `seconds` so far, and the `peak_megabytes` of this process or, if it works on one, of the GPU."""
    process, done = psutil.Process(), threading.Event()

    def in_use() -> int:
        return torch.cuda.memory_reserved(device) if device.type == "cuda" else process.memory_info().rss

    def follow() -> None:
        # The system's own peak is that of the process's whole life, and resetting it would spoil it for the user.
        while not done.wait(_PERIOD):
            peak[0] = max(peak[0], in_use())

    if device.type == "cuda":  # or an earlier method's peak would count
        torch.cuda.empty_cache()
    peak, start, follower = [in_use()], time.perf_counter(), threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield lambda: {"seconds": time.perf_counter() - start, "peak_megabytes": max(peak[0], in_use()) / 2**20}
    finally:
        done.set()
        follower.join()
