"""What a classifier confuses, how well it finds each class, and its mistakes one by one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lit_attrib.metrics.graded import Graded
from lit_attrib.metrics.ranks import defined_mean
from lit_attrib.storage.table import PredictionTable

PER_CLASS = ("precision", "recall", "f1", "auroc", "average_precision")


def confusion_matrix(graded: Graded) -> np.ndarray:
    """Int64 counts; rows are truth and columns predictions."""
    cells = graded.labels * graded.classes + graded.predictions
    return np.bincount(cells, minlength=graded.classes**2).reshape(graded.classes, -1)


def confused_pairs(matrix: np.ndarray, most: int) -> list[tuple[int, int]]:
    """The (truth, prediction) cells with the most mistakes."""
    truths, predictions = np.nonzero(matrix * ~np.eye(len(matrix), dtype=bool))
    worst = np.argsort(-matrix[truths, predictions], kind="stable")[:most]
    return list(zip(truths[worst].tolist(), predictions[worst].tolist(), strict=True))


def per_class(parts: Sequence[Graded]) -> dict[str, np.ndarray]:
    """Each class against the rest, or each label of a multi-label table.

    A figure is NaN where its class is never true, or never predicted. A row without a prediction counts at its worst:
    its own class misses it, and every other class takes it for one of theirs.
    """
    figures = [_against_the_rest(part) for part in parts]
    if len(parts) == 1:
        return figures[0]
    return {name: np.array([own[name][1] for own in figures]) for name in figures[0]}


def _against_the_rest(graded: Graded) -> dict[str, np.ndarray]:
    right, invalid = graded.labels[graded.labels == graded.predictions], graded.invalid_labels
    answered, predicted, hits, missed = (
        np.bincount(classes, minlength=graded.classes)
        for classes in (graded.labels, graded.predictions, right, invalid[invalid >= 0])
    )
    intruders = len(invalid) - missed
    support, claimed = answered + missed, predicted + intruders
    areas = [_areas(own, graded.labels == k, missed[k], intruders[k]) for k, own in enumerate(graded.rankings())]
    with np.errstate(invalid="ignore"):
        ratios = {"precision": hits / claimed, "recall": hits / support, "f1": 2 * hits / (support + claimed)}
    auroc, average_precision = np.array(areas).T
    return {
        "support": support,
        "predicted": predicted,
        **ratios,
        "auroc": auroc,
        "average_precision": average_precision,
    }


def macro_means(figures: dict[str, np.ndarray], ignored_classes: Sequence[int]) -> dict[str, float]:
    """Over the classes that occur, as truth or prediction. As in scikit-learn, a ratio 0 / 0 of theirs counts as 0."""
    occurs = figures["support"] + figures["predicted"] > 0
    occurs[list(ignored_classes)] = False
    counted = figures | {name: np.nan_to_num(figures[name]) for name in ("precision", "recall")}
    return {name: float(defined_mean(counted[name][occurs])) for name in PER_CLASS}


def accuracy(parts: Sequence[Graded]) -> float:
    """A row without a prediction is wrong."""
    rows = sum(len(part) + len(part.invalid_labels) for part in parts)
    return sum(int((part.labels == part.predictions).sum()) for part in parts) / rows if rows else np.nan


def curves(scores: np.ndarray, positive: np.ndarray, points: int = 200) -> tuple[np.ndarray, ...]:
    """False-positive rate, recall and precision, at thresholds spread over both the positives and the negatives."""
    sides = [np.sort(scores[side]) for side in (positive, ~positive)]
    thresholds = np.unique([side[np.linspace(0, len(side) - 1, points).astype(int)] for side in sides])[::-1]
    true, false = (len(side) - np.searchsorted(side, thresholds) for side in sides)
    return false / len(sides[1]), true / len(sides[0]), true / (true + false)


def _areas(scores: np.ndarray, positive: np.ndarray, missed: int, intruders: int) -> tuple[float, float]:
    """AUROC and average precision, from where each positive falls among all scores.

    So many more positives are `missed`, below every score, and so many negatives are `intruders` above every score.
    """
    own = np.sort(scores[positive])
    positives, negatives = len(own) + missed, len(scores) - len(own) + intruders
    if not positives:
        return np.nan, np.nan
    everyone = np.sort(scores)
    below, not_above = np.searchsorted(everyone, own, "left"), np.searchsorted(everyone, own, "right")
    wins = (below + not_above).sum() / 2 - len(own) ** 2 / 2  # over negatives; a tie is half a win
    precisions = (len(own) - np.searchsorted(own, own, "left")) / (len(scores) - below + intruders)
    return wins / (positives * negatives) if negatives else np.nan, precisions.sum() / positives


@dataclass(frozen=True, eq=False)
class Mistakes:
    """By falling loss. Labels and predictions point into `names`, where a multi-label has both "not x" and "x"."""

    names: list[str]
    rows: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    confidences: np.ndarray
    losses: np.ndarray

    @classmethod
    def of(cls, table: PredictionTable, parts: Sequence[Graded]) -> Self:
        names = table.class_names
        if table.task == "multilabel":
            names = [answer for name in names for answer in (f"not {name}", name)]
        found = []
        for k, part in enumerate(parts):
            columns = part.rows, part.labels + 2 * k, part.predictions + 2 * k, part.confidence, part.loss
            found.append([column[part.labels != part.predictions] for column in columns])
        joined = [np.concatenate(column) for column in zip(*found, strict=True)]
        order = np.argsort(-joined[-1], kind="stable")
        return cls(names, *(column[order] for column in joined))

    def verdict(self, rank: int) -> tuple[str, str, float]:
        """The true class, the predicted one, and the model's confidence in that."""
        return self.names[self.labels[rank]], self.names[self.predictions[rank]], float(self.confidences[rank])
