"""ECE and MCE as torchmetrics objects."""

from typing import Any, Literal

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_attrib.exceptions import InputError
from lit_attrib.metrics.calibration import Bins
from lit_attrib.options import whole_number
from lit_attrib.storage.table import two_sided


class _BinnedError(Metric):
    """Top-label calibration over `num_bins` equal bins, summed in float64.

    `update` takes (batch, ..., classes) outputs, or one per sample for a binary model, and labels. `outputs` says
    what they are; it is never guessed from their range. Negative labels and rows with a NaN are left out.
    """

    higher_is_better = False
    is_differentiable = False
    full_state_update = False
    counts: Tensor
    confidence_sums: Tensor
    correct_counts: Tensor

    def __init__(
        self, num_bins: int = 15, *, outputs: Literal["logits", "probabilities"] = "logits", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if outputs not in ("logits", "probabilities"):
            raise InputError(f"outputs must be 'logits' or 'probabilities', not {outputs!r}.")
        self.num_bins, self.outputs = whole_number("num_bins", num_bins, least=1), outputs
        for name in ("counts", "confidence_sums", "correct_counts"):
            dtype = torch.float64 if name == "confidence_sums" else torch.int64
            self.add_state(name, torch.zeros(num_bins, dtype=dtype), dist_reduce_fx="sum")

    def update(self, preds: Tensor, target: Tensor) -> None:
        if not target.numel():
            return
        if preds.numel() != target.numel() and preds.shape[:-1].numel() != target.numel():
            raise InputError(
                f"Outputs {tuple(preds.shape)} need their classes last and a label per row, not {tuple(target.shape)}."
            )
        p, target = preds.detach().double().reshape(target.numel(), -1), target.flatten().long()
        if self.outputs == "logits":
            p = two_sided(p).softmax(dim=1)
        elif p.shape[1] == 1:
            p = torch.cat([1 - p, p], dim=1)
        confidence, top = p.max(dim=1)
        counted = (target >= 0) & ~confidence.isnan()
        bins = Bins.equal_width(
            confidence[counted].cpu().numpy(), (top == target)[counted].cpu().numpy(), self.num_bins
        )
        self.counts = self.counts + self.counts.new_tensor(bins.counts)
        self.confidence_sums = self.confidence_sums + self.confidence_sums.new_tensor(bins.confidence_sums)
        self.correct_counts = self.correct_counts + self.counts.new_tensor(bins.correct_sums)

    def _bins(self) -> Bins:
        return Bins(*(state.cpu().numpy() for state in (self.counts, self.confidence_sums, self.correct_counts)))


class ExpectedCalibrationError(_BinnedError):
    """The mean gap between confidence and accuracy over the bins, weighted by their sizes.

    >>> ece = ExpectedCalibrationError(10, outputs="probabilities")
    >>> round(ece(torch.tensor([[0.95, 0.05], [1.0, 0.0]]), torch.tensor([0, 1])).item(), 3)
    0.475
    """

    def compute(self) -> Tensor:
        return self.confidence_sums.new_tensor(self._bins().ece())


class MaximumCalibrationError(_BinnedError):
    """The largest gap between confidence and accuracy in any bin."""

    def compute(self) -> Tensor:
        return self.confidence_sums.new_tensor(self._bins().mce())
