"""Judging one loader's figures while its pass is still running."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from lightning.pytorch import Trainer

from lit_attrib.callbacks.rows import Evidence, Recording, Rows, join, settled, tabulate
from lit_attrib.callbacks.summarising import alike
from lit_attrib.compat import computed_locally, logged_results
from lit_attrib.exceptions import InputError
from lit_attrib.metrics import calibration, classification
from lit_attrib.metrics.graded import Graded, grade
from lit_attrib.metrics.sequential import MeanBelow
from lit_attrib.storage.table import PredictionTable

Direction = Literal["floor", "ceiling"]
BOUNDED = ("accuracy", "brier", "ece")
_OURS = dict.fromkeys(calibration.MEASURES, "calibration") | dict.fromkeys(
    ("accuracy", *classification.PER_CLASS), "classification"
)
_DIRECTIONS: dict[Direction, set[str]] = {
    "floor": {"acc", "accuracy", "precision", "recall", "f1", "auroc", "auc", "iou", "map", "dice", "r2"},
    "ceiling": {
        "loss",
        "error",
        "err",
        "nll",
        "ece",
        "mce",
        "rms",
        "brier",
        "overconfidence",
        "mae",
        "mse",
        "rmse",
        "perplexity",
    },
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


def measure(name: str, table: PredictionTable, parts: list[Graded]) -> float:
    """One figure as the monitors log it by default, without the cost of the others. `parts` is the graded table."""
    if name == "accuracy":
        return classification.accuracy(parts)
    if name in classification.PER_CLASS:
        return classification.macro_means(classification.per_class(parts), table.ignored_classes)[name]
    figures = ((calibration.calibration(part, calibration.NUM_BINS, [name]), part) for part in parts)
    return calibration.mean_over_labels([calibration.at_worst(own, part.invalid_share) for own, part in figures])[name]


def logged_so_far(trainer: Trainer, key: str, loader: int) -> float:
    """This rank's mean of what the module's step logs. Lightning publishes it only once the epoch has ended."""
    results = [result for result in logged_results(trainer) if result.meta.dataloader_idx in (None, loader)]
    for result in results:
        if key in (result.meta.name, result.meta.name.partition("/dataloader_idx_")[0]):
            if isinstance(result.value, torch.Tensor):
                return float(result.value / getattr(result, "cumulated_batch_size", 1))
            return float(computed_locally(result.value))
    known = sorted({*_OURS, *(result.meta.name for result in results)})
    raise InputError(f"The step logs no {key!r} to hold against a threshold. There are: {', '.join(known)}.")


@dataclass(frozen=True)
class Progress:
    """One rank's news: its latest batches, and over its whole pass so far the samples and the logged means."""

    batches: list[Rows]
    seen: int
    logged: dict[str, float]


class RunningJudge:
    """Holds the limits against what all ranks see of one loader, from the moment `since`.

    Args:
        alpha: Its allowance for false alarms.
        shares: Of the data, by rank. One rank's may be harder than another's, so they count by these.
    """

    def __init__(
        self,
        limits: list[Limit],
        alpha: float | None,
        min_samples: int,
        recording: Recording,
        shares: Sequence[float],
        since: Sequence[Progress] | None = None,
    ) -> None:
        self._limits, self._alpha, self._min_samples, self._recording = limits, alpha, min_samples, recording
        self._shares, self._since = shares, since or [Progress([], 0, {})] * len(shares)
        self._bounded = [limit for limit in limits if alpha and limit.measure in BOUNDED]
        self._measures = {limit.measure for limit in limits if limit.measure and limit not in self._bounded}
        self._batches: list[list[Rows]] = [[] for _ in shares]
        self._waiting: list[list[Rows]] = [[] for _ in shares]  # those that no bet has been made on yet
        self._evidence, self._tests = Evidence(), self._new_tests()
        self._values: dict[str, float] = {}
        self._next_look = min_samples

    def broken(self, news: Sequence[Progress]) -> list[Limit]:
        self._take([rank.batches for rank in news])
        seen = max(now.seen - then.seen for now, then in zip(news, self._since, strict=True))
        if seen >= self._min_samples:
            self._values |= {key: self._logged_since(key, news) for key in news[0].logged}
        # Our measures need all rows so far. Looking each time that they have grown by a tenth keeps the cost linear.
        if self._measures and seen >= self._next_look:
            self._next_look = int(1.1 * seen)
            self._values |= self._running_measures()
        return list(filter(self._is_broken, self._limits))

    def _is_broken(self, limit: Limit) -> bool:
        if limit in self._tests:
            return any(test.shown for test in self._tests[limit])
        return limit.broken_by(self._values.get(limit.measure or limit.metric, math.nan))

    def _take(self, latest: list[list[Rows]]) -> None:
        before = self._evidence
        for earlier, waiting, batches in zip(self._batches, self._waiting, latest, strict=True):
            earlier += batches
            waiting += batches
            for rows in batches:
                self._evidence = self._evidence.updated(rows)
        if self._evidence != before:  # the earlier rows may have been misread
            self._tests, self._waiting = self._new_tests(), [list(earlier) for earlier in self._batches]
        # Grading a small batch costs as much as a large one, so they wait until they are a tenth of all.
        if self._tests and 10 * sum(map(len, self._waiting)) >= sum(map(len, self._batches)):
            for share, waiting in zip(self._shares, self._waiting, strict=True):
                if waiting:
                    self._bet_on(self._table(waiting), share)
                waiting.clear()

    def _new_tests(self) -> dict[Limit, list[MeanBelow]]:
        return {limit: _tests(limit, (self._alpha or 0) / len(self._bounded)) for limit in self._bounded}

    def _table(self, batches: list[Rows]) -> PredictionTable:
        rows = join(alike(batches, self._recording))
        return tabulate(settled(rows, self._evidence, self._recording), self._recording).with_invalid_apart()

    def _bet_on(self, table: PredictionTable, share: float) -> None:
        if not len(table) and not table.invalid:
            return
        parts = grade(table)
        gap = np.concatenate([(1 + part.top_correct - part.top_confidence) / 2 for part in parts])
        values = {
            "accuracy": [np.concatenate([part.labels == part.predictions for part in parts])],
            "brier": [1 - np.concatenate([part.brier for part in parts]) / 2],
            "ece": [gap, 1 - gap],
        }
        # The labels or positions of one sample are not independent, so each sample is one weighted value.
        rows = np.concatenate([*(part.rows for part in parts), *(part.invalid_rows for part in parts)])
        whole = table.whole()
        _, sample = np.unique(whole.index.numpy()[rows], return_inverse=True)
        pixels = whole.counts.numpy()[rows]
        counts = np.bincount(sample, pixels)
        for limit, tests in self._tests.items():
            for test, own in zip(tests, values[str(limit.measure)], strict=True):
                # A row without a prediction adds 0, the worst.
                sums = np.bincount(sample[: len(own)], own * pixels[: len(own)], len(counts))
                test.add(sums / counts, counts / counts.max(), share)

    def _running_measures(self) -> dict[str, float]:
        # Ranks go in step, so one with less data has shown more of it than its share.
        by_rank = zip(self._shares, self._batches, strict=True)
        fair = [rows for share, own in by_rank for rows in own[: math.ceil(len(own) * share / max(self._shares))]]
        table = self._table(fair)
        parts = grade(table)
        return {name: measure(name, table, parts) for name in self._measures}

    def _logged_since(self, key: str, news: Sequence[Progress]) -> float:
        means = [
            (now.seen * now.logged[key] - then.seen * then.logged.get(key, 0)) / max(now.seen - then.seen, 1)
            for now, then in zip(news, self._since, strict=True)
        ]
        return float(np.dot(means, self._shares))


def _tests(limit: Limit, alpha: float) -> list[MeanBelow]:
    """Each limit as "a mean of values in [0, 1] is too low". ECE is at least |mean(correct - confidence)|."""
    if limit.measure == "ece":
        return [MeanBelow((1 - limit.threshold) / 2, alpha / 2) for _ in ("too sure", "too unsure")]
    return [MeanBelow(limit.threshold if limit.measure == "accuracy" else 1 - limit.threshold / 2, alpha)]
