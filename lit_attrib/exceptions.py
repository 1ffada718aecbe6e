"""Errors whose message is all that the user needs, so the command line shows them without a traceback."""

from numbers import Integral
from typing import Any


class InputError(ValueError):
    """An option, file, module or data set that cannot be used. The message names the cause and the remedy."""


class RetrainError(RuntimeError):
    """Some fits failed. The finished ones are in the bank."""


def whole_number(name: str, value: Any, *, least: int) -> int:
    """Return the option `name` as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def one_line(error: BaseException) -> str:
    """Quote someone else's exception inside a message of ours."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
