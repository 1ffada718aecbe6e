"""Checking blame by retraining without the blamed."""

import numpy as np
import pandas as pd
import torch
from scipy import stats

from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.causes.errors import Error
from lit_attrib.causes.labelled import LabelledSamples
from lit_attrib.causes.retraining import of_same_classes, without
from lit_attrib.exceptions import InputError


def prove(
    problem: AttributionProblem, train: LabelledSamples, blamed: np.ndarray, errors: list[Error], runs: int
) -> pd.DataFrame:
    """`blamed` are positions in the training dataset."""
    if problem.recipe is None:
        raise InputError("A proof retrains the model. Give blame a SubsetRetrainLoop as loop=.")
    indices, rng = train.indices.numpy(), np.random.default_rng(problem.seed)
    removals = {
        "nothing": [blamed[:0]] * runs,
        "blamed": [blamed] * runs,
        "random": [of_same_classes(train, blamed, rng, pool=~np.isin(indices, blamed)) for _ in range(runs)],
    }
    outcomes = {
        name: _retrain(problem, errors, [without(indices, gone) for gone in removed], f"Without {name}")
        for name, removed in removals.items()
    }
    rows, baseline = [], outcomes["nothing"][0].mean(axis=1)
    for name, (margins, mended, accuracy) in outcomes.items():
        means = margins.mean(axis=1)
        change, spread = (means - baseline).mean(), stats.t.ppf(0.975, runs - 1) * stats.sem(means - baseline)
        flipped = int((mended.mean(axis=0) > 0.5).sum())
        rows.append(
            [len(removals[name][0]), means.mean(), change, change - spread, change + spread, flipped, accuracy.mean()]
        )
    columns = ["removed", "margin", "change", "low", "high", "flipped", "accuracy"]
    return pd.DataFrame(rows, pd.Index(list(outcomes), name="without"), columns)


def _retrain(
    problem: AttributionProblem, errors: list[Error], subsets: list[np.ndarray], title: str
) -> list[np.ndarray]:
    """For each run: its margin on each error, whether that is mended, and its accuracy on all queries."""
    bank, outcomes = problem.retrainer.train_on(subsets, title, paired="paired_seed" in problem.details), []
    with problem.other_weights() as load:
        for run, path in enumerate(bank.paths):
            load(bank.state_dict(run), path)
            outcomes.append(_outcome(problem, errors))
    return [np.array(column) for column in zip(*outcomes, strict=True)]


@torch.no_grad()
def _outcome(problem: AttributionProblem, errors: list[Error]) -> tuple[list[float], list[bool], float]:
    """An error is mended if most of its cells are right, and a regression's if it has halved."""
    margins: list[torch.Tensor] = []
    right: list[torch.Tensor] = []
    for predictions in problem.query_batches():
        outputs, labels, known = predictions.aligned
        assert predictions.task is not None
        known, agrees = known.cpu(), predictions.task.decide(outputs).cpu() == labels.cpu()
        for column, values in [(margins, predictions.margins().cpu()), (right, agrees.double())]:
            column += values[known].split(known.flatten(1).sum(dim=1).tolist())
    means = [float(margins[error.position][error.cells].mean()) for error in errors]
    if problem.kind == "regression":
        return means, [mean > error.margin / 2 for mean, error in zip(means, errors, strict=True)], np.nan
    return (
        means,
        [bool(right[error.position][error.cells].mean() > 0.5) for error in errors],
        float(torch.cat(right).mean()),
    )
