"""Refusing an explainer's bad options in its constructor."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

from lit_attrib.counterfactuals.latents import DIMENSIONS
from lit_attrib.exceptions import InputError, whole_number


def number(name: str, value: Any, *, above: float | None = None, most: float = math.inf) -> float:
    """A finite number up to `most`, which exceeds `above` or else is at least 0."""
    real = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not real or value > most or (value < 0 if above is None else value <= above):
        lower = "of at least 0" if above is None else f"above {above:g}"
        upper = f" and at most {most:g}" if math.isfinite(most) else ""
        raise InputError(f"{name} must be a number {lower}{upper}, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"There is no {name} {value!r}. There are: {', '.join(known)}.")
    return value


def explanations(count: Any, *, shared_by: str | None = None) -> int:
    """`shared_by` names a method that deals the latent's dimensions out among the explanations."""
    if whole_number("num_explanations", count, least=1) > DIMENSIONS and shared_by:
        raise InputError(
            f"{shared_by} shares {DIMENSIONS} dimensions among its explanations, so num_explanations must be at most "
            f"{DIMENSIONS}, not {count}."
        )
    return int(count)
