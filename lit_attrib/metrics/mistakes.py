"""A table's mistakes, worst first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lit_attrib.metrics.graded import Graded
from lit_attrib.storage.table import PredictionTable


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
