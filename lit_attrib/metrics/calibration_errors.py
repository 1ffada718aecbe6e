"""ECE and MCE as torchmetrics objects."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from lit_attrib.exceptions import InputError
from lit_attrib.metrics.calibration import Bins, at_worst, bin_of
from lit_attrib.metrics.graded import are_distributions
from lit_attrib.options import one_of, whole_number
from lit_attrib.tasks import IGNORED, MultiLabel, Predictions, SingleLabel, two_sided

# Some devices have no float64, so confidences are summed exactly, as two whole digits in this base.
_BASE = 2**26


def as_figure(value: float, device: torch.device) -> Tensor:
    """In float64, or in float32 on a device that has none, such as Apple's."""
    try:
        return torch.tensor(value, dtype=torch.float64, device=device)
    except TypeError:
        return torch.tensor(value, dtype=torch.float32, device=device)


class _BinnedError(Metric):
    """Top-label calibration over `num_bins` equal bins.

    `update` takes (batch, ..., classes) outputs with a class number for each row, or outputs with a label each. Those
    are binary answers, unless every row of them is one-hot. `outputs` says what the outputs are; it is never guessed
    from their range. Labels that are negative, NaN or `ignore_index` are left out. An output that is NaN counts as a
    certain mistake.
    """

    higher_is_better = False
    is_differentiable = False
    full_state_update = False
    # Only the end can tell whether all labels were one-hot, so there are sums for one class a row and for answers.
    by_class: Tensor
    by_answer: Tensor
    not_one_hot: Tensor

    def __init__(
        self,
        num_bins: int = 15,
        *,
        outputs: Literal["logits", "probabilities"] = "logits",
        ignore_index: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        one_of("outputs", outputs, ("logits", "probabilities"))
        self.num_bins = whole_number("num_bins", num_bins, least=1)
        self.outputs, self.ignore_index = outputs, ignore_index
        for name in ("by_class", "by_answer"):
            self.add_state(name, torch.zeros(4, num_bins + 1, dtype=torch.int64), dist_reduce_fx="sum")
        self.add_state("not_one_hot", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, preds: Tensor, target: Tensor) -> None:
        if not target.numel():
            return
        if preds.numel() != target.numel() and preds.shape[:-1].numel() != target.numel():
            raise InputError(
                f"Outputs {tuple(preds.shape)} need their classes last and a label per row, not {tuple(target.shape)}."
            )
        outputs, labels = preds.detach().cpu().double(), target.detach().cpu().double()
        if self.ignore_index is not None:
            labels = labels.masked_fill(labels == self.ignore_index, IGNORED)
        if outputs.numel() != labels.numel():
            rows = Predictions(outputs.reshape(labels.numel(), -1), labels.flatten(), SingleLabel())
            self.by_class = self.by_class + self._sums(rows)
            return
        answers = Predictions(outputs.reshape(-1, 1), labels.reshape(-1, 1), MultiLabel())
        self.by_answer = self.by_answer + self._sums(answers)
        columns = outputs.shape[-1] if outputs.ndim > 1 else 1
        rows = Predictions(outputs.reshape(-1, columns), labels.reshape(-1, columns))
        if columns > 1 and are_distributions(rows.labels):
            self.by_class = self.by_class + self._sums(replace(rows, task=SingleLabel()))
        else:
            self.not_one_hot = self.not_one_hot + 1

    def _sums(self, rows: Predictions) -> Tensor:
        """By bin: rows, hits, and the two digits of confidence. The last bin has the rows without a prediction."""
        try:
            outputs, labels, known = rows.aligned
        except InputError as error:  # whose remedy names a callback's options
            raise InputError(f"{str(error).partition('. ')[0]}. To leave it out, name it as ignore_index=.") from error
        p, labels = outputs[known.flatten(), 0], labels[known]
        if self.outputs == "logits":
            p = two_sided(p).softmax(dim=1)
        elif p.shape[1] == 1:
            p = torch.cat([1 - p, p], dim=1)
        largest, top = p.max(dim=1)
        valid, confidence = largest.isfinite().numpy(), largest.nan_to_num(0, 0, 0).numpy()
        places = np.where(valid, bin_of(confidence, self.num_bins), self.num_bins)
        digits = np.divmod((confidence * _BASE**2).round(), _BASE)
        sums = [np.bincount(places, weights, self.num_bins + 1) for weights in (None, (top == labels).numpy(), *digits)]
        return torch.from_numpy(np.array(sums, dtype=np.int64)).to(self.by_class.device)

    def _figure(self, name: Literal["ece", "mce"]) -> Tensor:
        sums = (self.by_answer if self.not_one_hot else self.by_class).cpu().numpy()
        counts, hits, high, low = sums[:, :-1]
        bins = Bins(counts, high / _BASE + low / _BASE**2, hits)
        figures = at_worst({"ece": bins.ece(), "mce": bins.mce()}, sums[0, -1] / max(sums[0].sum(), 1))
        return as_figure(figures[name], self.by_class.device)


class ExpectedCalibrationError(_BinnedError):
    """The mean gap between confidence and accuracy over the bins, weighted by their sizes.

    >>> ece = ExpectedCalibrationError(10, outputs="probabilities")
    >>> round(ece(torch.tensor([[0.95, 0.05], [1.0, 0.0]]), torch.tensor([0, 1])).item(), 3)
    0.475
    """

    def compute(self) -> Tensor:
        return self._figure("ece")


class MaximumCalibrationError(_BinnedError):
    """The largest gap between confidence and accuracy in any bin."""

    def compute(self) -> Tensor:
        return self._figure("mce")
