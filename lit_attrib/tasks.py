"""What a model predicts, and one batch of its predictions.

Models lay their outputs and labels out in many ways. The reader of a step decides once which task they belong to, and
every feature then works on one layout: outputs of shape (batch, positions, columns). A model with one answer for each
sample has one position, and tokens and pixels are positions. A cell is what one label is about: a position, or for
multi-label models and regression one column of it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_attrib.exceptions import InputError

USE_EXTRACT = "Pass extract=, a function (module, batch, step_output) -> (logits, labels)."
# Each with the arguments that a per-sample loss must keep.
REGRESSION_LOSSES = {
    "mse_loss": (),
    "l1_loss": (),
    "smooth_l1_loss": ("beta",),
    "huber_loss": ("delta",),
    "gaussian_nll_loss": ("full", "eps"),
}
BINARY_LOSSES = ("binary_cross_entropy", "binary_cross_entropy_with_logits")
IGNORED = -100  # the label of what a loss leaves out
_LEAST = torch.finfo(torch.float32).tiny  # the gradient of its logarithm still fits a float32

Kind = Literal["classes", "multilabel", "regression", "tokens", "pixels"]
KINDS: dict[Kind, str] = {
    "classes": "classification",
    "multilabel": "multi-label classification",
    "regression": "regression",
    "tokens": "token prediction",
    "pixels": "segmentation",
}


class Task(Protocol):
    """Outputs are (..., columns). Labels have that shape too, or lack the last axis if they name a class."""

    @property
    def name(self) -> str: ...

    def decide(self, outputs: Tensor, threshold: float = 0.5) -> Tensor:
        """The model's answers, shaped like the labels."""

    def margin(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """How far each answer is on the right side."""

    def read_labels(self, labels: Tensor, columns: int) -> tuple[Tensor, Tensor]:
        """A step's labels (batch, positions, 1 or columns) in this task's form, and which of them are known."""


@dataclass(frozen=True)
class SingleLabel:
    """One class for each position. A binary model has one column, the logit of class 1."""

    binary: bool = False

    @property
    def name(self) -> str:
        return "binary" if self.binary else "multiclass"

    def decide(self, outputs: Tensor, threshold: float = 0.5) -> Tensor:
        return MultiLabel().decide(outputs, threshold)[..., 0] if self.binary else outputs.argmax(dim=-1)

    def margin(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The true logit minus the logsumexp of the others. Unlike a loss, it never rounds to 0 and ties.

        >>> SingleLabel().margin(torch.tensor([[50.0, 10.0]]), torch.tensor([0]))
        tensor([40.])
        """
        logits, own = two_sided(outputs), labels[..., None]
        return logits.gather(-1, own)[..., 0] - logits.scatter(-1, own, -torch.inf).logsumexp(dim=-1)

    def read_labels(self, labels: Tensor, columns: int) -> tuple[Tensor, Tensor]:
        if self.binary:
            answers, known = MultiLabel().read_labels(labels, columns)
            return answers[..., 0], known[..., 0]
        if labels.shape[-1] > 1:  # one-hot or smoothed
            return labels.argmax(dim=-1), labels.sum(dim=-1) > 0
        labels = labels[..., 0]
        known = labels >= 0  # which NaN is not
        require_classes(labels, known & ((labels.long() >= columns) | (labels != labels.long())), columns)
        return labels.long().where(known, 0), known


@dataclass(frozen=True)
class MultiLabel:
    """A yes or no for each column."""

    name = "multilabel"

    def decide(self, outputs: Tensor, threshold: float = 0.5) -> Tensor:
        # The slack keeps a probability that is exactly the threshold from crossing it by way of its logit.
        return (widened(outputs).sigmoid() > threshold + 1e-15).long()

    def margin(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return outputs * (2 * labels - 1)

    def read_labels(self, labels: Tensor, columns: int) -> tuple[Tensor, Tensor]:
        """A smoothed label counts as the answer that it is nearer to."""
        require_classes(labels, labels > 1, 2)
        return (labels > 0.5).long(), (labels >= 0) & (labels != 0.5)


@dataclass(frozen=True)
class Regression:
    """A number for each column."""

    name = "regression"

    def decide(self, outputs: Tensor, threshold: float = 0.5) -> Tensor:
        return outputs

    def margin(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Minus the absolute error."""
        return -(outputs - labels).abs()

    def read_labels(self, labels: Tensor, columns: int) -> tuple[Tensor, Tensor]:
        known = ~labels.isnan()
        return labels.where(known, 0), known


TASKS: dict[str, Task] = {
    task.name: task for task in (SingleLabel(), SingleLabel(binary=True), MultiLabel(), Regression())
}


class Aligned(NamedTuple):
    outputs: Tensor  # (batch, positions, columns)
    labels: Tensor  # (batch, positions) if they name a class, else like the outputs; 0 where unknown
    mask: Tensor  # like the labels: which are known


@dataclass(frozen=True, eq=False)
class Predictions:
    """Logits and labels as the module's step had them, still attached to its graph.

    Attributes:
        task: None if their shapes fit no task. A target function of the user's can still score them.
        loss_name: The function that the step scored them with, if it is one of torch's that we know.
        loss_options: Those arguments of that call which weigh or smooth a sample's loss.
        ignored_class: The class that it was told to leave out.
        may_be_probabilities: False if the step was seen to make logits. Otherwise the values have to tell.
        pre_activation: The output of the last layer that `logits` came from, for the whole of their batch.
        variance: Shaped like `logits`, if a regression gives one.
    """

    logits: Tensor
    labels: Tensor
    task: Task | None = None
    loss_name: str | None = None
    loss_options: Mapping[str, Any] = field(default_factory=dict)
    ignored_class: int | None = None
    may_be_probabilities: bool = True
    pre_activation: Tensor | None = None
    variance: Tensor | None = None

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """Sequences that were padded to different lengths are padded further, with unknown labels."""
        first, unknown = batches[0], torch.nan if isinstance(batches[0].task, Regression) else IGNORED
        logits, labels = joined([one.logits for one in batches], 0), joined([one.labels for one in batches], unknown)
        variances = [one.variance for one in batches if one.variance is not None]
        variance = joined(variances, 1) if variances else None
        return replace(first, logits=logits, labels=labels, pre_activation=None, variance=variance)

    def __getitem__(self, rows: slice | Tensor) -> Self:
        variance = None if self.variance is None else self.variance[rows]
        return replace(self, logits=self.logits[rows], labels=self.labels[rows], variance=variance)

    def __len__(self) -> int:
        return len(self.logits)

    def with_task(self, *, exclusive: bool = False, squashed: bool = False, of_images: bool = False) -> Self:
        """With the task that the loss call and the shapes show.

        Args:
            exclusive: Whether the step took a softmax or an argmax of the logits, so that labels may be one-hot.
            squashed: Whether it took their sigmoid, so that labels between 0 and 1 are smoothed answers.
            of_images: Whether logits with three axes are a mask for each image, rather than labels for each token.
        """
        try:
            outputs, labels = self.by_position()
        except InputError:
            return self
        columns = outputs.shape[-1]
        if self.loss_name in REGRESSION_LOSSES:
            return replace(self, task=Regression())
        if labels.shape[-1] < columns or self.loss_name == "cross_entropy":
            return replace(self, task=SingleLabel())
        if self.loss_name is None:
            totals, exclusive = labels.float().sum(dim=-1), exclusive or (bool(self.grid) and not squashed)
            if exclusive and columns > 1 and ((totals - 1).abs().le(0.01) | (totals == 0)).all():
                return replace(self, task=SingleLabel())
            if not squashed and labels.is_floating_point() and labels.nan_to_num().frac().any():
                return replace(self, task=Regression())
        binary = columns == 1 or (of_images and self.logits.ndim == 3)
        return replace(self, task=SingleLabel(binary=True) if binary else MultiLabel())

    @property
    def kind(self) -> Kind:
        if isinstance(self.task, SingleLabel):
            return "classes" if self.positions == 1 else "pixels" if self.grid else "tokens"
        return "regression" if isinstance(self.task, Regression) else "multilabel"

    @property
    def positions(self) -> int:
        return self.by_position()[0].shape[1]

    @property
    def grid(self) -> tuple[int, ...]:
        """The height and width, or the sides of the volume, if the positions are pixels."""
        maps = self._maps()
        return () if maps is None or maps.shape[2:].numel() == 1 else tuple(maps.shape[2:])

    @cached_property
    def aligned(self) -> Aligned:
        outputs, labels = self.by_position()
        assert self.task is not None
        return Aligned(outputs, *self.task.read_labels(labels.to(outputs.device), outputs.shape[-1]))

    def per_sample(self) -> Aligned:
        """For what needs one class for each sample: float64 logits (batch, classes), with both of a binary model's."""
        outputs, labels, mask = self.aligned
        require_kind(self.kind, ["classes"], "This", "Choose what to score with extract=.")
        logits = two_sided(widened(outputs[:, 0]))
        return Aligned(logits, labels[:, 0].to(logits.device), mask[:, 0].to(logits.device))

    def margins(self) -> Tensor:
        """One for each cell, shaped like the aligned labels."""
        outputs, labels, _ = self.aligned
        assert self.task is not None
        # A language model's logits would not fit in memory again at twice their size.
        outputs = widened(outputs) if outputs.shape[1] == 1 else in_full_precision(outputs)
        return widened(self.task.margin(outputs, labels.to(outputs.device)))

    def margin(self) -> Tensor:
        """For each sample, the mean over its labelled cells. NaN if it has none."""
        return masked_mean(self.margins(), self.aligned.mask)

    def as_tensors(self) -> dict[str, Tensor]:
        """For a file: `logits`, `labels`, `task.<name>`, and the loss as `loss.<function>` and `option.<argument>`."""
        given = {name: value for name, value in self.loss_options.items() if value is not None}
        options = {
            f"option.{name}": torch.as_tensor(value, dtype=torch.float64, device="cpu") for name, value in given.items()
        }
        names = {"loss": self.loss_name, "task": self.task and self.task.name}
        marks = {f"{kind}.{name}": torch.ones(()) for kind, name in names.items() if name}
        variance = {} if self.variance is None else {"variance": self.variance}
        return {"logits": self.logits, "labels": self.labels} | variance | marks | options

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        def under(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

        options = {name: value if "weight" in name else value.item() for name, value in under("option.").items()}
        task = next(map(TASKS.get, under("task.")), None)
        predictions = cls(tensors["logits"], tensors["labels"], task, next(iter(under("loss.")), None), options)
        predictions = replace(predictions, variance=tensors.get("variance"))
        return predictions if task else predictions.with_task()

    @property
    def _shapes(self) -> str:
        return f"Logits {tuple(self.logits.shape)} with labels {tuple(self.labels.shape)}"

    def by_position(self) -> tuple[Tensor, Tensor]:
        """Outputs (batch, positions, columns), and labels (batch, positions, 1 or columns)."""
        outputs, labels = self.logits, self.labels
        if (maps := self._maps()) is not None:
            if labels.shape not in (maps.shape, maps[:, :1].shape, maps[:, 0].shape, outputs.shape):
                raise InputError(f"{self._shapes} fit no task. {USE_EXTRACT}")
            return maps.flatten(2).mT, labels.reshape(len(maps), -1, maps.shape[2:].numel()).mT
        if outputs.ndim == 1:
            outputs = outputs[:, None]
        if labels.shape not in (outputs.shape, (*outputs.shape[:-1], 1)):
            if outputs.ndim == 3 and labels.shape == outputs.shape[::2] != outputs.shape[:-1]:
                outputs = outputs.movedim(1, -1)
            labels = labels[..., None]
        if not outputs.ndim or labels.shape[:-1] != outputs.shape[:-1]:
            raise InputError(f"{self._shapes} fit no task. {USE_EXTRACT}")
        return (outputs, labels) if outputs.ndim == 3 else (outputs[:, None], labels[:, None])

    def _maps(self) -> Tensor | None:
        """The logits as (batch, columns, height, width), if they are such maps."""
        logits, labels = self.logits, self.labels
        if logits.ndim == 3:
            is_mask = self.task == SingleLabel(binary=True) and min(logits.shape[1:]) > 1
            return logits[:, None] if is_mask else None
        if logits.ndim < 3:
            return None
        channels_last = (
            labels.shape == logits.shape[:-1] != logits[:, 0].shape or logits.shape[-1] == 1 < logits.shape[2]
        )
        return logits.movedim(-1, 1) if channels_last else logits


def require_kind(kind: Kind, kinds: Sequence[Kind], feature: str, remedy: str) -> None:
    """Refuse a task that `feature` makes no sense for."""
    if kind not in kinds:
        *others, last = ["one class per sample"] if list(kinds) == ["classes"] else [KINDS[one] for one in kinds]
        needs = f"{', '.join(others)} or {last}" if others else last
        raise InputError(f"{feature} needs {needs}, and the task is {KINDS[kind]}. {remedy}")


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """For each sample, the mean of its `values` in `mask`. NaN if it has none.

    >>> masked_mean(torch.tensor([[1.0, 3.0, 9.0]]), torch.tensor([[True, True, False]]))
    tensor([2.])
    """
    mask = mask.to(values.device).flatten(1)
    counts = mask.sum(dim=1)
    return (values.flatten(1).where(mask, 0).sum(dim=1) / counts.clamp(min=1)).where(counts > 0, torch.nan)


def joined(parts: Sequence[Tensor], fill: float) -> Tensor:
    """Concatenated, after padding the ends of their other axes to the longest."""
    if len({part.shape[1:] for part in parts}) == 1:
        return torch.cat(list(parts))
    sides = [max(lengths) for lengths in zip(*(part.shape[1:] for part in parts), strict=True)]
    signed = parts[0] if parts[0].is_signed() else parts[0].long()
    whole, start = signed.new_full((sum(map(len, parts)), *sides), fill), 0
    for part in parts:
        whole[slice(start, start := start + len(part)), *map(slice, part.shape[1:])] = part
    return whole


def in_full_precision(tensor: Tensor) -> Tensor:
    """In at least float32."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def widened(tensor: Tensor) -> Tensor:
    """In float64, which for a device that has none, such as Apple's, means on the CPU."""
    try:
        return tensor.double()
    except TypeError:
        return tensor.cpu().double()


def two_sided(logits: Tensor) -> Tensor:
    """One logit z as the two classes (0, z); more stay as they are."""
    return F.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits


def are_probabilities(outputs: Tensor, *, exclusive: bool) -> bool:
    """Whether (..., columns) outputs lie in [0, 1] and, for `exclusive` classes, each row sums to 1 within rounding."""
    if (outputs < 0).any() or (outputs > 1).any():
        return False
    if not exclusive:
        return True
    # A softmax in bfloat16 needs the first term. Numbers saved with few decimals may each be off by half the last.
    decimals = next((n for n in range(1, 5) if ((outputs * 10**n + 0.5) % 1 - 0.5).abs().nan_to_num().max() < 0.01), 9)
    slack = min(0.01 + outputs.shape[-1] * 0.5 * 10.0**-decimals, 0.5)
    totals = outputs.sum(dim=-1)
    # Rounding errors cancel over many rows, which keeps a few small logits from passing for probabilities.
    return not ((totals - 1).abs() > slack).any() and not (totals.nanmean() - 1).abs() > max(0.01, slack / 2)


def as_logits(probabilities: Tensor, *, exclusive: bool) -> Tensor:
    """Float64 logits of `exclusive` classes' probabilities, or else of separate probabilities of "yes".

    A probability of 0 is taken for one that underflowed, so margins and losses stay finite. A negative one gives NaN.

    >>> as_logits(torch.tensor([0.0, 0.5, 1.0]), exclusive=False).round().tolist()
    [-87.0, 0.0, 87.0]
    """

    def log(p: Tensor) -> Tensor:
        return p.where(p < 0, p.clamp_min(_LEAST)).log()

    wide = widened(probabilities)
    return log(wide) if exclusive else log(wide) - log(1 - wide)


def require_classes(labels: Tensor, bad: Tensor, classes: int) -> None:
    """Refuse the labels at `bad`."""
    if bad.any():
        raise InputError(
            f"The label {labels[bad][0].item():g} is none of the model's classes 0 to {classes - 1}. Name it as the "
            "loss's or the callback's ignore_index=, leave its loader out with dataloaders=, or choose other "
            "labels with extract=."
        )
