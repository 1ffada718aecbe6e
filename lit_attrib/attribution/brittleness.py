"""How few training samples must go for a right prediction to turn wrong (Ilyas et al. 2022)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule

from lit_attrib.attribution.attribute import isolated
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data
from lit_attrib.datamodeling.score import query_order
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.samples.fingerprint import as_text
from lit_attrib.storage.scores import ScoredSamples, Scores, as_matrix, wrong_shape
from lit_attrib.tasks import require_kind


def brittleness(
    scores: Any,
    module: LightningModule,
    train_data: Data,
    queries: Data,
    loop: SubsetRetrainLoop,
    *,
    removals: Sequence[int] = (5, 10, 20, 40, 80),
    runs: int = 1,
    extract: Extract | None = None,
) -> pd.DataFrame:
    """Retrain without each query's most helpful samples, more and more of them, until its margin is below 0.

    Better scores need fewer. The fits are paired, and a query costs up to `runs` models for each number in `removals`.

    Returns:
        A row for each query: its index as `query`, its mean `margin` after training on all data, and the first of
        `removals` that `flips` it. That is 0 if it is wrong already, and NaN if none does.
    """
    sizes = sorted({whole_number("each of removals", size, least=1) for size in removals})
    runs = whole_number("runs", runs, least=1)
    scores = scores if isinstance(scores, Scores) else Scores(as_matrix(scores, "The scores"))
    with isolated(0, module, loop, None):
        problem = AttributionProblem(module, train_data, queries, "margin", loop, extract)
        require_kind(problem.kind, ["classes"], "brittleness", "Use blame, whose proof counts the mistakes that flip.")
        indices, shape = problem.train.indices, (problem.train_size, len(problem.queries))
        if scores.values.shape != shape:
            raise wrong_shape(scores.values, *shape)
        if not sizes or sizes[-1] >= len(indices):
            raise InputError(f"removals must list numbers below that of the training samples, {len(indices)}.")
        order = query_order(
            scores.samples, ScoredSamples(str(problem.train.fingerprint), as_text(problem.queries.identities))
        )
        values = scores.values[indices][:, slice(None) if order is None else order]
        ranked = indices[values.argsort(dim=0, descending=True, stable=True)].numpy()

        def margins(subsets: list[np.ndarray], title: str) -> torch.Tensor:
            bank = problem.retrainer.train_paired(subsets, title, runs)
            return problem.targets_in(bank).unflatten(0, (len(subsets), runs)).mean(dim=1)

        before = margins([indices.numpy()], "On all data")[0].numpy()
        flips = np.where(before < 0, 0, np.nan)
        for size in sizes:
            if len(standing := np.flatnonzero(np.isnan(flips) & ~np.isnan(before))):
                after = margins([ranked[size:, query] for query in standing], f"Without {size}")[:, standing].diagonal()
                flips[standing[after.numpy() < 0]] = size
    return pd.DataFrame({"query": problem.queries.indices.numpy(), "margin": before, "flips": flips})
