"""Errors whose message is all that the user needs, so the command line shows them without a traceback."""

from collections.abc import Sequence


class InputError(ValueError):
    """An option, file, module or data set that cannot be used. The message names the cause and the remedy."""


class RetrainError(RuntimeError):
    """Some fits failed. The finished ones are in the bank."""


def one_line(error: BaseException) -> str:
    """Quote someone else's exception inside a message of ours."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def listed(names: Sequence[object], most: int = 6) -> str:
    """
    >>> listed(["a", "b", "c"], most=2)
    'a, b and 1 more'
    """
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")
