"""Matching the rows of two prediction tables, or saying why they are not of the same samples."""

from dataclasses import replace

import numpy as np
import torch

from lit_attrib.exceptions import InputError
from lit_attrib.storage.table import PredictionTable
from lit_attrib.tasks import KINDS

_REMEDY = "Evaluate both models on the same data, split with the same seed."


def paired(a: PredictionTable, b: PredictionTable, *, same_samples: bool) -> tuple[PredictionTable, PredictionTable]:
    """Both whole tables, with the same sample in each row. With `same_samples`, their inputs may differ."""
    a, b = a.whole(), b.whole()
    for name, table in [("A", a), ("B", b)]:
        if not len(table):
            raise InputError(f"{name} holds no labelled sample. {_REMEDY}")
        if (table.source_index < 0).any():
            raise InputError(f"{name} does not know which samples its rows are. Record it again with extract=.")
    _require_same_classes(a, b)
    a, b = _sorted(a), _sorted(b)
    first, second = (_masks_in_brief(table) if table.kind == "pixels" else table for table in (a, b))
    _require_same_rows(first, second)
    alike = (first.labels == second.labels) | (first.labels.isnan() & second.labels.isnan())
    if (differs := ~alike.reshape(len(first), -1).all(dim=1)).any():
        raise InputError(
            f"A and B are over different samples: {int(differs.sum()):,} of their {len(first):,} labels differ, the "
            f"first at index {int(first.source_index[differs][0])}. {_REMEDY}"
        )
    # Two data sets that are sorted by class may agree in everything so far.
    if inputs_comparable(a, b) and a.fingerprint != b.fingerprint and not same_samples:
        raise InputError(
            f"A and B are over different samples: their labels agree, but their inputs do not. {_REMEDY} If they are "
            "the same samples prepared differently, say --same-samples (in Python, same_samples=True)."
        )
    return a, b


def _masks_in_brief(table: PredictionTable) -> PredictionTable:
    """A row for each image, whose label is how many pixels it has of each class. Its own rows depend on the model."""
    _, firsts, image = np.unique(table.source_index.numpy(), return_index=True, return_inverse=True)
    areas = torch.zeros(len(firsts), len(table.class_names), dtype=torch.int64)
    areas.index_put_((torch.from_numpy(image), table.labels), table.counts, accumulate=True)
    return replace(table.picked(torch.from_numpy(firsts)), labels=areas)


def inputs_comparable(a: PredictionTable, b: PredictionTable) -> bool:
    """Whether both fingerprints are of the same kind of thing, such as files, or tensors of one shape."""
    return bool(a.fingerprint and b.fingerprint and a.fingerprint.split(":")[0] == b.fingerprint.split(":")[0])


def _require_same_classes(a: PredictionTable, b: PredictionTable) -> None:
    if a.kind != b.kind and {a.kind, b.kind} & {"pixels", "regression"}:
        raise InputError(
            f"A and B are of different tasks: {KINDS[a.kind]} and {KINDS[b.kind]}. Compare like with like."
        )
    # One logit and two are the same question.
    if len({(table.task == "multilabel", len(table.class_names)) for table in (a, b)}) > 1:
        first, second = (f"{table.task} with {len(table.class_names)} classes" for table in (a, b))
        raise InputError(f"A and B are of different tasks: A is {first}, and B {second}. Compare like with like.")
    unnamed = [str(number) for number in range(len(a.class_names))]
    if unnamed not in (a.class_names, b.class_names) and a.class_names != b.class_names:
        number = next(k for k, name in enumerate(a.class_names) if name != b.class_names[k])
        raise InputError(
            f"A and B have different classes: class {number} is {a.class_names[number]!r} in A and "
            f"{b.class_names[number]!r} in B. Evaluate both on the same data, with the same class names."
        )


def _require_same_rows(a: PredictionTable, b: PredictionTable) -> None:
    if np.array_equal(_keys(a), _keys(b)):
        return
    first, second = (set(table.source_index.tolist()) for table in (a, b))
    reasons = [f"A has {len(first):,}, B has {len(second):,}, and {len(first & second):,} indices are in both."]
    if first == second:
        reasons = [f"their indices agree, but not the positions or repeats of their {len(a):,} and {len(b):,} rows."]
    for name, table in [("A", a), ("B", b)]:
        reasons += [f"{name} was stopped early: {table.partial}."] if table.partial else []
        reasons += [f"{name} left out {table.invalid:,} rows with NaN or infinite logits."] if table.invalid else []
    raise InputError(f"A and B are over different samples: {' '.join(reasons)} {_REMEDY}")


def _keys(table: PredictionTable) -> np.ndarray:
    """By the index with Subsets unwrapped, because every split of one size has the same plain indices."""
    position = torch.zeros(len(table), dtype=torch.int64) if table.position is None else table.position
    return np.stack([position.numpy(), table.source_index.numpy()])


def _sorted(table: PredictionTable) -> PredictionTable:
    return table.picked(torch.from_numpy(np.lexsort(_keys(table))))
