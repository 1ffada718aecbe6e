"""What a classifier confuses, and how well it finds each class."""

from collections.abc import Iterable, Sequence

import numpy as np

from lit_attrib.metrics.graded import Graded
from lit_attrib.metrics.ranks import defined_mean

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


def per_class(graded: Graded) -> dict[str, np.ndarray]:
    """Each class against the rest. A figure is NaN where its class is never true, or never predicted."""
    support, predicted, hits = (
        np.bincount(classes, minlength=graded.classes)
        for classes in (graded.labels, graded.predictions, graded.labels[graded.labels == graded.predictions])
    )
    auroc, average_precision = np.array([_areas(p, graded.labels == k) for k, p in enumerate(graded.columns())]).T
    with np.errstate(invalid="ignore"):
        ratios = {"precision": hits / predicted, "recall": hits / support, "f1": 2 * hits / (support + predicted)}
    return {
        "support": support,
        "predicted": predicted,
        **ratios,
        "auroc": auroc,
        "average_precision": average_precision,
    }


def per_label(labels: Iterable[Graded]) -> dict[str, np.ndarray]:
    """The same for the labels of a multi-label table."""
    figures = [per_class(graded) for graded in labels]
    return {name: np.array([own[name][1] for own in figures]) for name in figures[0]}


def macro_means(figures: dict[str, np.ndarray]) -> dict[str, float]:
    """Over the classes that occur, as truth or prediction. As in scikit-learn, a ratio 0 / 0 of theirs counts as 0."""
    occurs = figures["support"] + figures["predicted"] > 0
    counted = figures | {name: np.nan_to_num(figures[name]) for name in ("precision", "recall")}
    return {name: float(defined_mean(counted[name][occurs])) for name in PER_CLASS}


def accuracy(parts: Sequence[Graded]) -> float:
    return float(defined_mean(np.concatenate([part.labels == part.predictions for part in parts]) * 1.0))


def curves(scores: np.ndarray, positive: np.ndarray, points: int = 200) -> tuple[np.ndarray, ...]:
    """False-positive rate, recall and precision, at thresholds spread over both the positives and the negatives."""
    sides = [np.sort(scores[side]) for side in (positive, ~positive)]
    thresholds = np.unique([side[np.linspace(0, len(side) - 1, points).astype(int)] for side in sides])[::-1]
    true, false = (len(side) - np.searchsorted(side, thresholds) for side in sides)
    return false / len(sides[1]), true / len(sides[0]), true / (true + false)


def _areas(scores: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """AUROC and average precision, from where each positive falls among all scores."""
    own = np.sort(scores[positive])
    if not len(own):
        return np.nan, np.nan
    everyone = np.sort(scores)
    below, not_above = np.searchsorted(everyone, own, "left"), np.searchsorted(everyone, own, "right")
    negatives = len(scores) - len(own)
    wins = (below + not_above).sum() / 2 - len(own) ** 2 / 2  # over negatives; a tie is half a win
    precisions = (len(own) - np.searchsorted(own, own, "left")) / (len(scores) - below)
    return wins / (len(own) * negatives) if negatives else np.nan, precisions.mean()
