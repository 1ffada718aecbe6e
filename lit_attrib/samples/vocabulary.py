"""From token numbers to text, by whatever tokenizer or list of words the user's objects carry."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Self

import numpy as np
from torch import Tensor

from lit_attrib.exceptions import InputError
from lit_attrib.samples.batches import input_of, unwrapped

_NAMES = ("tokenizer", "vocabulary", "vocab", "itos")
_SPARE = 1024  # outputs beyond its vocabulary, by which a language model may round its width up


class Vocabulary:
    """Each token's text has its own leading space, so a passage is their concatenation."""

    def __init__(self, size: int, text_of: Callable[[int], str]) -> None:
        self.size, self._text_of = size, cache(text_of)

    @classmethod
    def of(cls, source: Any) -> Self:
        """From a tokenizer that has `decode`, a list of words or letters, or a dict of their numbers."""
        if isinstance(source, dict) and all(isinstance(key, str) for key in source):
            source = sorted(source, key=source.__getitem__)
        if isinstance(source, list | tuple) and source and all(isinstance(word, str) for word in source):
            space = "" if any(word.startswith(" ") for word in source) else " "
            return cls(len(source), lambda number: space + source[number])
        size = len(source) if hasattr(source, "__len__") else getattr(source, "n_vocab", None)
        size = source.get_vocab_size() if hasattr(source, "get_vocab_size") else size
        if not size or not callable(getattr(source, "decode", None)):
            raise InputError(
                f"A tokenizer needs decode() and a length, or is a list of words. {source!r:.60} is neither."
            )
        # Decoded alone, a token would lose the space in front of it.
        before = source.decode([size // 2])
        return cls(size, lambda number: source.decode([size // 2, number]).removeprefix(before))

    @classmethod
    def find(cls, owners: Iterable[Any]) -> Self | None:
        """The first that a dataset, a collate function, a datamodule or a module has under a usual name."""
        for source in (getattr(unwrapped(owner), name, None) for owner in owners for name in _NAMES):
            try:
                return cls.of(source)
            except InputError:
                continue
        return None

    def __getitem__(self, number: int) -> str:
        return self._text_of(number) if 0 <= number < self.size else f" <{number}>"

    def text(self, numbers: Iterable[int]) -> str:
        return "".join(map(self.__getitem__, numbers)).strip()

    def names(self, classes: int) -> list[str] | None:
        """Those of a language model's outputs. None if so many classes are something else, such as tags."""
        return [self[number] for number in range(classes)] if self.is_predicted_by(classes) else None

    def is_predicted_by(self, classes: int) -> bool:
        return self.size <= classes <= self.size + _SPARE


def token_numbers(sample: Any) -> Sequence[int] | None:
    """The input of a sample, if it is a sequence of whole numbers."""
    is_bare = isinstance(sample, list) and all(type(one) is int for one in sample)
    has_key = isinstance(sample, Mapping) and "input_ids" in sample
    given = sample if is_bare else sample["input_ids"] if has_key else input_of(sample)
    given = given.tolist() if isinstance(given, Tensor | np.ndarray) else given
    is_sequence = isinstance(given, list | tuple) and given and all(type(one) is int for one in given)
    return given if is_sequence else None
