"""Fitting a `Decision` to held-out predictions."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
import torch

from lit_attrib.exceptions import InputError, listed
from lit_attrib.metrics.scaling import Scaling, bias_helps
from lit_attrib.metrics.thresholds import fewest_for, for_precision, for_recall
from lit_attrib.mistakes.decision import Decision
from lit_attrib.options import one_of, real_number, whole_number
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.table import PredictionTable
from lit_attrib.tasks import KINDS

Goal = float | Mapping[int | str, float]  # for all classes, or for those named
_RISK = 0.04  # a little under the 5% that is promised, since real samples are seldom quite independent
_FOR_SCALING = 0.25  # the share of the rows that is spent on the scaling, where that changes their order


def calibrate(
    table: PredictionTable | PathLike,
    *,
    precision: Goal | None = None,
    recall: Goal | None = None,
    accuracy: float | None = None,
    cost: Sequence[Any] | Mapping[int | str, Sequence[float]] | None = None,
    scaling: Literal["auto", "temperature", "bias"] = "auto",
    seed: int = 0,
) -> Decision:
    """A module that calibrates logits like those of `table`, and decides by at most one of four goals.

    A precision, recall or accuracy holds with 95% confidence, for all its classes together, on data that is drawn
    like the table's. One that the table cannot support is refused.

    Args:
        table: Predictions on samples that the model was not trained on, or their file.
        precision: Of each label or predicted class. A dict gives it for some, by name or number.
        recall: Of each label or class, or as a dict of some.
        accuracy: Of the answers that are given. The decision abstains from the least certain ones.
        cost: (false positive, false negative), or a dict of such pairs by label. For exclusive classes, a matrix with
            a row for each true class and a column for each answer.
        scaling: "temperature"; "bias" to add one for each class or label; "auto" for the one that cross-validates best.
        seed: For the splits of the rows.
    """
    table = table if isinstance(table, PredictionTable) else PredictionTable.load(table)
    goals = {"precision": precision, "recall": recall, "accuracy": accuracy, "cost": cost}
    goals = {name: goal for name, goal in goals.items() if goal is not None}
    one_of("scaling", scaling, ("auto", "temperature", "bias"))
    rng, promised = np.random.default_rng(whole_number("seed", seed, least=0)), bool(goals) and cost is None
    if len(goals) > 1:
        raise InputError(f"A decision has one goal, and these are {listed(list(goals))}. Keep one of them.")
    if not len(table):
        raise InputError("The table has no rows. Evaluate the model on labelled samples first.")
    if table.task == "regression" or table.summary is not None:
        raise InputError(
            f"calibrate scales the logits of classes, and this table of {KINDS[table.kind]} holds none. Diagnostics "
            "reports its calibration."
        )
    if promised and table.position is not None:
        raise InputError(
            "A promise needs independent rows, which the positions of one sequence are not. Give cost=, or no goal."
        )
    to_scale = to_decide = np.arange(len(table))
    if promised and table.task == "multiclass":
        to_scale, to_decide = np.split(rng.permutation(len(table)), [max(1, int(_FOR_SCALING * len(table)))])
    decision = _scaled(table, to_scale, scaling, rng)
    if cost is not None:
        _minimise_cost(decision, cost)
    elif promised:
        _promise(decision, table, to_decide, *goals.popitem())
    return decision


def _scaled(table: PredictionTable, rows: np.ndarray, scaling: str, rng: np.random.Generator) -> Decision:
    logits, labels = table.logits[rows].double().numpy(), _labels(table)[rows]
    logits = logits if labels.ndim == 1 else np.where(labels < 0, 0, logits)
    samples = rows if table.position is None or (table.index < 0).any() else table.index.numpy()[rows]
    with_bias = bias_helps(logits, labels, samples, rng) if scaling == "auto" else scaling == "bias"
    fitted, raw = Scaling.fit(logits, labels, with_bias=with_bias), Scaling(1, np.zeros(1))
    before, after = (one.losses(logits, labels).mean() for one in (raw, fitted))
    summary = (
        f"The logits are divided by {fitted.temperature:.2f}{', and each gets a bias' * with_bias}. On the "
        f"{len(rows):,} rows that chose this, the NLL goes from {before:.3f} to {after:.3f}."
    )
    return Decision(table.task, table.class_names, *fitted, [summary])


def _labels(table: PredictionTable) -> np.ndarray:
    labels = table.labels.long().numpy()
    return labels[:, None] if table.task == "binary" else labels


def _promise(decision: Decision, table: PredictionTable, rows: np.ndarray, goal: str, wanted: Any) -> None:
    logits, labels, exclusive = table.logits[rows].float(), _labels(table)[rows], table.task == "multiclass"
    shared = exclusive and goal == "accuracy"  # one threshold for all classes
    if shared and isinstance(wanted, Mapping):
        raise InputError("accuracy is one number for all classes. Give precision= to ask something of each.")
    targets = {0: wanted} if shared else _by_column(decision, wanted, table.ignored_classes)
    answers, odds = (values.numpy() for values in decision.answers(logits))
    scaled, risk, unsupported = decision.scaled(logits).numpy(), _RISK / len(targets), []
    for column, target in targets.items():
        if real_number(goal, target, above=0, most=1) == 1:
            raise InputError(f"No number of samples can promise a {goal} of 1. Ask for less, such as 0.99.")
        # A threshold either moves the answer to this class, or makes the model abstain.
        moves = goal != "accuracy" and (not exclusive or (goal == "recall" and len(targets) == 1))
        if not exclusive:
            known = labels[:, column] >= 0
            scores, right = (scaled, labels == 1) if moves else (odds, answers == labels)
            scores, right = scores[known, column], right[known, column]
        elif moves:
            scores, right = scaled[:, column] - np.delete(scaled, column, axis=1).max(axis=1), labels == column
        elif goal == "recall":
            scores, right = np.where(answers == column, odds, -np.inf), labels == column
        else:
            said = (answers == column) | shared
            scores, right = odds[said], (answers == labels)[said]
        threshold = (for_recall if goal == "recall" else for_precision)(scores.astype(float), right, target, risk)
        if threshold is None:
            name = "" if shared or table.task == "binary" else f" for {table.class_names[column]!r}"
            unsupported.append(f"{target:g}{name} ({_shortfall(goal, scores, right, target, risk)})")
        elif moves:
            decision.offsets[column] = -threshold
        else:
            decision.least_odds[slice(None) if shared else column] = threshold
    if unsupported:
        raise InputError(
            f"These {len(table):,} rows cannot support with 95% confidence the {goal} of {listed(unsupported, 4)}. "
            "Ask for less, name only some classes in a dict, or evaluate more samples."
        )
    decision.summary += _outcome(decision, logits, labels, goal, wanted)


def _shortfall(goal: str, scores: np.ndarray, right: np.ndarray, target: float, risk: float) -> str:
    if goal == "recall":
        fewest, found = fewest_for(target, risk), np.isfinite(scores[right])
        if len(found) < fewest:
            return f"it takes at least {fewest:,} of its samples, and has {len(found):,}"
        return f"it is the likeliest class for only {found.mean():.1%} of its samples"
    fewest = fewest_for(target, risk / 2)
    if len(scores) < fewest:
        return f"it takes at least {fewest:,} such answers, and has {len(scores):,}"
    return f"of the {fewest:,} surest answers, {right[np.argsort(-scores)[:fewest]].sum():,} are right"


def _outcome(decision: Decision, logits: torch.Tensor, labels: np.ndarray, goal: str, wanted: Any) -> list[str]:
    """The promise, and its price."""
    answers = decision.decide(logits).numpy().reshape(labels.shape)
    target = "as asked for each named class" if isinstance(wanted, Mapping) else f"at least {100 * wanted:g}%"
    promise = f"With 95% confidence, the {goal} is {target}."
    if decision.task == "multiclass" or goal == "accuracy":
        given = (answers >= 0) & (labels >= 0)
        price = f"{given.sum() / (labels >= 0).sum():.1%} get an answer, and {(answers == labels)[given].mean():.1%}"
        return [promise, f"Of the table's rows, {price} of those are right."]
    yes = (answers == 1) & (labels >= 0)
    precision, recall = ((labels[yes] == 1).sum() / max(one.sum(), 1) for one in (yes, labels == 1))
    return [promise, f"On the table's rows, the precision is {precision:.1%} and the recall {recall:.1%}."]


def _minimise_cost(decision: Decision, cost: Any) -> None:
    """With calibrated probabilities, the cheapest answer follows from the costs alone."""
    classes, exclusive = len(decision.bias), decision.task == "multiclass"
    if exclusive:
        costs = _costs(cost, [(classes, classes), *[(2,)] * (classes == 2)], f"a {classes} x {classes} matrix")
        decision.costs = torch.tensor(costs if costs.ndim == 2 else [[0, costs[0]], [costs[1], 0]], dtype=torch.float32)
    for column, pair in {} if exclusive else _by_column(decision, cost, []).items():
        false_positive, false_negative = _costs(pair, [(2,)], "(false positive, false negative)")
        decision.offsets[column] = np.log(false_negative / false_positive)
    decision.summary.append("Each answer is the one of least expected cost.")


def _costs(given: Any, shapes: list[tuple[int, ...]], expected: str) -> np.ndarray:
    try:
        costs = np.asarray(given).astype(float)
    except (TypeError, ValueError):
        costs = np.empty(0)
    if costs.shape not in shapes or not np.isfinite(costs).all() or (costs.ndim == 1 and (costs <= 0).any()):
        raise InputError(f"cost must be {expected}, in which each mistake has a positive number; not {given!r:.80}.")
    return costs


def _by_column(decision: Decision, wanted: Any, ignored: Sequence[int]) -> dict[int, Any]:
    names = decision.class_names
    if not isinstance(wanted, Mapping):
        return {column: wanted for column in range(len(decision.bias)) if column not in ignored}
    if decision.task == "binary" or not wanted:
        raise InputError("A dict must name some of a model's several outputs. Give the value by itself.")
    numbers = {name: names.index(name) if name in names else name for name in wanted}
    for name, number in numbers.items():
        if not isinstance(number, Integral) or not 0 <= int(number) < len(names):
            raise InputError(f"There is no class {name!r}. Use a number below {len(names)}, or one of {listed(names)}.")
    return {int(numbers[name]): value for name, value in wanted.items()}
