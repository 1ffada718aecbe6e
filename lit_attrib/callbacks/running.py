"""Judging one loader's figures while its pass is still running."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from lightning.pytorch import Trainer

from lit_attrib.callbacks import collection
from lit_attrib.callbacks.one_measure import measure
from lit_attrib.callbacks.recorder import Recorder
from lit_attrib.callbacks.rows import Rows
from lit_attrib.compat import computed_locally, logged_results
from lit_attrib.exceptions import InputError
from lit_attrib.metrics import calibration, classification
from lit_attrib.metrics.graded import grade
from lit_attrib.metrics.sequential import MeanBelow
from lit_attrib.storage.table import PredictionTable

Direction = Literal["floor", "ceiling"]
BOUNDED = ("accuracy", "brier", "ece")
_OURS = dict.fromkeys(calibration.MEASURES, "calibration") | dict.fromkeys(
    ("accuracy", *classification.PER_CLASS), "classification"
)
_DIRECTIONS: dict[Direction, set[str]] = {
    "floor": {"acc", "accuracy", "precision", "recall", "f1", "auroc", "auc", "iou", "map"},
    "ceiling": {"loss", "error", "err", "nll", "ece", "mce", "rms", "brier", "overconfidence"},
}


@dataclass(frozen=True)
class Limit:
    metric: str
    threshold: float
    direction: Direction

    @property
    def measure(self) -> str | None:
        """Our name for it, if it is one of ours: `ece` for both `ece` and `val_calibration/ece`."""
        subject, _, name = self.metric.rpartition("/")
        return name if name in _OURS and (not subject or subject.endswith(f"_{_OURS[name]}")) else None

    def broken_by(self, value: float) -> bool:
        return value < self.threshold if self.direction == "floor" else value > self.threshold

    def __str__(self) -> str:
        return f"{self.metric} is {'below' if self.direction == 'floor' else 'above'} its threshold {self.threshold:g}"


def direction_of(metric: str) -> Direction:
    words = set(re.split(r"[\W_]+", metric.lower()))
    found = [direction for direction, known in _DIRECTIONS.items() if words & known]
    if len(found) != 1:
        raise InputError(
            f"There is no telling whether {metric!r} should be high or low. Say directions={{{metric!r}: 'floor'}} or "
            "'ceiling', or use one of accuracy, ece, brier, nll, f1, auroc."
        )
    return found[0]


class RunningJudge:
    """Holds the limits against what one rank has seen of one loader. `alpha` is its allowance for false alarms."""

    def __init__(
        self, limits: list[Limit], alpha: float | None, min_samples: int, recorder: Recorder, number: int
    ) -> None:
        self._recorder, self._number, self._min_samples = recorder, number, min_samples
        bounded = [limit for limit in limits if alpha and limit.measure in BOUNDED]
        self._plain = [limit for limit in limits if limit not in bounded]
        self._tests = {limit: _tests(limit, (alpha or 0) / len(bounded)) for limit in bounded}
        self._read, self._next_look = 0, min_samples
        self._probabilities = True

    def broken(self, trainer: Trainer) -> Limit | None:
        seen = self._recorder.collections[self._number]
        for rows in seen.batches[self._read :]:
            self._probabilities &= not len(rows.labels) or collection.holds_probabilities(
                rows, seen.may_be_probabilities
            )
            if self._tests:
                self._bet_on(rows)
        self._read = len(seen.batches)
        for limit, tests in self._tests.items():
            if any(test.shown for test in tests):
                return limit
        if not self._plain or not seen.batches or seen.seen < self._min_samples:
            return None
        values = self._running_measures(seen)
        for limit in self._plain:
            value = values.get(limit.measure, np.nan) if limit.measure else _logged(trainer, limit.metric, self._number)
            if limit.broken_by(value):
                return limit
        return None

    def _table(self, rows: Rows) -> PredictionTable:
        known, threshold = self._recorder.probabilities, self._recorder.recording.threshold
        return collection.tabulate(rows, self._probabilities if known is None else known, threshold)

    def _bet_on(self, rows: Rows) -> None:
        table = self._table(rows)
        if not len(table):
            return
        parts = grade(table)
        # The labels or positions of one sample are not independent, so each sample is one weighted value.
        _, sample = np.unique(table.index.numpy()[np.concatenate([part.rows for part in parts])], return_inverse=True)
        counts = np.bincount(sample)
        gap = np.concatenate([(1 + part.top_correct - part.top_confidence) / 2 for part in parts])
        values = {
            "accuracy": [np.concatenate([part.labels == part.predictions for part in parts])],
            "brier": [1 - np.concatenate([part.brier for part in parts]) / 2],
            "ece": [gap, 1 - gap],
        }
        for limit, tests in self._tests.items():
            for test, own in zip(tests, values[str(limit.measure)], strict=True):
                test.add(np.bincount(sample, own) / counts, counts / counts.max())

    def _running_measures(self, seen: collection.Collection) -> dict[str, float]:
        """Ours need all rows so far. Looking each time that they have grown by a tenth keeps the cost linear."""
        if seen.seen < self._next_look or not any(limit.measure for limit in self._plain):
            return {}
        self._next_look = int(1.1 * seen.seen)
        table = self._table(collection.join([replace(rows, features=None) for rows in seen.batches]))
        parts = grade(table)
        return {limit.measure: measure(limit.measure, table, parts) for limit in self._plain if limit.measure}


def _tests(limit: Limit, alpha: float) -> list[MeanBelow]:
    """Each limit as "a mean of values in [0, 1] is too low". ECE is at least |mean(correct - confidence)|."""
    if limit.measure == "ece":
        return [MeanBelow((1 - limit.threshold) / 2, alpha / 2) for _ in ("too sure", "too unsure")]
    return [MeanBelow(limit.threshold if limit.measure == "accuracy" else 1 - limit.threshold / 2, alpha)]


def _logged(trainer: Trainer, key: str, loader: int) -> float:
    """The mean so far of what the module's step logs. Lightning publishes it only once the epoch has ended."""
    results = [result for result in logged_results(trainer) if result.meta.dataloader_idx in (None, loader)]
    for result in results:
        if key in (result.meta.name, result.meta.name.partition("/dataloader_idx_")[0]):
            if isinstance(result.value, torch.Tensor):
                return float(result.value / getattr(result, "cumulated_batch_size", 1))
            return float(computed_locally(result.value))
    known = sorted({*_OURS, *(result.meta.name for result in results)})
    raise InputError(f"The step logs no {key!r} to hold against a threshold. There are: {', '.join(known)}.")
