"""Checking blame by retraining without the blamed."""

import numpy as np
import pandas as pd
import torch
from scipy import stats

from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.causes.labelled import LabelledSamples
from lit_attrib.causes.retraining import of_same_classes, without
from lit_attrib.exceptions import InputError


def prove(
    problem: AttributionProblem, train: LabelledSamples, blamed: np.ndarray, errors: np.ndarray, runs: int
) -> pd.DataFrame:
    """`blamed` are positions in the training dataset, and `errors` is a mask over the queries."""
    if problem.recipe is None:
        raise InputError("A proof retrains the model. Give blame a SubsetRetrainLoop as loop=.")
    indices, rng = train.indices.numpy(), np.random.default_rng(problem.seed)
    removals = {
        "nothing": [blamed[:0]] * runs,
        "blamed": [blamed] * runs,
        "random": [of_same_classes(train, blamed, rng, pool=~np.isin(indices, blamed)) for _ in range(runs)],
    }
    outcomes = {
        name: _retrain(problem, [without(indices, gone) for gone in removed], f"Without {name}")
        for name, removed in removals.items()
    }
    rows, baseline = [], outcomes["nothing"][0][:, errors].mean(axis=1)
    for name, (margins, right) in outcomes.items():
        means = margins[:, errors].mean(axis=1)
        change, spread = (means - baseline).mean(), stats.t.ppf(0.975, runs - 1) * stats.sem(means - baseline)
        flipped = int((right[:, errors].mean(axis=0) > 0.5).sum())
        rows.append(
            [len(removals[name][0]), means.mean(), change, change - spread, change + spread, flipped, np.nanmean(right)]
        )
    columns = ["removed", "margin", "change", "low", "high", "flipped", "accuracy"]
    return pd.DataFrame(rows, pd.Index(list(outcomes), name="without"), columns)


def _retrain(problem: AttributionProblem, subsets: list[np.ndarray], title: str) -> tuple[np.ndarray, np.ndarray]:
    """Each run's margin on each query, and whether it is right."""
    bank, margins, right = problem.retrainer.train_on(subsets, title, paired="paired_seed" in problem.details), [], []
    with problem.other_weights() as load:
        for run, path in enumerate(bank.paths):
            load(bank.state_dict(run), path)
            predictions = problem.query_predictions()
            logits, labels, known = predictions.per_sample()
            margins.append(predictions.margin().cpu().numpy())
            right.append((logits.argmax(dim=1) == labels).double().where(known, torch.nan).cpu().numpy())
    return np.stack(margins), np.stack(right)
