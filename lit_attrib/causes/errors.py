"""What a model gets wrong on each query, which is what blame explains."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_attrib.causes.labelled import class_number
from lit_attrib.exceptions import InputError
from lit_attrib.tasks import Kind, Predictions, SingleLabel, two_sided, widened


class Error(NamedTuple):
    """The names and the confidence are those of the worst of its cells, or of the commonest kind of wrong pixel."""

    position: int  # among the queries
    cells: Tensor  # a mask over the query's labelled cells
    label: str
    prediction: str
    confidence: float
    margin: float  # the mean of those cells'
    severity: float  # lower is worse


def wanted_cell(cell: Any, kind: Kind, names: list[str]) -> tuple[int, int] | None:
    """As two numbers among `answer_names`."""
    if cell is None:
        return None
    if kind == "regression":
        raise InputError("cell names two classes, and the task is regression. Leave it out.")
    if isinstance(cell, str) or not isinstance(cell, Sequence) or len(cell) != 2:
        raise InputError(f"cell must be (true class, predicted class), not {cell!r}.")
    if kind == "multilabel" and not all(isinstance(name, str) for name in cell):
        raise InputError(f"For a multi-label model, cell is two names such as {('not ' + names[0], names[0])}.")
    label, prediction = (class_number(name, answer_names(kind, names)) for name in cell)
    return label, prediction


def answer_names(kind: Kind, names: list[str]) -> list[str]:
    return [answer for name in names for answer in (f"not {name}", name)] if kind == "multilabel" else names


@torch.no_grad()
def errors_in(batches: Iterable[Predictions], names: list[str], cell: tuple[int, int] | None) -> list[Error]:
    """The worst first. A query's error is all its wrong tokens or pixels, or its one worst label or target."""
    errors, start = [], 0
    for predictions in batches:
        margins, answers = predictions.margins().cpu(), answer_names(predictions.kind, names)
        found = (_error(predictions, row, margins[row], answers, cell) for row in range(len(predictions)))
        errors += [error._replace(position=start + error.position) for error in found if error is not None]
        start += len(predictions)
    return sorted(errors, key=lambda error: error.severity)


def _error(
    predictions: Predictions, row: int, margins: Tensor, names: list[str], cell: tuple[int, int] | None
) -> Error | None:
    outputs, labels, known = (part[row] for part in predictions.aligned)
    assert predictions.task is not None
    kind, known = predictions.kind, known.cpu()
    said, labels, margins = predictions.task.decide(outputs).cpu()[known], labels.cpu()[known], margins[known]
    places = known.flatten().nonzero()[:, 0]
    if kind == "multilabel":
        labels, said = labels + 2 * places, said + 2 * places
    wrong = (said != labels) & ~margins.isnan()
    wrong &= True if cell is None else (labels == cell[0]) & (said == cell[1])
    if not wrong.any():
        return None
    typical = wrong
    if kind == "pixels":
        pairs = labels * len(names) + said
        typical = pairs == pairs[wrong].mode().values
    worst = int(margins.where(typical, torch.inf).argmin())
    if not isinstance(predictions.task, SingleLabel):
        wrong = torch.arange(len(wrong)) == worst
    margin = float(margins[wrong].mean())
    severity = margin * float(wrong.double().mean()) if isinstance(predictions.task, SingleLabel) else margin
    if kind == "regression":
        lead = f"{names[places[worst]]}: " if len(names) > 1 else ""
        return Error(row, wrong, f"{lead}{labels[worst]:.6g}", f"{said[worst]:.6g}", torch.nan, margin, severity)
    logits = outputs.flatten()[int(places[worst]), None] if kind == "multilabel" else outputs[int(places[worst])]
    confidence = float(two_sided(widened(logits)).softmax(dim=0).max())
    return Error(row, wrong, names[labels[worst]], names[said[worst]], confidence, margin, severity)
