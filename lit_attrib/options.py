"""Refusing a bad option at once, in the same words everywhere."""

import importlib
import math
import re
import unicodedata
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from lit_attrib.exceptions import InputError

LARGEST_SEED = 2**32 - 1  # NumPy's global generator takes no more


def whole_number(name: str, value: Any, *, least: int, most: float = math.inf) -> int:
    """Return the option `name` as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        upper = f" and at most {most}" if math.isfinite(most) else ""
        raise InputError(f"{name} must be a whole number of at least {least}{upper}, not {value!r}.")
    return int(value)


def real_number(name: str, value: Any, *, above: float | None = None, most: float = math.inf) -> float:
    """A finite number up to `most`, which exceeds `above` or else is at least 0."""
    real = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not real or value > most or (value < 0 if above is None else value <= above):
        lower = "of at least 0" if above is None else f"above {above:g}"
        upper = f" and at most {most:g}" if math.isfinite(most) else ""
        raise InputError(f"{name} must be a number {lower}{upper}, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"{name} must be one of {', '.join(known)}, not {value!r}.")
    return value


def plain_name(kind: str, name: Any) -> str:
    """One that is safe in logged keys, in tags and as a file's name."""
    if not re.fullmatch(r"\w[\w-]*", str(name)):
        raise InputError(f"The {kind} {name!r} becomes part of keys and file names. Use letters, digits, _ and -.")
    return str(name)


def folded(name: Any) -> str:
    """What the ways of typing one name have in common: not their case, their spaces or how an accent is encoded.

    >>> folded(" Very  Positive") == folded("very positive")
    True
    """
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def from_extra(module: str, extra: str) -> Any:
    """Import a library that only the optional `extra` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, from the extra {extra}. Run `pip install '.[{extra}]'` in a checkout of lit_attrib, "
            f"or else `pip install {module}`."
        ) from error
