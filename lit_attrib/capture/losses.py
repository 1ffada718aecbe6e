"""The training objective, sample by sample, and the targets that are measured on queries.

The loss is the training step's own. A closed form stands in for it only where it is shown to be the same.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_attrib.capture.evaluator import Evaluator, depends_on_batch
from lit_attrib.capture.hooks import overrides
from lit_attrib.capture.reader import distinct_calls
from lit_attrib.capture.sources import Source
from lit_attrib.capture.watch import StepWatch
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.isolation import rng_state, seeded
from lit_attrib.samples.batches import leaves
from lit_attrib.samples.samples import Batch, Samples
from lit_attrib.storage.describe import digest
from lit_attrib.tasks import REGRESSION_LOSSES, Predictions, Regression, SingleLabel, in_full_precision, widened

PerSample = Callable[[Tensor, Tensor], Tensor]  # from (outputs, labels) to (batch,)
USE_LOSS = "Pass loss=, a function (outputs, labels) -> one loss per sample."
_REDUCTIONS = ("mean", "mean of the labelled", "weighted mean", "sum", "mean of the cells")
_COUPLED = (
    "The training loss compares the samples of a batch with each other, so no sample has a loss of its own. "
    f"The scores hold for this batch size and order only. {USE_LOSS}"
)
_PROBES = 8
_ROUNDING = 1e-5  # the share by which rounding alone may move a loss
_SEEDS = 6  # a step may mix only some of its batches


class Scored(NamedTuple):
    """One batch under a loss."""

    heads: list[Tensor]  # the model's outputs that were scored, with a row for each of the batch's, its lead included
    values: Tensor  # for the batch's own samples


class Loss(Protocol):
    """A batch's loss is `scale` times the mean of its samples' losses, plus any penalty on the weights.

    Attributes:
        evaluator: What runs the module for it.
        description: For the scores' details.
        caveats: Why it is not exactly what was trained on.
        decay: The weight decay that the penalty amounts to.
    """

    evaluator: Evaluator
    description: str
    caveats: list[str]
    decay: float

    @property
    def scale(self) -> float: ...

    @property
    def is_cross_entropy(self) -> bool:
        """Whether it is known to be that of one class per sample, whatever its weights, smoothing and soft labels."""

    def arranged(self, samples: Samples, *, apart: bool = False) -> Samples:
        """`samples` in the batches that `score` takes. Unless they are `apart`, only the sum of `values` may count."""

    def score(self, batch: Batch) -> Scored: ...

    def per_sample(self, content: Any) -> Tensor:
        """The differentiable loss of each sample in a batch as the user's loader gives it."""


def named_loss(predictions: Predictions) -> Tensor:
    """Each sample's cross-entropy or regression error, with the options of the step's call. 0 if it has no label.

    Cross-entropies are summed over a sample's cells, so that padding changes nothing. Errors are averaged.
    """
    options = predictions.loss_options
    if predictions.loss_name in REGRESSION_LOSSES:
        outputs, targets = (widened(part).reshape(len(part), -1) for part in (predictions.logits, predictions.labels))
        given = [] if predictions.variance is None else [widened(predictions.variance).reshape(outputs.shape)]
        targets, known = Regression().read_labels(targets.to(outputs), outputs.shape[1])
        errors = getattr(F, predictions.loss_name)(outputs, targets, *given, reduction="none", **options)
        return errors.where(known, 0).mean(dim=1)
    if isinstance(predictions.task, Regression):
        raise InputError("The step calls no squared, absolute or Huber error. Use target='step_loss', or a function.")
    if predictions.kind != "classes":
        return cell_losses(predictions).flatten(1).sum(dim=1)
    logits, labels, known = predictions.per_sample()
    weight = options.get("weight")
    if (positive := options.get("pos_weight")) is not None:
        weight = F.pad(positive.reshape(1), (1, 0), value=1.0)
    weight = torch.ones_like(logits[0]) if weight is None else widened(weight).to(logits)
    smoothing, shares = options.get("label_smoothing") or 0, _soft_labels(predictions, logits)
    if shares is None and not smoothing:  # by way of the margin, which does not round to 0
        return (-F.logsigmoid(SingleLabel().margin(logits, labels)) * weight[labels]).where(known, 0)
    shares = F.one_hot(labels, logits.shape[1]) * known[:, None].to(logits) if shares is None else shares
    shares = (1 - smoothing) * shares + smoothing * shares.sum(dim=1, keepdim=True) / logits.shape[1]
    return -(weight * shares * logits.log_softmax(dim=1).where(shares > 0, 0)).sum(dim=1)


def cell_losses(predictions: Predictions) -> Tensor:
    """The cross-entropy of each token, pixel or label, shaped like the aligned labels. 0 where there is none."""
    (outputs, labels, known), options = predictions.aligned, predictions.loss_options
    outputs = in_full_precision(outputs)
    given = predictions.by_position()[1]
    weight = options.get("weight", options.get("pos_weight"))
    weight = None if weight is None else weight.to(outputs).flatten()
    if predictions.task == SingleLabel():
        targets = given.to(outputs) if given.shape == outputs.shape else labels
        smoothing = options.get("label_smoothing") or 0.0
        flat = outputs.flatten(0, 1), targets.flatten(0, 1)
        losses = F.cross_entropy(*flat, weight, reduction="none", label_smoothing=smoothing)
    else:
        targets = given.to(outputs).nan_to_num().clamp(min=0)
        losses = F.binary_cross_entropy_with_logits(outputs, targets, reduction="none", pos_weight=weight)
    return widened(losses.reshape(labels.shape).where(known, 0))


def _soft_labels(predictions: Predictions, logits: Tensor) -> Tensor | None:
    """Each class's share of each label, unless labels name a class."""
    if not predictions.labels.is_floating_point():
        return None
    given = widened(predictions.labels).to(logits).reshape(len(logits), -1)
    if predictions.task == SingleLabel(binary=True):
        return torch.cat([1 - given, given], dim=1).where(given >= 0, 0)
    return given.where(given >= 0, 0) if given.shape == logits.shape else None


def per_sample_values(function: PerSample, predictions: Predictions, name: str) -> Tensor:
    """Call the user's function, which they gave as the argument `name`."""
    outputs = widened(predictions.logits)
    values = function(outputs, predictions.labels.to(outputs.device))
    if not isinstance(values, Tensor) or values.shape != (len(predictions),):
        raise InputError(
            f"The {name} function must return one value per sample, a tensor of shape ({len(predictions)},), not "
            f"{getattr(values, 'shape', type(values).__name__)}. For a loss, use reduction='none'."
        )
    return widened(values)


@dataclass
class OutputLoss:
    """A function of each sample's outputs and label: a closed form, or the user's own."""

    evaluator: Evaluator
    description: str
    function: Callable[[Predictions], Tensor] = named_loss
    is_cross_entropy: bool = False
    scale: float = 1.0
    decay: float = 0.0
    caveats: list[str] = field(default_factory=list)

    def arranged(self, samples: Samples, *, apart: bool = False) -> Samples:
        return samples

    def score(self, batch: Batch) -> Scored:
        predictions = self.evaluator.predict_rows(batch)
        assert predictions.pre_activation is not None
        spread = (
            [] if predictions.variance is None or not predictions.variance.requires_grad else [predictions.variance]
        )
        return Scored([predictions.pre_activation, *spread], self.function(predictions))

    def per_sample(self, content: Any) -> Tensor:
        return self.function(self.evaluator.predict(content))


class StepLoss:
    """Whatever the training step returns, differentiated as it is.

    A step divides its samples' losses by their number, or by the sum of their weights, so a sample's part in it
    depends on its batch. Each batch therefore gets the same companion in front. How much the companion's gradient has
    shrunk shows the divisor, whatever it is, and the loss is multiplied by it.

    A loss that is `coupled`, such as a contrastive one, is no sum over samples. It is taken on the batches as they
    are, and a sample's part is what flows back through its own row of the module's outputs.
    """

    is_cross_entropy, decay = False, 0.0

    def __init__(self, evaluator: Evaluator, train: Samples, description: str, *, coupled: bool = False) -> None:
        self.evaluator, self.description, self._train, self._coupled = evaluator, description, train, coupled
        self._companion: int | None = None
        self._version = -1  # of the weights that it was chosen for, since its gradient may vanish under others
        self._unit, self._sums = 1.0, False
        self._own_part: tuple[Tensor, dict[Tensor, Tensor]] | None = None
        self._places: dict[str, slice] = {}
        if coupled or self._compares_samples():
            self._coupled, self._companion = True, None
        self.caveats = [_COUPLED] if self._coupled else []

    @property
    def scale(self) -> float:
        return self._train.batch_size if self._sums else 1

    def arranged(self, samples: Samples, *, apart: bool = False) -> Samples:
        if self._coupled:
            return samples
        if self._version != self.evaluator.weights_version:
            self._version, self._own_part = self.evaluator.weights_version, None
            self._choose_companion()
        size = 1 if apart or self._companion is None else samples.batch_size
        if size == 1:
            self._measure_companion()
        return samples.changed(companion=self._companion, batch_size=size)

    def score(self, batch: Batch) -> Scored:
        loss, heads = self._run(batch)
        own = batch.size - batch.lead
        if self._companion is not None:
            loss = widened(loss) * self._unit / _pulls(loss, heads)[0]
            loss = loss - self._companions_part() if own == 1 and self._own_part else loss
        return Scored(heads, widened(loss).expand(own) / (1 if self._coupled else own))

    def per_sample(self, content: Any) -> Tensor:
        self._places = self._places or {digest(leaves(batch.content)): batch.rows for batch in self._train.batches()}
        if (rows := self._places.get(digest(leaves(content)))) is None:
            raise InputError(f"This loss can be taken only of the batches of problem.train, as they come. {USE_LOSS}")
        apart = self.arranged(self._train.select(rows), apart=True)
        with torch.enable_grad():
            return torch.cat([self.score(batch).values for batch in apart.batches()])

    @torch.enable_grad()
    def _measure_companion(self) -> None:
        """Measure the companion's own loss and gradient, to take them out of a batch with one other sample."""
        if self._companion is None or self._own_part is not None:
            return
        loss, heads = self._run(self._of_companion(2))
        half = widened(loss) * self._unit / _pulls(loss, heads)[0] / 2
        weights = [p for p in self.evaluator.module.parameters() if p.requires_grad]
        gradients = zip(weights, torch.autograd.grad(half, weights, allow_unused=True), strict=True)
        self._own_part = half.detach(), {weight: gradient for weight, gradient in gradients if gradient is not None}

    def _companions_part(self) -> Tensor:
        assert self._own_part is not None
        value, gradients = self._own_part
        moves = (((p - p.detach()) * gradient).sum() for p, gradient in gradients.items() if p.requires_grad)
        return value + widened(sum(moves, torch.zeros(()))).to(value)

    def _run(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        loss, watch = self.evaluator.returned_loss(batch)
        return loss, _heads(loss, watch, of_layers=self._coupled)

    def _measured(self, samples: Samples) -> Iterator[tuple[Batch, Tensor]]:
        for batch in samples.batches():
            with torch.enable_grad():
                loss, heads = self._run(batch)
                if any(head.isnan().any() for head in heads):
                    rows = torch.cat([head.flatten(1) for head in heads], dim=1)[batch.lead :]
                    require_numbers(rows, samples.indices[batch.rows])
                yield batch, _pulls(loss, heads)

    def _of_companion(self, copies: int) -> Batch:
        return next(self._train.changed(indices=torch.tensor([self._companion] * copies), batch_size=copies).batches())

    def _choose_companion(self) -> None:
        """The sample with the largest gradient, which rounding disturbs least."""
        train, self._companion = self._train, None
        pulls = torch.cat([pulls[batch.lead :] for batch, pulls in self._measured(train)]).nan_to_num()
        if train.batch_size == 1 or not pulls.any():  # then the step's own loss is each sample's
            return
        self._companion = int(train.indices[pulls.argmax()])
        with torch.enable_grad():
            two, four = (float(_pulls(*self._run(self._of_companion(copies)))[0]) for copies in (2, 4))
        self._sums, self._unit = two < 1.4 * four, two**2 / four
        if not self._sums:
            # The divisors are in units of the companion's weight. Their mean makes them the same for any companion.
            accompanied = self._measured(train.changed(companion=self._companion))
            weights = sum(self._unit / float(pulls[0]) - 1 for _, pulls in accompanied) / len(train)
            self._unit /= weights if weights > 0 else 1

    def _compares_samples(self) -> bool:
        probes = self.arranged(self._train.spread(_PROBES))
        if self._companion is None or len(probes) < 3 or probes.batch_size < 2:
            return False
        pairs = (probes.select(rows).in_batches_of(2) for rows in ([0, 1], [0, -1]))
        first, second = (next(self._measured(pair))[1] for pair in pairs)
        return not math.isclose(first[1] / first[0], second[1] / second[0], rel_tol=0.02, abs_tol=1e-3)


def read_loss(evaluator: Evaluator, source: Source, train: Samples, given: PerSample | None = None) -> Loss:
    """The loss that the module of `evaluator` was trained by, on the samples `train`, unless one is `given`."""
    if not any(parameter.requires_grad for parameter in evaluator.module.parameters()):
        raise InputError("The module has no parameter that requires a gradient. Call unfreeze() on it.")
    if given is not None or not overrides(evaluator.module, "training_step"):
        return _of_evaluation(evaluator, train, given)
    probes, failure = train.spread(min(_PROBES, max(2, train.batch_size))), None
    mixes_anyway = depends_on_batch(lambda batch: evaluator.predict_rows(batch).logits, train)
    for training in (True, False):
        step = evaluator.for_training_step(source, training=training)
        try:
            repeatable = _is_repeatable(step, probes)
            plain = repeatable and (mixes_anyway or not _mixes(step, train))
        except Exception as error:
            failure = error
            continue
        _freeze_the_untracked(step, probes)
        if plain:
            return _closed_form(step, train, probes) or StepLoss(step, train, "the training step's own")
        failure = None
    if failure is not None:
        raise InputError(f"The training loss cannot be read ({one_line(failure)}). {USE_LOSS}") from failure
    if repeatable and not _mixes(step, train, of_layers=True):
        return StepLoss(step, train, "the training step's own", coupled=True)
    return _without_mixing(step, evaluator, train, probes)


def require_numbers(outputs: Tensor, indices: Tensor) -> None:
    broken = outputs.reshape(len(outputs), -1).amax(dim=1).isnan().cpu()
    if broken.any():
        raise InputError(
            f"The module's output is NaN for the training sample at index {int(indices[broken][0])}, which would "
            "spoil every score. Mend that sample or the weights, or leave it out of the loader."
        )


def _of_evaluation(evaluator: Evaluator, train: Samples, given: PerSample | None) -> OutputLoss:
    predictions = _checked_predictions(evaluator, train)
    if given is not None:
        return OutputLoss(evaluator, "given as loss=", lambda batch: per_sample_values(given, batch, "loss"))
    if predictions.loss_name is None:
        raise InputError(f"The module has no training_step, and its {evaluator.step_name} calls no loss. {USE_LOSS}")
    description = f"the {predictions.loss_name} of {evaluator.step_name}, since there is no training_step"
    return OutputLoss(evaluator, description, is_cross_entropy=predictions.kind == "classes")


@torch.no_grad()
def _checked_predictions(evaluator: Evaluator, train: Samples) -> Predictions:
    """Those of the last batch, once all are seen to be numbers."""
    for batch, predictions in zip(train.batches(), evaluator.predictions(train), strict=True):
        require_numbers(predictions.logits, train.indices[batch.rows])
    return predictions


def _freeze_the_untracked(step: Evaluator, probes: Samples) -> None:
    """Freeze the layers that the step runs only under `no_grad`, as many do with a backbone."""
    tracked: dict[nn.Module, bool] = {}

    def note(layer: nn.Module, inputs: Any) -> None:
        tracked[layer] = tracked.get(layer, False) or torch.is_grad_enabled()

    batch = next(probes.batches())
    with ExitStack() as hooks, torch.enable_grad():
        for layer in step.module.modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_pre_hook(note))
        loss, _ = step.loss_of(batch.content, 0, batch.size)
    weights = [p for layer, seen in tracked.items() if not seen for p in layer.parameters() if p.requires_grad]
    if weights and loss.requires_grad:
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights, allow_unused=True), strict=True):
            weight.requires_grad_(gradient is not None)
        step.begin()


def _is_repeatable(step: Evaluator, samples: Samples, *, rounding: float = 0) -> bool:
    """`rounding` is the share by which the random numbers that it draws may move the loss."""
    losses = []
    for seed in range(_SEEDS):
        with seeded(seed), torch.no_grad():
            before, batch = rng_state(), next(samples.batches())
            losses.append(float(step.returned_loss(batch)[0]))
            if not (draws := rng_state() != before) and seed:  # one repeat, for a generator of the module's own
                break
    # Dropout inside attention may move the loss no more than a GPU's rounding does.
    tolerance = rounding if draws else _ROUNDING
    return all(math.isclose(loss, losses[0], rel_tol=tolerance) or math.isnan(loss) for loss in losses)


def _mixes(step: Evaluator, samples: Samples, *, of_layers: bool = False) -> bool:
    def outputs(batch: Batch) -> Tensor:
        with torch.enable_grad():
            return _heads(*step.returned_loss(batch), of_layers=of_layers)[0].detach()

    return depends_on_batch(outputs, samples)


def _closed_form(step: Evaluator, train: Samples, probes: Samples) -> OutputLoss | None:
    """The step's one loss call, if the step returns its mean or its sum on every batch, but for one constant."""
    measured = []
    step.begin()
    if not _scores_its_logits(step, next(probes.batches())):
        return None
    # Two probes of different sizes tell a mean from a sum, even if the data is a single batch.
    for samples in (train, probes, probes.select(slice(len(probes) // 2, None))):
        for batch in samples.batches():
            with torch.no_grad():
                loss, watch = step.returned_loss(batch)
            if (call := _the_call(watch)) is None:
                return None
            require_numbers(call.logits[batch.lead :], samples.indices[batch.rows])
            measured.append([float(loss), float(named_loss(call).sum()), samples is train, *_divisors(call)])
    table = torch.tensor(measured, dtype=torch.float64)
    losses, totals, is_train, divisors = table[table[:, 0].isfinite()].split([1, 1, 1, len(_REDUCTIONS)], dim=1)
    if call is None or not len(losses):  # a batch with no label has no mean
        return None
    rests = losses - totals / divisors
    rounding = 16 * max(torch.finfo(loss.dtype).eps, torch.finfo(torch.float32).eps) * (losses.abs().max() + 0.1)
    sizes = (divisors * is_train).sum(dim=0)
    for number, (reduction, rest) in enumerate(zip(_REDUCTIONS, rests.T, strict=True)):
        steady = rest.max() - rest.min() <= rounding
        if steady and (decay := _penalty(step, probes, number, bool(rest[0].abs() > rounding))) is not None:
            scale = train.batch_size if reduction == "sum" else float(sizes[0] / sizes[number])
            return OutputLoss(step, call.loss_name or "", named_loss, call.kind == "classes", scale, decay)
    return None


@torch.no_grad()
def _scores_its_logits(step: Evaluator, batch: Batch) -> bool:
    """Not so a cross-entropy of probabilities, whose logits the evaluator restores."""
    call = _the_call(step.returned_loss(batch)[1])
    return call is not None and torch.allclose(named_loss(call), named_loss(step.predict_whole(batch)), equal_nan=True)


def _the_call(watch: StepWatch) -> Predictions | None:
    calls = _named_calls(watch)
    return calls[0] if len(calls) == 1 else None


def _named_calls(watch: StepWatch) -> list[Predictions]:
    """The step's loss calls, if each has a closed form for every sample."""
    calls = [call.with_task() for call in distinct_calls(watch.loss_calls or watch.regression_calls, watch.size)]
    try:
        fitting = all(len(call) == watch.size and named_loss(call).shape == (len(call),) for call in calls)
    except (InputError, RuntimeError):
        return []
    return calls if fitting else []


def _divisors(call: Predictions) -> list[float]:
    """What each of the `_REDUCTIONS` divides the sum of the losses by."""
    if call.loss_name in REGRESSION_LOSSES:
        labelled = len(call) * float((~call.labels.isnan()).float().mean())
        return [len(call), labelled, labelled, 1, len(call)]
    (_, labels, known), weight = call.aligned, call.loss_options.get("weight")
    labelled = float(known.sum())
    weights = labelled if weight is None else float(widened(weight.to(labels.device)[labels[known]]).sum())
    return [len(call), labelled, weights, 1, known.numel()]


@torch.enable_grad()
def _penalty(step: Evaluator, probes: Samples, reduction: int, has_rest: bool) -> float | None:
    """The weight decay that the rest of the loss amounts to. None if the gradient is not the closed form's."""
    batch = next(probes.batches())
    loss, watch = step.returned_loss(batch)
    call = _the_call(watch)
    if call is None or not call.logits.requires_grad:  # a squared error may have its target first
        return None
    closed = named_loss(call).sum() / (_divisors(call)[reduction] or 1)
    heads = _heads(loss, watch)
    theirs, ours = (
        torch.autograd.grad(one, heads, retain_graph=True, materialize_grads=True) for one in (loss, closed)
    )
    gap, size = _norm(a - b for a, b in zip(theirs, ours, strict=True)), _norm(ours)
    if not gap <= 1e-3 * size + 16 * torch.finfo(heads[0].dtype).eps:
        return None
    if not has_rest:
        return 0.0
    weights = [p for p in step.module.parameters() if p.requires_grad]
    values = torch.cat([widened(weight.detach()).flatten().cpu() for weight in weights])
    return max(0.0, float((_gradient(loss, weights) - _gradient(closed, weights)) @ values / (values @ values)))


def _without_mixing(step: Evaluator, evaluator: Evaluator, train: Samples, probes: Samples) -> Loss:
    """For a step that mixes or augments its batch: the same loss, on each sample as it is."""
    description = "the training step's, on samples that it has not mixed or augmented"
    calls = [_mean_of_calls(step, probes, seed) for seed in range(_SEEDS)]
    if (call := calls[0]) and all(calls) and evaluator.step_name != "training_step":
        _checked_predictions(evaluator, train)

        def adopted(batch: Predictions) -> Tensor:
            return named_loss(replace(batch, loss_name=call.loss_name, loss_options=call.loss_options))

        return OutputLoss(evaluator, description, adopted, call.kind == "classes")
    alone = train.in_batches_of(1)  # a sample that is mixed with itself stays as it is
    if _is_repeatable(step, probes.in_batches_of(1), rounding=_ROUNDING):
        return StepLoss(step, alone, description)
    raise InputError(f"The training step draws random numbers, and its loss is none that torch names. {USE_LOSS}")


def _mean_of_calls(step: Evaluator, probes: Samples, seed: int) -> Predictions | None:
    """One of the step's loss calls, if it returns a weighted mean of such calls on the same outputs."""
    batch = next(probes.batches())
    with seeded(seed), torch.enable_grad():
        loss, watch = step.returned_loss(batch)
        calls, heads = _named_calls(watch), _heads(loss, watch)
        if not calls or len(heads) > 1:
            return None
        parts = torch.stack([_gradient(named_loss(call).sum(), heads) for call in calls], dim=1)
        whole = _gradient(loss, heads)[:, None]
    rest = whole - parts @ torch.linalg.lstsq(parts, whole, driver="gelsd").solution
    return calls[0] if rest.norm() <= 1e-3 * whole.norm() + 1e-6 else None


def _gradient(value: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    gradients = torch.autograd.grad(value, inputs, retain_graph=True, materialize_grads=True)
    return torch.cat([widened(gradient).flatten().cpu() for gradient in gradients])


def _norm(tensors: Iterable[Tensor]) -> float:
    return math.hypot(*(float(in_full_precision(tensor).norm()) for tensor in tensors))


def _pulls(loss: Tensor, heads: list[Tensor]) -> Tensor:
    """For each row, the size of the loss's gradient in its outputs."""
    gradients = torch.autograd.grad(loss, heads, retain_graph=True)
    return torch.cat([widened(gradient).reshape(len(gradient), -1) for gradient in gradients], dim=1).norm(dim=1).cpu()


def _heads(loss: Tensor, watch: StepWatch, *, of_layers: bool = False) -> list[Tensor]:
    """The outputs that `loss` was computed from, before any softmax, and without the features that led to them.

    They are what the step passes to a loss that we know, unless there is none or they must be outputs `of_layers`.
    """
    if not loss.requires_grad:
        raise InputError("The training loss carries no gradient. Call unfreeze() on the module.")
    calls = watch.loss_calls + watch.regression_calls
    scored = [tensor for call in calls for tensor in (call.pre_activation, call.logits, call.labels, call.variance)]
    made = [output.tensor for output in watch.outputs if output.has_weights]
    for tensors in [made] if of_layers else [scored, [watch.decided_on, watch.squashed, *made]]:
        roots = (watch.pre_activation(tensor) for tensor in tensors if tensor is not None and tensor.grad_fn)
        candidates = {root.grad_fn: root for root in roots if root.grad_fn and root.shape[:1] == (watch.size,)}
        if found := _reached([loss.grad_fn], candidates):
            if len(found) > 1:
                behind = _reached((before for node in found for before, _ in node.next_functions), found)
                found = [node for node in found if node not in behind]
            return [tensor for node, tensor in candidates.items() if node in found]
    raise InputError("No output of the module with a row for each sample leads to the loss.")


def _reached(starts: Iterable[Any], ends: Any) -> list[Any]:
    """Those of the autograd nodes `ends` that lie behind `starts` with no other end in between."""
    pending, seen, found = list(starts), {None}, []
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if node in ends:
                found.append(node)
            else:
                pending += [before for before, _ in node.next_functions]
    return found
