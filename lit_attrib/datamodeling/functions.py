"""Ground truth and LDS for plain PyTorch models."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from lit_attrib.capture.hooks import load_weights
from lit_attrib.datamodeling.score import lds
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import Generators, private_copy
from lit_attrib.options import one_of
from lit_attrib.samples.samples import Samples
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.model_file import read_model
from lit_attrib.storage.tensors import as_tensor

AGGREGATIONS = ("mean", "raw")


def calculate_lds_groundtruth(
    model: nn.Module,
    model_path_list: Iterable[PathLike],
    test_loader: DataLoader[Any],
    target_func: Callable[[nn.Module, DataLoader[Any]], Any],
) -> list[Tensor]:
    """For each file of weights, `target_func(model, loader)`: one value per query, higher being better.

    The function gets a copy of `model` in eval mode, with gradients off, and a loader that yields every query in the
    same order each time, even if `test_loader` shuffles or drops its last batch.
    """
    model, queries = private_copy(model), Samples.of(test_loader)
    rows = []
    for path in model_path_list:
        load_weights(model, read_model(path), path)
        with torch.no_grad(), Generators(queries.dataset).preserved() as generators:
            generators.seed(0)  # so that every model meets the same augmentation
            values = as_tensor(target_func(model.eval(), queries.loader))
        if values.numel() != len(queries):
            raise InputError(
                f"target_func returned shape {tuple(values.shape)} for {len(queries)} queries. It must return one "
                "value per query; for a loss, use reduction='none'."
            )
        rows.append(values.flatten().clone())
    return rows


def linear_datamodeling_score(
    score: Any, ground_truth: Any, data_indices: Any, aggregation: str = "mean"
) -> tuple[float, float] | tuple[list[float], list[float]]:
    """The LDS as (correlation, p-value): two numbers for "mean", two lists by query for "raw".

    `score` is (train, queries) and `ground_truth` is (models, queries); either may be a list of rows. If there are
    several models for each row of `data_indices`, consecutive ones are averaged.
    """
    one_of("aggregation", aggregation, AGGREGATIONS)
    if aggregation == "raw":
        result = lds(score, (ground_truth, data_indices), resamples=0)
        return result.per_query.tolist(), result.p_values.tolist()
    result = lds(score, (ground_truth, data_indices))
    if result.undefined:
        warnings.warn(result.reasons.get("mean") or result.reasons["undefined"], stacklevel=2)
    return result.mean, result.p_value
