"""One batch's logits and labels, and the per-sample targets computed from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_attrib.exceptions import InputError

Target = str | Callable[[Tensor, Tensor], Tensor]
TARGETS = ("margin", "loss", "log_prob")
# Each with the arguments that a per-sample loss must keep.
REGRESSION_LOSSES = {"mse_loss": (), "l1_loss": (), "smooth_l1_loss": ("beta",), "huber_loss": ("delta",)}
IGNORED = -100  # the label of what a loss leaves out
_LEAST = torch.finfo(torch.float32).tiny  # the gradient of its logarithm still fits a float32


@dataclass(frozen=True, eq=False)
class Predictions:
    """Logits and labels as the module's step had them, still attached to its graph.

    `loss_name` is the function that the step scored them with, and `loss_options` are those of its arguments that
    weigh or smooth a sample's loss.
    """

    logits: Tensor
    labels: Tensor
    loss_name: str | None = None
    loss_options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        logits, labels = (torch.cat([getattr(batch, name) for batch in batches]) for name in ("logits", "labels"))
        return replace(batches[0], logits=logits, labels=labels)

    def as_tensors(self) -> dict[str, Tensor]:
        """For a file: `logits`, `labels`, and the loss call as `loss.<function>` and `option.<argument>`."""
        given = {name: value for name, value in self.loss_options.items() if value is not None}
        options = {f"option.{name}": torch.as_tensor(value, dtype=torch.float64) for name, value in given.items()}
        loss = {f"loss.{self.loss_name}": torch.ones(())} if self.loss_name else {}
        return {"logits": self.logits, "labels": self.labels} | loss | options

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        loss = next((key.removeprefix("loss.") for key in tensors if key.startswith("loss.")), None)
        given = {key.removeprefix("option."): value for key, value in tensors.items() if key.startswith("option.")}
        options = {name: value if "weight" in name else value.item() for name, value in given.items()}
        return cls(tensors["logits"], tensors["labels"], loss, options)

    def classes(self) -> tuple[Tensor, Tensor]:
        """Float64 logits (batch, classes) and int64 labels (batch,). One logit z becomes the two classes (0, z)."""
        if self.loss_name in REGRESSION_LOSSES:
            raise InputError(
                f"The step computes {self.loss_name}, so there are no classes to take a margin or a probability of. "
                "Use target='loss' or a function (outputs, targets), with grad_dot or influence."
            )
        logits, labels = self.logits.double(), self.labels.to(self.logits.device)
        if labels.ndim == 2 and labels.shape[1] == 1:
            # As a multi-task model with one task has them.
            logits, labels = logits.squeeze(1) if logits.ndim == 3 else logits, labels[:, 0]
        if logits.ndim == 1 or logits.shape[1:] == (1,):
            logits = F.pad(logits.reshape(-1, 1), (1, 0))
        if logits.ndim != 2 or labels.shape != logits.shape[:1]:
            raise InputError(
                f"Logits of shape {tuple(self.logits.shape)} with labels of shape {tuple(self.labels.shape)} are not "
                "one class per sample. Choose what to score with extract=, or give a function as target=."
            )
        bad = (labels.long() < 0) | (labels.long() >= logits.shape[1]) | (labels != labels.long())
        if bad.any():
            raise InputError(
                f"The label {labels[bad][0].item()} is none of the classes 0 to {logits.shape[1] - 1}. Leave "
                "unlabelled samples out of the loader, or choose the right labels with extract=."
            )
        return logits, labels.long()

    def margin(self) -> Tensor:
        """The true logit minus the logsumexp of the others. Unlike a loss, it never rounds to 0 and ties.

        >>> Predictions(torch.tensor([[50.0, 10.0]]), torch.tensor([0])).margin()
        tensor([40.], dtype=torch.float64)
        """
        logits, labels = self.classes()
        others = logits.scatter(1, labels[:, None], -torch.inf)
        return logits.gather(1, labels[:, None])[:, 0] - others.logsumexp(dim=1)

    def log_prob(self) -> Tensor:
        return F.logsigmoid(self.margin())

    def loss(self) -> Tensor:
        """Each sample's loss, with the class weights and label smoothing of the module's own call."""
        if self.loss_name in REGRESSION_LOSSES:
            outputs, targets = (tensor.double().reshape(len(tensor), -1) for tensor in (self.logits, self.labels))
            return getattr(F, self.loss_name)(outputs, targets, reduction="none", **self.loss_options).mean(dim=1)
        logits, labels = self.classes()
        weight = self.loss_options.get("weight")
        if (positive := self.loss_options.get("pos_weight")) is not None:
            weight = F.pad(positive.reshape(1), (1, 0), value=1.0)
        weight = None if weight is None else weight.to(logits)
        if smoothing := self.loss_options.get("label_smoothing"):
            return F.cross_entropy(logits, labels, weight, reduction="none", label_smoothing=smoothing)
        return -self.log_prob() * (1 if weight is None else weight[labels])

    def target(self, target: Target) -> Tensor:
        """One value per sample, higher being better."""
        if isinstance(target, str):
            return -self.loss() if target == "loss" else getattr(self, target_name(target))()
        values = target(self.logits.double(), self.labels)
        if not isinstance(values, Tensor) or values.shape != self.logits.shape[:1]:
            raise InputError(
                f"The target function must return one value per sample, a tensor of shape ({len(self.logits)},), not "
                f"{getattr(values, 'shape', type(values).__name__)}. For a loss, use reduction='none'."
            )
        return values.double()


def are_probabilities(outputs: Tensor, *, exclusive: bool) -> bool:
    """Whether (rows, columns) outputs lie in [0, 1] and, for `exclusive` classes, each row sums to 1."""
    if (outputs < 0).any() or (outputs > 1).any():
        return False
    # As loose as a softmax in bfloat16 needs.
    return not exclusive or not ((outputs.sum(dim=1) - 1).abs() > 0.01).any()


def as_logits(probabilities: Tensor, *, exclusive: bool) -> Tensor:
    """Float64 logits of `exclusive` classes' probabilities, or else of separate probabilities of "yes".

    A probability of 0 is taken for one that underflowed, so margins and losses stay finite. A negative one gives NaN.

    >>> as_logits(torch.tensor([0.0, 0.5, 1.0]), exclusive=False).round().tolist()
    [-87.0, 0.0, 87.0]
    """

    def log(p: Tensor) -> Tensor:
        return p.where(p < 0, p.clamp_min(_LEAST)).log()

    wide = probabilities.double()
    return log(wide) if exclusive else log(wide) - log(1 - wide)


def target_name(target: Target) -> str:
    """The name under which a target is stored. An unknown one is refused."""
    if callable(target):
        return getattr(target, "__name__", type(target).__name__)
    if target not in TARGETS:
        raise InputError(f"There is no target {target!r}. Use {', '.join(TARGETS)} or a function (logits, labels).")
    return target
