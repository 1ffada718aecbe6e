"""ThresholdStopping."""

import math
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer

from lit_attrib.callbacks.prediction import PredictionCallback
from lit_attrib.callbacks.ranks import Collection, from_all_ranks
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
from lit_attrib.tasks import Kind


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
        self._watches: dict[int, _LoaderWatch] = {}
        self.stopped: str | None = None  # why the last evaluation was ended

    def _require_kind(self, kind: Kind) -> None:
        if kind == "regression" and (ours := [limit.metric for limit in self._limits if limit.measure]):
            raise InputError(f"The task is regression, which has no {ours[0]}. Name a metric that the step logs.")

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_start(trainer, pl_module)
        self.stopped, self._watches = None, {}
        if trainer.state.fn == "fit" or not self._limits:
            return
        alpha = self._error_level and self._error_level / max(len(self._recorder.loaders), 1)
        new_judge = partial(RunningJudge, self._limits, alpha, self._min_samples, self._recording)
        own = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
        for number, collection in self._recorder.collections.items():
            batches = from_all_ranks(own[number], trainer.world_size)
            if len(batches) > 1 and math.inf in batches:
                collection.caveats.append("ThresholdStopping was off: ranks cannot agree on data of unknown length.")
            elif min(batches):
                self._watches[number] = _LoaderWatch(self._recorder.loaders[number], collection, batches, new_judge)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        super().on_validation_batch_start(trainer, pl_module, batch, batch_idx, dataloader_idx)
        watch = self._watches.get(dataloader_idx)
        if watch is None or not 0 < batch_idx < watch.looks:
            return
        if reason := watch.reason_to_stop(batch_idx, self._logged(trainer, dataloader_idx), trainer.global_rank):
            self._recorder.collections[dataloader_idx].caveats.clear()  # they explain a pass that goes on
            self._stop(trainer, reason)

    def _logged(self, trainer: Trainer, number: int) -> dict[str, float]:
        return {one.metric: logged_so_far(trainer, one.metric, number) for one in self._limits if not one.measure}

    def _stop(self, trainer: Trainer, reason: str) -> None:
        self.stopped = reason
        for recorder in self._recorders(trainer):
            recorder.partial = reason
        warnings.warn(f"Evaluation stopped: {reason}. Its figures are partial.", stacklevel=1)
        # Lightning's evaluation loop takes this for the end of the data, and then runs its closing hooks as usual.
        raise StopIteration

    def _report(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Inside `fit` no partial figure may pick a checkpoint, so the whole pass is judged, which needs no bound."""
        self._watches = {}
        for number, done in self._passes.items() if trainer.state.fn == "fit" else ():
            logged = from_all_ranks(self._logged(trainer, number), trainer.world_size)
            for limit in self._limits:
                if limit.measure:
                    value = measure(limit.measure, done.table, done.graded)
                else:
                    value = float(np.mean([own[limit.metric] for own in logged]))
                if limit.broken_by(value):
                    warnings.warn(f"{limit}. Inside fit, that stops nothing and training goes on.", stacklevel=1)


class _LoaderWatch:
    """Decides whether one loader's pass should end, and comes to the same decision on every rank.

    `batches` is the number that each rank has.
    """

    def __init__(
        self, loader: Any, collection: Collection, batches: list[float], new_judge: Callable[..., RunningJudge]
    ) -> None:
        self._loader, self._collection, self._batches = loader, collection, batches
        # Ranks confer before each batch, which they can only do for as many batches as all of them have.
        self.looks = min(batches)
        orders = from_all_ranks([shuffles(loader), is_plain(loader)], len(batches))
        self._is_random, self._can_shuffle = np.all(orders, axis=0)
        shares = [own / sum(batches) for own in batches] if len(batches) > 1 else [1.0]
        self._new_judge = partial(new_judge, shares)
        self._judge, self._told = self._new_judge(), 0
        self._shuffled_from: int | None = None  # the first batch of the random rest
        self._judge_of_rest: RunningJudge | None = None

    def reason_to_stop(self, batch_idx: int, logged: dict[str, float], rank: int) -> str | None:
        news = from_all_ranks(self._progress(logged), len(self._batches))
        broken, doubt = self._judge.broken(news), ""
        if self._judge_of_rest is not None:
            broken = [limit for limit in self._judge_of_rest.broken(news) if limit in broken]
        elif self._can_shuffle and not self._is_random:
            if broken and self._shuffled_from is None:
                self._shuffle_the_rest(broken[0], rank)
            if batch_idx == self._shuffled_from:
                self._judge_of_rest = self._new_judge(since=news)
            return None
        elif broken and not self._is_random:
            if any(from_all_ranks(self._looks_sorted(), len(self._batches))):
                self._give_up()
                return None
            doubt = ", if the order of this data, which cannot be shuffled, is as good as random"
        return f"{broken[0]} after {batch_idx} batches{doubt}" if broken else None

    def _progress(self, logged: dict[str, float]) -> Progress:
        latest, self._told = self._collection.batches[self._told :], len(self._collection.batches)
        return Progress([replace(rows, features=None) for rows in latest], self._collection.seen, logged)

    def _shuffle_the_rest(self, limit: Limit, rank: int) -> None:
        first = self._loader.batch_sampler.shuffle_until(int(min(self._batches[rank], sys.maxsize)))
        self._shuffled_from = max(from_all_ranks(first, len(self._batches)))
        if first < self._batches[rank]:
            self._collection.caveats.append(
                f"At first {limit}, so from batch {first} on the samples were evaluated in random order."
            )

    def _looks_sorted(self) -> bool:
        batches = self._collection.batches
        classes = [rows.labels if rows.classes is None else rows.classes for rows in batches]
        if any(own.ndim > 1 for own in classes) or any(rows.kind != "classes" for rows in batches):
            return False
        return looks_sorted(np.concatenate([own.numpy() for own in classes]))

    def _give_up(self) -> None:
        self.looks = 0
        self._collection.caveats.append(
            "ThresholdStopping did not act: the data arrives sorted by class, and a stream or a batch sampler of your "
            "own cannot be shuffled for you."
        )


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
