"""Datamodels (Ilyas et al. 2022): a linear regression from which samples a model saw to what it makes of a query."""

import numpy as np
import torch
from torch import Tensor

from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.options import whole_number

_PENALTIES = np.logspace(-4, 2, 13)  # in units of a subset's squared distance from the mean subset


def datamodels(problem: AttributionProblem, *, extra_models: int = 256) -> Tensor:
    """The coefficients of a ridge regression on `extra_models` models, whose subsets no ground truth uses.

    Each query gets the penalty that predicts those models best when one is left out. For a paired loop, the models
    share the seeds of its first run.
    """
    from sklearn.linear_model import RidgeCV

    bank = problem.retrainer.extra_models(whole_number("extra_models", extra_models, least=3), keep_paired=True)
    if problem.retrainer.design.paired:
        problem.details.update(runs=1, paired_seed=problem.retrainer.design.seed)
    counts = np.stack([np.bincount(subset, minlength=problem.train_size) for subset in bank.subset_indices])
    targets = problem.targets_in(bank).numpy()
    known = np.isfinite(targets).all(axis=0)
    ridge = RidgeCV(_PENALTIES * counts.var(axis=0).sum(), alpha_per_target=True).fit(
        counts, np.where(known, targets, 0)
    )
    return torch.from_numpy(np.where(known, ridge.coef_.reshape(len(known), -1).T, np.nan))
