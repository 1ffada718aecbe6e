"""The distinct inputs of a suite."""

import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from lit_attrib.behavior.files import KEY, FileReader


class Inputs:
    """Numbers each distinct input, so that a model need see it only once."""

    def __init__(self, folder: Path) -> None:
        self._files = FileReader(folder)
        self._numbers: dict[Hashable, int] = {}
        self._frozen: list[Any] = []

    def __len__(self) -> int:
        return len(self._frozen)

    def __getitem__(self, number: int) -> Any:
        return self.thaw(self._frozen[number])

    def add(self, data: Any) -> int:
        number = self._numbers.setdefault(self.check(data), len(self._frozen))
        if number == len(self._frozen):
            self._frozen.append(data)
        return number

    def check(self, value: Any) -> Hashable:
        """Verify the files in a JSON value. The result is equal for values that a model could not tell apart."""
        if isinstance(value, str):
            return value
        if isinstance(value, dict):
            if KEY in value:
                return self._files.check(value)
            return frozenset((key, self.check(item)) for key, item in value.items())
        if isinstance(value, list):
            return list, *map(self.check, value)
        return isinstance(value, bool), value

    def thaw(self, value: Any) -> Any:
        """A copy of a JSON value with its files opened, which the receiver is free to change."""
        if isinstance(value, dict):
            return self._files.open(value) if KEY in value else {key: self.thaw(item) for key, item in value.items()}
        return [self.thaw(item) for item in value] if isinstance(value, list) else value

    def as_text(self, number: int) -> str:
        data = self._frozen[number]
        if isinstance(data, dict) and KEY not in data:
            return ", ".join(f"{key}={_text(item, quoted=True)}" for key, item in data.items())
        return _text(data, quoted=False)


def _text(value: Any, *, quoted: bool) -> str:
    if isinstance(value, dict) and KEY in value:
        return f"{value[KEY]}[{value['row']}]" if "row" in value else value[KEY]
    if isinstance(value, float):
        return f"{value:.15g}"  # 90 * 1.1 reads better as 99
    return value if isinstance(value, str) and not quoted else json.dumps(value, ensure_ascii=False, sort_keys=True)
