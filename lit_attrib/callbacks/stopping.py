"""ThresholdStopping."""

import math
import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer

from lit_attrib.callbacks.prediction import PredictionCallback
from lit_attrib.callbacks.ranks import from_all_ranks
from lit_attrib.callbacks.recorder import is_plain
from lit_attrib.callbacks.running import (
    BOUNDED,
    Direction,
    Limit,
    Progress,
    RunningJudge,
    direction_of,
    logged_so_far,
    measure,
)
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.sequential import looks_sorted
from lit_attrib.options import whole_number
from lit_attrib.samples.sampling import shuffles


class ThresholdStopping(PredictionCallback):
    """Ends `validate` or `test` once a metric cannot be expected to meet its threshold. Inside `fit` it only warns.

    Accuracy, Brier score and ECE are judged by a bound that holds however often it is looked at. Any other metric,
    ours or one that the step logs, is judged by its running value.

    The start of ordered data may be its hardest part. So if it misses a threshold, the remaining samples are evaluated
    in random order, and the evaluation ends only if those miss it too.

    Args:
        thresholds: Such as {"accuracy": 0.2, "ece": 0.5}: a floor and a ceiling. None switches one off.
        error_level: The chance of stopping a model that just meets them. None uses running values throughout.
        min_samples: How many samples a running value needs.
        directions: "floor" or "ceiling", for metrics whose name does not tell.
    """

    def __init__(
        self,
        thresholds: Mapping[str, float | None],
        *,
        error_level: float | None = 0.01,
        min_samples: int = 100,
        directions: Mapping[str, Direction] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if error_level is not None and not 0 < error_level < 1:
            raise InputError(f"error_level is a probability such as 0.01, or None, not {error_level!r}.")
        self._limits = [
            _limit(metric, value, directions or {}) for metric, value in thresholds.items() if value is not None
        ]
        self._error_level, self._min_samples = error_level, whole_number("min_samples", min_samples, least=1)
        self._batches = np.empty((0, 0))  # by rank and loader
        self._judged: set[int] = set()  # the loaders
        self.stopped: str | None = None  # why the last evaluation was ended

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_start(trainer, pl_module)
        self.stopped, self._judged = None, set()
        if trainer.state.fn == "fit" or not self._limits:
            return
        batches = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
        self._batches = np.array(from_all_ranks(batches, trainer.world_size), dtype=float)
        if trainer.world_size > 1 and math.inf in self._batches:
            for number in self._recorder.loaders:
                self._note(number, "ThresholdStopping was off: ranks cannot agree on data of unknown length.")
        else:
            self._judged = set(self._recorder.loaders)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        super().on_validation_batch_start(trainer, pl_module, batch, batch_idx, dataloader_idx)
        # Ranks confer before each batch, which they can only do for as many batches as all of them have.
        if dataloader_idx not in self._judged or batch_idx >= self._batches[:, dataloader_idx].min():
            return
        if not batch_idx:
            self._begin(trainer, dataloader_idx)
        elif reason := self._reason_to_stop(trainer, batch_idx, dataloader_idx):
            self._stop(trainer, dataloader_idx, reason)

    def _begin(self, trainer: Trainer, number: int) -> None:
        loader, batches = self._recorder.loaders[number], self._batches[:, number]
        orders = from_all_ranks([shuffles(loader), is_plain(loader)], trainer.world_size)
        self._is_random, self._can_shuffle = np.all(orders, axis=0)
        alpha = self._error_level and self._error_level / len(self._recorder.loaders)
        shares = (batches / batches.sum()).tolist() if len(batches) > 1 else [1.0]
        self._new_judge = partial(RunningJudge, self._limits, alpha, self._min_samples, self._recording, shares)
        self._judge, self._told = self._new_judge(), 0
        self._shuffled_from: int | None = None  # the first batch of the random rest
        self._judge_of_rest: RunningJudge | None = None

    def _reason_to_stop(self, trainer: Trainer, batch_idx: int, number: int) -> str | None:
        """The same on every rank."""
        news = from_all_ranks(self._progress(trainer, number), trainer.world_size)
        broken, doubt = self._judge.broken(news), ""
        if self._judge_of_rest is not None:
            broken = [limit for limit in self._judge_of_rest.broken(news) if limit in broken]
        elif self._can_shuffle and not self._is_random:
            if broken and self._shuffled_from is None:
                self._shuffle_the_rest(trainer, number, broken[0])
            if batch_idx == self._shuffled_from:
                self._judge_of_rest = self._new_judge(since=news)
            return None
        elif broken and not self._is_random:
            if any(from_all_ranks(self._looks_sorted(number), trainer.world_size)):
                self._give_up(number)
                return None
            doubt = ", if the order of this data, which cannot be shuffled, is as good as random"
        return f"{broken[0]} after {batch_idx} batches{doubt}" if broken else None

    def _progress(self, trainer: Trainer, number: int) -> Progress:
        seen = self._recorder.collections[number]
        latest, self._told = seen.batches[self._told :], len(seen.batches)
        return Progress([replace(rows, features=None) for rows in latest], seen.seen, self._logged(trainer, number))

    def _logged(self, trainer: Trainer, number: int) -> dict[str, float]:
        return {one.metric: logged_so_far(trainer, one.metric, number) for one in self._limits if not one.measure}

    def _shuffle_the_rest(self, trainer: Trainer, number: int, limit: Limit) -> None:
        order = self._recorder.loaders[number].batch_sampler
        first = order.shuffle_until(int(min(self._batches[trainer.global_rank, number], sys.maxsize)))
        self._shuffled_from = max(from_all_ranks(first, trainer.world_size))
        self._note(number, f"At first {limit}, so from batch {first} on the samples were evaluated in random order.")

    def _looks_sorted(self, number: int) -> bool:
        batches = self._recorder.collections[number].batches
        classes = [rows.labels if rows.classes is None else rows.classes for rows in batches]
        if any(own.ndim > 1 for own in classes) or any(rows.are_sequences for rows in batches):
            return False
        return looks_sorted(np.concatenate([own.numpy() for own in classes]))

    def _give_up(self, number: int) -> None:
        self._judged.remove(number)
        self._note(
            number,
            "ThresholdStopping did not act: the data arrives sorted by class, and a stream or a batch sampler of your "
            "own cannot be shuffled for you.",
        )

    def _note(self, number: int, caveat: str) -> None:
        """For the pass's table, and a warning when it ends."""
        self._recorder.collections[number].caveats.append(caveat)

    def _stop(self, trainer: Trainer, number: int, reason: str) -> None:
        self.stopped, self._judged = reason, set()
        self._recorder.collections[number].caveats.clear()  # they explain a pass that goes on
        for recorder in self._recorders(trainer):
            recorder.partial = reason
        warnings.warn(f"Evaluation stopped: {reason}. Its figures are partial.", stacklevel=1)
        # Lightning's evaluation loop takes this for the end of the data, and then runs its closing hooks as usual.
        raise StopIteration

    def _report(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Inside `fit` no partial figure may pick a checkpoint, so the whole pass is judged, which needs no bound."""
        for number, done in self._passes.items() if trainer.state.fn == "fit" else ():
            logged = from_all_ranks(self._logged(trainer, number), trainer.world_size)
            for limit in self._limits:
                if limit.measure:
                    value = measure(limit.measure, done.table, done.graded)
                else:
                    value = float(np.mean([own[limit.metric] for own in logged]))
                if limit.broken_by(value):
                    warnings.warn(f"{limit}. Inside fit, that stops nothing and training goes on.", stacklevel=1)


def _limit(metric: str, threshold: float, directions: Mapping[str, Direction]) -> Limit:
    limit = Limit(metric, threshold, directions.get(metric) or direction_of(metric))
    if limit.direction not in ("floor", "ceiling") or (
        limit.measure in BOUNDED and limit.direction != direction_of(metric)
    ):
        raise InputError(f"{metric} cannot be a {limit.direction!r}. Accuracy is a 'floor', and ECE a 'ceiling'.")
    low, high = (0, 2 if limit.measure == "brier" else 1) if limit.measure in BOUNDED else (-math.inf, math.inf)
    if not isinstance(threshold, int | float) or not low <= threshold <= high:
        raise InputError(f"The threshold for {metric} must be a number from {low} to {high}, not {threshold!r}.")
    return limit
