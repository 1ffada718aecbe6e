"""A model's predictions, in the one form that judges read."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from lit_attrib.options import folded

Kind = Literal["auto", "logits", "probabilities", "labels", "values"]


@dataclass(frozen=True, eq=False)
class Outputs:
    """A row per input."""

    kind: Kind  # what the model's own outputs were taken for
    predicted: np.ndarray  # float64: the position of a class, or a regression's value; NaN if there is none
    probabilities: np.ndarray | None = None  # (inputs, classes)
    classes: list[Any] = field(default_factory=list)
    all_classes_known: bool = True  # a model that gives labels shows only those that it predicted
    problems: dict[int, str] = field(default_factory=dict)

    def placed(self, numbers: np.ndarray, size: int, problems: dict[int, str]) -> Self:
        """These rows at the places `numbers` among `size` rows."""

        def spread(rows: np.ndarray) -> np.ndarray:
            everyone = np.full((size, *rows.shape[1:]), np.nan)
            everyone[numbers] = rows
            return everyone

        probabilities = None if self.probabilities is None else spread(self.probabilities)
        return replace(self, predicted=spread(self.predicted), probabilities=probabilities, problems=problems)

    def probability(self, inputs: np.ndarray, classes: Any) -> np.ndarray:
        """Of a class for each input. A bare label counts as certain."""
        if self.probabilities is None:
            return (self.predicted[inputs] == classes).astype(float)
        return self.probabilities[inputs, np.nan_to_num(classes).astype(int)]

    def position(self, label: Any) -> int | None:
        """Of the class that `label` names. Where classes have names, a whole number counts them from 0."""
        if not isinstance(label, str | int | float):
            return None
        if label in self._positions:
            return self._positions[label]
        countable = self.all_classes_known and all(isinstance(name, str) for name in self.classes[:1])
        if countable and not isinstance(label, str):
            return int(label) if label in range(len(self.classes)) else None
        return self._by_spelling.get(folded(label))

    def prediction(self, number: int) -> Any:
        """The class or the value; None if there is none."""
        if np.isnan(predicted := float(self.predicted[number])):
            return None
        return predicted if self.kind == "values" else self.classes[int(predicted)]

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {name: position for position, name in enumerate(self.classes)}

    @cached_property
    def _by_spelling(self) -> dict[str, int]:
        """Empty for a model with classes such as "a" and "A", for which the spelling is the answer."""
        positions = {folded(name): position for position, name in enumerate(self.classes)}
        return positions if len(positions) == len(self._positions) else {}
