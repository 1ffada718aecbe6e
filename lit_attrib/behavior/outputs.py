"""A model's predictions, in the one form that judges read.

What the model returned is decided once, from all batches, so that their size changes nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from lit_attrib.behavior.examples import as_array
from lit_attrib.exceptions import InputError
from lit_attrib.options import folded

Kind = Literal["auto", "logits", "probabilities", "labels", "values"]

Batch = np.ndarray | list[Any]
_FORMS = "Return a list or an array with, for each input, a label, a number, a row of scores or {class: probability}."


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


def rows_of(output: Any, size: int) -> Batch:
    """One batch's predictions, copied, since a model may reuse its buffer."""
    output = output["logits"] if isinstance(output, Mapping) and "logits" in output else output
    rows: Batch
    if isinstance(output, list):
        rows = [as_array(row).tolist() if hasattr(row, "__array__") else row for row in output]
    elif hasattr(output, "__array__") and (array := as_array(output)).ndim:
        if array.ndim > 2:  # on the first batch, since all batches of a language model would not fit in memory
            raise _too_many(array)
        rows = array.copy() if array.dtype.kind in "iuf" else array.tolist()
    else:
        raise InputError(f"Given a list of {size} inputs, the model returned {output!r:.60}. {_FORMS}")
    if len(rows) != size:
        raise InputError(f"Given a list of {size} inputs, the model returned {len(rows)} predictions. {_FORMS}")
    return rows


def read_outputs(batches: list[Batch], kind: Kind, given: list[Any] | None, carried: list[Any] | None) -> Outputs:
    """The `given` class names must fit the outputs. Those that the model `carried` are used if they do."""
    try:
        numbers, named = _joined(batches)
    except (ValueError, TypeError, KeyError):
        raise InputError(f"The model's predictions differ in form, or have none that is known. {_FORMS}") from None
    if numbers.ndim == 2 and numbers.shape[1] == 1 and named is None:
        numbers = numbers[:, 0]
    if numbers.ndim > 2 or (numbers.ndim == 2 and kind in ("values", "labels")):
        raise _too_many(numbers)
    if named is not None:
        return _named_scores(dict(zip(named, numbers.T, strict=True)), kind, given or carried or [])
    if (
        kind == "labels"
        or numbers.dtype == object
        or (kind == "auto" and numbers.ndim == 1 and numbers.dtype.kind in "iu")
    ):
        return _labels(numbers.tolist(), given, carried)
    numbers = numbers.astype(np.float64)
    if numbers.ndim == 1:
        if kind == "auto" and not np.isfinite(numbers).any():
            return Outputs(kind, np.full(len(numbers), np.nan))  # of no kind, and an error in every case
        if kind == "auto" and _in_unit_range(numbers):
            raise InputError(
                "The model gives one number per input, always from 0 to 1, which may be a probability or a "
                "regression's value. Say which: Model(model, outputs='probabilities'), 'values', 'logits' or 'labels'."
            )
        if kind in ("auto", "values"):
            return Outputs("values", np.where(np.isfinite(numbers), numbers, np.nan))
        numbers = np.stack([1 - numbers if kind == "probabilities" else np.zeros_like(numbers), numbers], axis=1)
    count = numbers.shape[1]
    if given is not None and len(given) != count:
        raise InputError(f"class_names has {len(given)} names, and the model has {count} classes. Give one for each.")
    names = given or (carried if carried and len(carried) == count else list(range(count)))
    return _scores(numbers, kind, names)


def _too_many(numbers: np.ndarray) -> InputError:
    return InputError(
        f"The model gives {numbers.shape[1:]} numbers per input, and the built-in judges take one class or value. "
        "Return those of one output only, such as the next token, or register a judge."
    )


def _joined(batches: list[Batch]) -> tuple[np.ndarray, list[Any] | None]:
    """Numbers, or labels as objects; and the columns' classes, if the predictions name them."""
    if all(isinstance(batch, np.ndarray) for batch in batches):
        return np.concatenate(batches), None
    rows = [_unwrapped(row) for batch in batches for row in (batch if isinstance(batch, list) else batch.tolist())]
    first = next((row for row in rows if row is not None), 0.0)
    if isinstance(first, Mapping):
        names = list({name: None for row in rows for name in row or ()})
        return np.array([[row.get(name, 0) if row else None for name in names] for row in rows], dtype=float), names
    if isinstance(first, list | tuple):
        return np.array([[None] * len(first) if row is None else row for row in rows], dtype=float), None
    if not all(isinstance(row, str | int | float | None) for row in rows):
        raise TypeError
    if any(isinstance(row, str | bool) for row in rows):
        return np.array(rows, dtype=object), None
    whole = all(isinstance(row, int) for row in rows)
    return np.array(rows, dtype=int if whole else float), None


def _unwrapped(row: Any) -> Any:
    """A transformers pipeline gives {"label", "score"} for its best class, or a list of them for all."""
    if isinstance(row, list) and row and isinstance(row[0], Mapping):
        return {entry["label"]: entry["score"] for entry in row} if len(row) > 1 else row[0]["label"]
    return row["label"] if isinstance(row, Mapping) and row.keys() == {"label", "score"} else row


def _named_scores(columns: dict[Any, np.ndarray], kind: Kind, known: list[Any]) -> Outputs:
    # They need not sum to 1: they may be the best few, or of classes that do not exclude each other.
    if kind == "auto":
        kind = "probabilities" if all(map(_in_unit_range, columns.values())) else "logits"
    if len(columns) == 1:  # or that class would always win, and no change could fail
        ((name, scores),) = columns.items()
        other = known[1 - known.index(name)] if len(known) == 2 and name in known else f"not {name}"
        columns[other] = 1 - scores if kind == "probabilities" else np.zeros_like(scores)
    # Predictions may list their classes best first, which must not decide the classes' numbers.
    classes = known if set(known) == set(columns) else sorted(columns, key=str)
    return _scores(np.stack([columns[name] for name in classes], axis=1), kind, classes)


def _in_unit_range(numbers: np.ndarray) -> bool:
    known = numbers[np.isfinite(numbers)]
    return bool(((known >= -1e-6) & (known <= 1 + 1e-6)).all())


def _scores(scores: np.ndarray, kind: Kind, classes: list[Any]) -> Outputs:
    if kind == "auto":
        sums = scores[(scores < np.inf).all(axis=1)].sum(axis=1)  # a logit may be -inf, but neither inf nor NaN
        # As loose as a softmax in bfloat16 needs.
        kind = "probabilities" if _in_unit_range(scores) and (abs(sums - 1) <= 0.01).all() else "logits"
    if kind == "logits":
        with np.errstate(invalid="ignore"):
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores /= scores.sum(axis=1, keepdims=True)
    elif not _in_unit_range(scores):
        raise InputError("outputs='probabilities', but the model gives numbers outside 0 to 1. Are they 'logits'?")
    sound = np.isfinite(scores).all(axis=1)
    return Outputs(kind, np.where(sound, scores.argmax(axis=1), np.nan), np.where(sound[:, None], scores, 0), classes)


def _labels(labels: list[Any], given: list[Any] | None, carried: list[Any] | None) -> Outputs:
    seen = sorted({label for label in labels if label is not None and label == label}, key=str)
    names = given or carried
    outputs = Outputs("labels", np.empty(0), None, names or seen, all_classes_known=bool(names))
    positions = {label: outputs.position(label) for label in seen}
    if unknown := [label for label, position in positions.items() if position is None]:
        if given is None:
            return _labels(labels, None, None)
        raise InputError(f"The model predicts {unknown[0]!r}, which is none of class_names, {given[:20]}. Add it.")
    return replace(outputs, predicted=np.array([positions.get(label) for label in labels], dtype=float))
