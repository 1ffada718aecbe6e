"""What a classifier confuses, how well it finds each class, and its mistakes one by one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from lit_attrib.metrics.graded import Graded
from lit_attrib.metrics.ranks import defined_mean
from lit_attrib.storage.table import PredictionTable

PER_CLASS = ("precision", "recall", "f1", "auroc", "average_precision")


def confusion_matrix(graded: Graded) -> sparse.coo_array:
    """Int64 counts; rows are truth and columns predictions. It is sparse, since a vocabulary's would not fit."""
    return sparse.csr_array((graded.counts, (graded.labels, graded.predictions)), (graded.classes,) * 2).tocoo()


def confused_pairs(matrix: sparse.coo_array, most: int) -> list[tuple[int, int, int, float]]:
    """The cells with the most mistakes: truth, prediction, count, and its share of that truth."""
    truths, predictions, counts = (column[matrix.row != matrix.col] for column in (matrix.row, matrix.col, matrix.data))
    worst = np.argsort(-counts, kind="stable")[:most]
    columns = truths, predictions, counts, counts / matrix.sum(axis=1)[truths]
    return list(zip(*(column[worst].tolist() for column in columns), strict=True))


def overlaps(hits: np.ndarray, support: np.ndarray, claimed: np.ndarray) -> dict[str, np.ndarray]:
    """Each class's IoU and Dice, from its counts of pixels. NaN if it is neither true nor predicted anywhere."""
    with np.errstate(invalid="ignore"):
        return {"iou": hits / (support + claimed - hits), "dice": 2 * hits / (support + claimed)}


def mean_overlap(values: np.ndarray, *, binary: bool, ignored_classes: Sequence[int] = ()) -> np.ndarray:
    """Over the classes, which are the first axis. That of a binary mask is its foreground's."""
    return values[1] if binary else defined_mean(np.delete(values, list(ignored_classes), axis=0))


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
    def counted(classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.bincount(classes[classes >= 0], counts[classes >= 0], graded.classes).astype(np.int64)

    answered, predicted = counted(graded.labels, graded.counts), counted(graded.predictions, graded.counts)
    hits = counted(graded.labels, graded.counts * (graded.labels == graded.predictions))
    missed = counted(graded.invalid_labels, graded.invalid_counts)
    intruders = graded.invalid_counts.sum() - missed
    support, claimed = answered + missed, predicted + intruders
    areas = np.full((graded.classes, 2), np.nan)
    for k, own in enumerate(graded.rankings()):
        areas[k] = _areas(own, graded.labels == k, missed[k], intruders[k])
    with np.errstate(invalid="ignore"):
        ratios = {"precision": hits / claimed, "recall": hits / support, "f1": 2 * hits / (support + claimed)}
    auroc, average_precision = areas.T
    return {
        "support": support,
        "predicted": predicted,
        **ratios,
        "auroc": auroc,
        "average_precision": average_precision,
        **(overlaps(hits, support, claimed) if graded.confidence_bins else {}),
    }


def macro_means(figures: dict[str, np.ndarray], ignored_classes: Sequence[int]) -> dict[str, float]:
    """Over the classes that occur, as truth or prediction. As in scikit-learn, a ratio 0 / 0 of theirs counts as 0."""
    occurs = figures["support"] + figures["predicted"] > 0
    occurs[list(ignored_classes)] = False
    counted = figures | {name: np.nan_to_num(figures[name]) for name in ("precision", "recall")}
    return {name: float(defined_mean(counted[name][occurs])) for name in PER_CLASS}


def accuracy(parts: Sequence[Graded]) -> float:
    """A row without a prediction is wrong."""
    rows = sum(int(part.counts.sum() + part.invalid_counts.sum()) for part in parts)
    return sum(int(part.counts @ (part.labels == part.predictions)) for part in parts) / rows if rows else np.nan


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
