"""Samples as a person wants to see them: with the names of their classes, their files and their pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from lit_attrib.exceptions import InputError
from lit_attrib.reports.samples import as_picture
from lit_attrib.samples import batches
from lit_attrib.samples.samples import Samples
from lit_attrib.tasks import Predictions


@dataclass(frozen=True, eq=False)
class LabelledSamples:
    """Some samples, in their order."""

    dataset: Any
    indices: Tensor
    labels: Tensor  # -1 where there is none
    names: list[str]

    @classmethod
    def read(cls, predictions: Predictions, samples: Samples, owners: Sequence[Any]) -> Self:
        """With the labels of `predictions`. One of `owners` may have the classes' names."""
        logits, labels, known = predictions.per_sample()
        names = batches.class_names(owners, logits.shape[1]) or [str(number) for number in range(logits.shape[1])]
        return cls(samples.dataset, samples.indices, labels.where(known, -1).cpu(), names)

    def named(self, classes: Tensor) -> np.ndarray:
        return np.array([*self.names, ""], dtype=object)[classes.numpy()]

    def frame(self, positions: Tensor, **columns: Any) -> pd.DataFrame:
        """The index and label of the samples at `positions`, then `columns`, then their source files."""
        indices = self.indices[positions]
        sources = batches.source_paths(self.dataset, batches.source_indices(self.dataset, indices))
        plain = {name: column.numpy() if isinstance(column, Tensor) else column for name, column in columns.items()}
        return pd.DataFrame(
            {"index": indices.numpy(), "label": self.named(self.labels[positions]), **plain, "source": sources or ""}
        )

    def sample(self, index: int) -> Any:
        """The input at a position in the dataset, as a picture if it is one."""
        given = batches.input_of(self.dataset[index])
        return as_picture(given, batches.normalisation(self.dataset)) or given


def class_number(name: Any, names: list[str]) -> int:
    """Text is a class's name, and an integer its number."""
    if isinstance(name, str) and name in names:
        return names.index(name)
    if isinstance(name, Integral) and 0 <= int(name) < len(names):
        return int(name)
    raise InputError(f"There is no class {name!r}. Use a number below {len(names)}, or a name such as {names[:5]}.")
