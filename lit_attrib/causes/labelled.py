"""Samples as a person wants to see them: with the names of their classes, their files and their pictures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from lit_attrib.causes.answers import Answers, Scoring
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import Generators
from lit_attrib.reports.samples import as_picture
from lit_attrib.samples import batches
from lit_attrib.samples.samples import Samples
from lit_attrib.samples.vocabulary import Vocabulary, token_numbers
from lit_attrib.storage.stored import LETTERS, MOST_PREVIEWS, THUMBNAIL, Preview
from lit_attrib.tasks import Kind

_NUMBERS = 12  # that are shown of a row of features


@dataclass(frozen=True, eq=False)
class LabelledSamples:
    """Some samples, in their order."""

    dataset: Any
    indices: Tensor
    labels: Tensor  # each one's class, or 0 if the task has none for a sample; -1 where there is no label
    names: list[str]
    kind: Kind = "classes"
    answers: Answers | None = None  # with all of their labels
    vocabulary: Vocabulary | None = None

    @classmethod
    def of(cls, scoring: Scoring, answers: Answers, samples: Samples, owners: Sequence[Any]) -> Self:
        """With the labels of `answers`. One of `owners` may have the classes' names, or a tokenizer."""
        vocabulary, count = Vocabulary.find([*owners, samples.settings["collate_fn"]]), scoring.num_classes
        words = vocabulary.names(count) if vocabulary is not None and scoring.kind == "tokens" else None
        labels, names = torch.from_numpy(scoring.classes(answers.labels)), words or names_of(owners, count)
        return cls(samples.dataset, samples.indices, labels, names, scoring.kind, answers, vocabulary)

    @property
    def cells(self) -> np.ndarray:
        """All of their labels: (samples, cells)."""
        assert self.answers is not None
        return self.answers.labels

    def described(self, positions: Tensor | np.ndarray) -> np.ndarray:
        """The labels of the samples at `positions`, in a few words."""
        if self.kind == "classes":
            return self.named(self.labels[positions])
        return np.array(list(map(self._described, self.cells[np.asarray(positions)])), dtype=object)

    def _described(self, cells: np.ndarray) -> str:
        if self.kind == "regression":
            return " ".join([f"{value:.6g}" for value in cells[:_NUMBERS]] + ["…"] * (len(cells) > _NUMBERS))
        if self.kind == "multilabel":
            return ", ".join(self.names[column] for column in np.flatnonzero(cells > 0)) or "none"
        return "mask" if self.kind == "pixels" else f"{(cells >= 0).sum():,} tokens"

    def previews(self, indices: Iterable[int]) -> dict[int, Preview]:
        return previews(self.dataset, indices, self.vocabulary)

    def named(self, classes: Tensor | np.ndarray) -> np.ndarray:
        return np.array([*self.names, ""], dtype=object)[np.asarray(classes)]

    def frame(self, positions: Tensor | np.ndarray, **columns: Any) -> pd.DataFrame:
        """The index and label of the samples at `positions`, then `columns`, then what else tells which they are."""
        indices = self.indices[positions]
        labels = self.labels[positions] if self.kind == "classes" else torch.full_like(indices, -1)
        source_index = batches.source_indices(self.dataset, indices)
        content = {"index": indices, "label": self.described(positions), **columns}
        content |= {"source": batches.source_paths(self.dataset, source_index) or ""}
        content |= {"source_index": source_index, "label_number": labels}
        if self._are_texts:
            content["text"] = self._of_inputs(lambda given: str(given)[:LETTERS], indices)
        return pd.DataFrame({name: own.numpy() if isinstance(own, Tensor) else own for name, own in content.items()})

    @cached_property
    def _are_texts(self) -> bool:
        return all(self._of_inputs(lambda given: isinstance(given, str), self.indices[:1]))

    def _of_inputs(self, function: Callable[[Any], Any], indices: Tensor) -> list[Any]:
        return _of_inputs(function, self.dataset, indices.tolist(), self.vocabulary)


def names_of(owners: Sequence[Any], count: int) -> list[str]:
    return batches.class_names(owners, count) or [str(number) for number in range(count)]


def previews(dataset: Any, indices: Iterable[int], vocabulary: Vocabulary | None) -> dict[int, Preview]:
    """A thumbnail or a text for each of these samples, or for the first of very many."""
    wanted = list(islice(dict.fromkeys(map(int, indices)), MOST_PREVIEWS))
    preview = partial(preview_of, normalisation=batches.normalisation(dataset))
    return dict(zip(wanted, _of_inputs(preview, dataset, wanted, vocabulary), strict=True))


def _of_inputs(
    function: Callable[[Any], Any], dataset: Any, indices: list[int], vocabulary: Vocabulary | None
) -> list[Any]:
    def readable(sample: Any) -> Any:
        numbers = token_numbers(sample) if vocabulary is not None else None
        return batches.input_of(sample) if vocabulary is None or numbers is None else vocabulary.text(numbers)

    with Generators(dataset).preserved() as generators:
        generators.seed(0)
        return [function(readable(dataset[index])) for index in indices]


def preview_of(given: Any, normalisation: Any, vocabulary: Vocabulary | None = None) -> Preview:
    """A thumbnail or a short text for one input. With a `vocabulary`, token numbers become their text."""
    if vocabulary is not None and (tokens := token_numbers(given)) is not None:
        given = vocabulary.text(tokens)
    given = given.to_dense() if isinstance(given, Tensor) else given
    if (picture := as_picture(given, normalisation)) is not None:
        picture.thumbnail((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX)
        return picture
    if isinstance(given, Tensor | np.ndarray):
        numbers = given.reshape(-1)[: _NUMBERS + 1].tolist()
        shown = [f"{one:.3g}" if isinstance(one, float) else str(one) for one in numbers[:_NUMBERS]]
        return " ".join(shown + ["…"] * (len(numbers) > _NUMBERS))
    return str(given)[:LETTERS]


def class_number(name: Any, names: list[str]) -> int:
    """Text is a class's name, and an integer its number. A token's name may be given without its leading space."""
    for spelling in (name, f" {name}") if isinstance(name, str) else ():
        if spelling in names:
            return names.index(spelling)
    if isinstance(name, Integral) and 0 <= int(name) < len(names):
        return int(name)
    raise InputError(f"There is no class {name!r}. Use a number below {len(names)}, or a name such as {names[:5]}.")
