"""Samples as a person wants to see them: with the names of their classes, their files and their pictures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from lit_attrib.exceptions import InputError
from lit_attrib.isolation import Generators
from lit_attrib.reports.samples import as_picture
from lit_attrib.samples import batches
from lit_attrib.samples.samples import Samples
from lit_attrib.storage.stored import MOST_PREVIEWS, Preview
from lit_attrib.tasks import Predictions

_THUMBNAIL = 96  # pixels a side
_LETTERS, _NUMBERS = 2000, 12  # that are kept of a text, and shown of a row of features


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
        return cls(samples.dataset, samples.indices, labels.where(known, -1).cpu(), names_of(owners, logits.shape[1]))

    def named(self, classes: Tensor | np.ndarray) -> np.ndarray:
        return np.array([*self.names, ""], dtype=object)[np.asarray(classes)]

    def frame(self, positions: Tensor | np.ndarray, **columns: Any) -> pd.DataFrame:
        """The index and label of the samples at `positions`, then `columns`, then what else tells which they are."""
        indices, labels = self.indices[positions], self.labels[positions]
        source_index = batches.source_indices(self.dataset, indices)
        content = {"index": indices, "label": self.named(labels), **columns}
        content |= {"source": batches.source_paths(self.dataset, source_index) or ""}
        content |= {"source_index": source_index, "label_number": labels}
        if self._are_texts:
            content["text"] = _of_inputs(lambda given: str(given)[:_LETTERS], self.dataset, indices.tolist())
        return pd.DataFrame({name: own.numpy() if isinstance(own, Tensor) else own for name, own in content.items()})

    @cached_property
    def _are_texts(self) -> bool:
        return all(_of_inputs(lambda given: isinstance(given, str), self.dataset, self.indices[:1].tolist()))


def names_of(owners: Sequence[Any], count: int) -> list[str]:
    return batches.class_names(owners, count) or [str(number) for number in range(count)]


def previews(dataset: Any, indices: Iterable[int]) -> dict[int, Preview]:
    """A thumbnail or a text for each of these samples, or for the first of very many."""
    wanted = list(islice(dict.fromkeys(map(int, indices)), MOST_PREVIEWS))
    preview = partial(_preview, normalisation=batches.normalisation(dataset))
    return dict(zip(wanted, _of_inputs(preview, dataset, wanted), strict=True))


def _of_inputs(function: Callable[[Any], Any], dataset: Any, indices: list[int]) -> list[Any]:
    with Generators(dataset).preserved() as generators:
        generators.seed(0)
        return [function(batches.input_of(dataset[index])) for index in indices]


def _preview(given: Any, normalisation: Any) -> Preview:
    given = given.to_dense() if isinstance(given, Tensor) else given
    if (picture := as_picture(given, normalisation)) is not None:
        picture.thumbnail((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX)
        return picture
    if isinstance(given, Tensor | np.ndarray):
        numbers = given.reshape(-1)[: _NUMBERS + 1].tolist()
        shown = [f"{one:.3g}" if isinstance(one, float) else str(one) for one in numbers[:_NUMBERS]]
        return " ".join(shown + ["…"] * (len(numbers) > _NUMBERS))
    return str(given)[:_LETTERS]


def class_number(name: Any, names: list[str]) -> int:
    """Text is a class's name, and an integer its number."""
    if isinstance(name, str) and name in names:
        return names.index(name)
    if isinstance(name, Integral) and 0 <= int(name) < len(names):
        return int(name)
    raise InputError(f"There is no class {name!r}. Use a number below {len(names)}, or a name such as {names[:5]}.")
