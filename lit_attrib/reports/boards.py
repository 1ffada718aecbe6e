"""What a logger is sent, and how each kind of logger takes it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from lit_attrib.reports.card import FINDINGS, Card

Rows = Sequence[Sequence[Any]]


class Board(Protocol):
    """A place where people look at results. A tag is `<subject>/<measure>`."""

    def scalars(self, values: Mapping[str, float], step: int) -> None: ...

    def settings(self, settings: Mapping[str, Any]) -> None: ...

    def picture(self, tag: str, pixels: np.ndarray, step: int) -> None: ...

    def table(self, tag: str, header: Sequence[str], rows: Rows, step: int) -> None: ...

    def findings(self, card: Card, step: int) -> None:
        """All that was said so far, in place of what was shown before."""


class AnyLogger:
    """Lightning's loggers have only numbers and settings in common. Everything else is in the files."""

    def __init__(self, logger: Any) -> None:
        self._logger = logger

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        self._logger.log_metrics({tag: float(value) for tag, value in values.items()}, step)

    def settings(self, settings: Mapping[str, Any]) -> None:
        self._logger.log_hyperparams(dict(settings))

    def picture(self, tag: str, pixels: np.ndarray, step: int) -> None:
        pass

    def table(self, tag: str, header: Sequence[str], rows: Rows, step: int) -> None:
        pass

    def findings(self, card: Card, step: int) -> None:
        pass


class WeightsAndBiases(AnyLogger):
    def picture(self, tag: str, pixels: np.ndarray, step: int) -> None:
        self._logger.log_image(tag, [pixels], step)

    def table(self, tag: str, header: Sequence[str], rows: Rows, step: int) -> None:
        self._logger.log_table(tag, list(header), _as_plain_rows(rows), step=step)

    def findings(self, card: Card, step: int) -> None:
        rows = [[heading, sentence] for heading, sentences in card.sections().items() for sentence in sentences]
        self.table("0_summary/findings", ["about", "finding"], rows, step)


class MLflow(AnyLogger):
    def settings(self, settings: Mapping[str, Any]) -> None:
        # MLflow refuses a second value for a parameter, and the module's own may well have a `seed` or a `name`.
        super().settings({f"config.{key}": value for key, value in settings.items()})

    def picture(self, tag: str, pixels: np.ndarray, step: int) -> None:
        self._logger.experiment.log_image(self._logger.run_id, pixels, key=_in_ascii(tag), step=step, synchronous=True)

    def table(self, tag: str, header: Sequence[str], rows: Rows, step: int) -> None:
        """A tag has one table, to which each step adds its rows."""
        if rows:
            columns = dict(zip(header, map(list, zip(*_as_plain_rows(rows), strict=True)), strict=True))
            file = f"tables/{_in_ascii(tag)}.json"
            self._logger.experiment.log_table(self._logger.run_id, {"step": [step] * len(rows)} | columns, file)

    def findings(self, card: Card, step: int) -> None:
        self._logger.experiment.log_text(self._logger.run_id, card.document(), FINDINGS)


def _as_plain_rows(rows: Rows) -> list[list[Any]]:
    """These services want one type in a column, so one that is not all numbers becomes all text."""
    columns = [
        [cell.item() if isinstance(cell, np.generic) else cell for cell in own] for own in zip(*rows, strict=True)
    ]
    typed = [own if all(type(cell) in (int, float) for cell in own) else list(map(_as_text, own)) for own in columns]
    return list(map(list, zip(*typed, strict=True)))


def _as_text(cell: Any) -> str:
    return str(cell).encode(errors="backslashreplace").decode()


def _in_ascii(tag: str) -> str:
    """MLflow takes no other letters in a key."""
    return re.sub(r"[^\w/-]", lambda match: f"u{ord(match[0]):x}", tag, flags=re.ASCII)
