"""What a mark can say about a test."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from lit_attrib.exceptions import InputError

# The types that have a built-in judge, under the names that model_test and CheckList use for them too.
BUILT_IN = {
    **dict.fromkeys(["minimum_functionality", "mft", "unit"], "mft"),
    **dict.fromkeys(["invariance", "inv"], "inv"),
    **dict.fromkeys(["directional", "dir"], "dir"),
}


@dataclass(frozen=True)
class Settings:
    capability: str = "general"
    max_failure_rate: float = 0.0
    tolerance: float = 0.1  # of a probability; of a regression's value, as a share of it unless `absolute`
    absolute: bool = False
    direction: str | None = None  # the way that a directional test allows
    target: Any = None  # the class whose probability it watches

    def __post_init__(self) -> None:
        rules = {
            "capability": (isinstance(self.capability, str) and self.capability, "a name"),
            "max_failure_rate": (_is_within(self.max_failure_rate, 1), "a number from 0 to 1"),
            "tolerance": (_is_within(self.tolerance, math.inf), "a number of at least 0"),
            "absolute": (isinstance(self.absolute, bool), "true or false"),
            "direction": (self.direction in (None, "up", "down"), "'up' or 'down'"),
            "target": (isinstance(self.target, str | int | float | None), "a class's name or number"),
        }
        for name, (sound, wanted) in rules.items():
            if not sound:
                raise InputError(f"{name} must be {wanted}, not {getattr(self, name)!r}")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in options if name not in names]:
            raise InputError(f"there is no option {unknown[0]!r}; there are: {', '.join(names)}")
        return cls(**options)


def _is_within(value: Any, most: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= most and value < math.inf
