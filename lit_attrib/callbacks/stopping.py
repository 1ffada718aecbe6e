"""ThresholdStopping."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer

from lit_attrib.callbacks.collection import from_all_ranks
from lit_attrib.callbacks.prediction import PredictionCallback
from lit_attrib.callbacks.running import BOUNDED, Direction, Limit, RunningJudge, direction_of
from lit_attrib.compat import callbacks_of
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.sequential import looks_sorted
from lit_attrib.options import whole_number
from lit_attrib.samples.sampling import shuffles


class ThresholdStopping(PredictionCallback):
    """Ends `validate` or `test` once a metric cannot be expected to meet its threshold. Inside `fit` it only warns.

    Accuracy, Brier score and ECE are judged by a bound that holds however often it is looked at. Any other metric,
    ours or one that the step logs, is judged by its running value.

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
        self._judges: dict[int, RunningJudge] = {}
        self._looks: list[float] = []
        self._saw_sorted = False
        self.stopped: str | None = None  # why the last evaluation was ended

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_start(trainer, pl_module)
        self.stopped, self._judges, self._saw_sorted = None, {}, False
        if trainer.sanity_checking or not self._limits:
            return
        # Ranks vote before each batch, which they can only do for as many batches as all of them have.
        batches = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
        self._looks = np.min(from_all_ranks(batches, trainer.world_size), axis=0).tolist()
        if trainer.world_size > 1 and math.inf in self._looks:
            warnings.warn("ThresholdStopping is off: ranks cannot agree on data of unknown length.", stacklevel=1)
            return
        loaders = self._recorder.loaders
        alpha = self._error_level and self._error_level / (trainer.world_size * max(len(loaders), 1))
        self._judges = {n: RunningJudge(self._limits, alpha, self._min_samples, self._recorder, n) for n in loaders}

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        super().on_validation_batch_start(trainer, pl_module, batch, batch_idx, dataloader_idx)
        if dataloader_idx not in self._judges or not 0 < batch_idx < self._looks[dataloader_idx]:
            return
        limit = self._judges[dataloader_idx].broken(trainer)
        if limit is not None:
            self._saw_sorted = self._sorted(dataloader_idx)
        verdict = None if limit is None or self._saw_sorted else str(limit)
        if reason := next(filter(None, from_all_ranks(verdict, trainer.world_size)), None):
            self._stop(trainer, f"{reason} after {batch_idx} batches")

    def _stop(self, trainer: Trainer, reason: str) -> None:
        self._judges = {}
        if trainer.state.fn == "fit":
            warnings.warn(f"{reason}. Validation goes on, so that no partial figure picks a checkpoint.", stacklevel=1)
            return
        self.stopped = reason
        for callback in callbacks_of(trainer):
            if isinstance(callback, PredictionCallback):
                callback._recorder.partial = reason
        warnings.warn(f"Evaluation stopped: {reason}. Its figures are partial.", stacklevel=1)
        # Lightning's evaluation loop takes this for the end of the data, and then runs its closing hooks as usual.
        raise StopIteration

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if dataloader_idx in self._judges and batch_idx + 1 == self._looks[dataloader_idx] > 1:
            self._saw_sorted = self._sorted(dataloader_idx)

    on_test_batch_end = on_validation_batch_end

    def _report(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._saw_sorted and not self.stopped:
            warnings.warn(
                "The data arrives sorted by class, so its start says nothing of the rest and ThresholdStopping did not "
                "act. Shuffle the loader.",
                stacklevel=1,
            )

    def _sorted(self, number: int) -> bool:
        batches = self._recorder.collections[number].batches
        several_labels = any(rows.task == "multilabel" or rows.are_sequences for rows in batches)
        if several_labels or shuffles(self._recorder.loaders[number]):
            return False
        return looks_sorted(np.concatenate([rows.labels.numpy() for rows in batches]))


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
