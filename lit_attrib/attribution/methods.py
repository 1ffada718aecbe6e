"""From a name, a function or a file to an attributor."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lit_attrib.attribution.auto import auto
from lit_attrib.attribution.baselines import grad_dot, random
from lit_attrib.attribution.influence import ekfac, influence
from lit_attrib.attribution.kernel_ensemble import kernel_ensemble
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.tracin import tracin
from lit_attrib.attribution.trak import trak
from lit_attrib.attribution.unrolled import unrolled
from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import PathLike
from lit_attrib.storage.scores import Scores, load_scores

Attributor = Callable[..., Any]
METHODS: dict[str, Attributor] = {
    m.__name__: m for m in (auto, kernel_ensemble, unrolled, influence, ekfac, trak, tracin, grad_dot, random)
}


def resolve(attributor: Attributor | PathLike, options: dict[str, Any]) -> Attributor:
    """The function behind a name or a file, checked against the options that it will get."""
    if callable(attributor):
        method = attributor
    elif isinstance(attributor, str) and attributor in METHODS:
        method = METHODS[attributor]
    elif isinstance(attributor, str | os.PathLike) and (Path(attributor).suffix or Path(attributor).is_dir()):

        def method(problem: AttributionProblem, *, orientation: str | None = None, negate: bool = False) -> Scores:
            return load_scores(attributor, orientation=orientation, negate=negate)

    else:
        raise InputError(f"There is no attributor {attributor!r}. Use {', '.join(METHODS)}, a function or a file.")
    signature = inspect.signature(method)
    try:
        signature.bind(None, **options)
    except TypeError as error:
        takes = ", ".join(list(signature.parameters)[1:]) or "none"
        raise InputError(f"The attributor cannot be called with the problem: {error}. Its options: {takes}.") from error
    return method


def is_divisible(method: Attributor) -> bool:
    """Whether it is known to score each query without regard to the others, and so can be given a few at a time."""
    return method in METHODS.values()
