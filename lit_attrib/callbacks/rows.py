"""From batches of predictions, of any task, to the rows of a prediction table.

Some things show only in all rows together, such as whether the outputs are probabilities or the labels one-hot. So a
batch keeps both readings, and `settled` chooses between them when the pass has ended.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, cast, get_args

import torch
from torch import Tensor

from lit_attrib.capture.reader import Extract
from lit_attrib.exceptions import InputError, listed
from lit_attrib.metrics.graded import are_distributions
from lit_attrib.options import one_of
from lit_attrib.samples.vocabulary import Vocabulary
from lit_attrib.storage.table import PredictionTable, TaskName
from lit_attrib.tasks import (
    IGNORED,
    TASKS,
    Kind,
    MultiLabel,
    Predictions,
    Regression,
    SingleLabel,
    Task,
    are_probabilities,
    as_logits,
    in_full_precision,
    require_classes,
    widened,
)

Outputs = Literal["auto", "logits", "probabilities"]
TaskOption = Literal["auto", "multiclass", "binary", "multilabel", "regression"]
_LOG_OF_ZERO = -87.33  # `as_logits` gives just less


@dataclass(frozen=True, kw_only=True)
class Recording:
    """What to record, and how to read it. Callbacks that agree on this share a recorder."""

    extract: Extract | None = None
    name: str | None = None
    dataloaders: Sequence[int] | None = None
    class_names: Sequence[Any] | None = None
    threshold: float = 0.5
    ignore_index: int | None = None
    outputs: Outputs = "auto"
    task: TaskOption = "auto"
    tokenizer: Any = None

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise InputError(f"threshold is a probability between 0 and 1, not {self.threshold!r}.")
        one_of("outputs", self.outputs, get_args(Outputs))
        one_of("task", self.task, get_args(TaskOption))
        if self.tokenizer is not None:
            Vocabulary.of(self.tokenizer)

    def with_task(self, predictions: Predictions) -> Predictions:
        """With the task that was stated, if one was, and without the label to ignore."""
        labels, task = predictions.labels.detach(), TASKS.get(self.task, predictions.task)
        if self.ignore_index is not None:
            if not labels.is_floating_point():  # whose type may have no room for what marks a label as unknown
                labels = widened(labels) if task == Regression() else labels.long()
            labels = labels.masked_fill(labels == self.ignore_index, torch.nan if task == Regression() else IGNORED)
        return replace(predictions, logits=predictions.logits.detach(), labels=labels, task=task)

    def gives_probabilities(self, predictions: Predictions, outputs: Tensor) -> bool:
        """Going by these `outputs` of them alone, where the answer cannot wait for the `Evidence` of a whole pass."""
        if self.outputs != "auto":
            return self.outputs == "probabilities"
        # The first row of logits nearly always gives them away, which spares a look at the rest.
        may_be = predictions.may_be_probabilities and not (outputs[0] < 0).any()
        return may_be and are_probabilities(outputs, exclusive=predictions.task == SingleLabel())

    @cached_property
    def numeric_names(self) -> list[int] | None:
        """The class names, if they are whole numbers that the labels may be. Texts count only if one is negative."""
        names = self.class_names or ()
        if not names or not all(re.fullmatch(r"[+-]?\d+(\.0)?", str(name)) for name in names):
            return None
        numbers = [int(float(name)) for name in names]
        return numbers if min(numbers) < 0 or not isinstance(names[0], str) else None


@dataclass(frozen=True, eq=False)
class Rows:
    """Copies on the CPU, without the rows whose label is ignored."""

    task: TaskName
    outputs: Tensor  # (rows, columns), or their summary
    labels: Tensor  # (rows,) int64; multi-label: (rows, columns) int8, -1 where missing; regression: 0 there
    sample: Tensor  # each row's place in the batch, and later in the dataset
    position: Tensor | None = None  # in its sequence
    classes: Tensor | None = None  # (rows,), if every label may be one-hot, or else one of the numeric class names
    source_index: Tensor | None = None
    features: Tensor | None = None  # (rows, width), if a callback asked for them
    loss_name: str | None = None
    may_be_probabilities: bool = True
    ignored_classes: Sequence[int] = ()  # which are never a label, so that no mean over classes may count them
    known: Tensor | None = None  # which of a regression's labels are
    variance: Tensor | None = None
    summarised_columns: int = 0  # how many logits a row had, if `outputs` is their summary
    confidence_bins: int | None = None  # by which pixels were pooled

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def columns(self) -> int:
        return self.summarised_columns or self.outputs.shape[1]

    @property
    def kind(self) -> Kind:
        if self.task == "multilabel" or self.task == "regression":
            return self.task
        return "pixels" if self.confidence_bins else "tokens" if self.are_sequences else "classes"

    @property
    def are_sequences(self) -> bool:
        """Not so with only a first position, as a multi-task model with one task has: then each row is a sample."""
        return self.position is not None and bool(self.position.any())

    def picked(self, which: Tensor | slice) -> Self:
        columns: dict[str, Any] = {name: own[which] for name, own in vars(self).items() if isinstance(own, Tensor)}
        return replace(self, **columns)


def rows_of(predictions: Predictions, recording: Recording, *, are_class_numbers: bool = False) -> Rows:
    """A loss call shows what its labels mean. Any others may be one-hot or names, unless they `are_class_numbers`."""
    predictions = recording.with_task(predictions)
    logits, given = in_full_precision(predictions.logits.to("cpu", copy=True)), predictions.labels.cpu()
    # Read as numbers, both are only laid out by position.
    outputs, given = Predictions(logits, given, Regression()).by_position()
    columns = outputs.shape[-1]
    certain = are_class_numbers or predictions.loss_name is not None
    check_options(recording, predictions.task, columns, given.shape[-1])
    task, labels, known, classes = _read_labels(given, columns, predictions.task, recording, certain)
    sample, position = known.nonzero(as_tuple=True)

    def kept(column: Tensor) -> Tensor:
        return column.flatten(0, 1) if len(sample) == known.numel() else column[known]

    rows = Rows(
        task,
        kept(outputs),
        kept(labels),
        sample,
        position if logits.ndim >= 3 else None,
        None if classes is None else kept(classes),
        loss_name=predictions.loss_name,
        may_be_probabilities=predictions.may_be_probabilities,
        ignored_classes=() if predictions.ignored_class is None else [predictions.ignored_class],
    )
    if task != "regression":
        return rows
    if (variance := predictions.variance) is not None:
        variance = kept(Predictions(variance.detach().to(logits, copy=True), logits).by_position()[0])
    return replace(rows, known=kept(~given.isnan()), variance=variance)


class _Labels(NamedTuple):
    """By position, as in `Rows`."""

    task: TaskName
    labels: Tensor
    known: Tensor  # under either reading
    classes: Tensor | None = None


def _read_labels(given: Tensor, columns: int, task: Task | None, recording: Recording, certain: bool) -> _Labels:
    """`given` is (batch, positions, 1 or columns). Unless it is `certain` what it means, both readings are made."""
    classes = None
    if given.shape[-1] > 1 and not certain and recording.task == "auto":
        classes = _one_hot_classes(given, under_softmax=isinstance(task, SingleLabel))
        task = task if classes is None and isinstance(task, Regression) else MultiLabel()
    assert task is not None
    if isinstance(task, Regression):
        numbers, known = task.read_labels(given.double(), columns)
        return _Labels("regression", numbers, known.any(dim=-1))
    if isinstance(task, MultiLabel):
        labels, known = task.read_labels(given, columns)
        return _Labels("multilabel", labels.where(known, -1).to(torch.int8), (given >= 0).any(dim=-1), classes)
    name = cast(TaskName, task.name)
    if certain or given.shape[-1] > 1 or not (values := _label_values(recording, columns)):
        return _Labels(name, *task.read_labels(given, columns))
    matches = given.double() == torch.tensor(values)
    is_name = matches.any(dim=-1)
    labels, known = task.read_labels(given.masked_fill(is_name[..., None], 0), columns)
    classes = matches.byte().argmax(dim=-1) if torch.equal(is_name, known) else None
    return _Labels(name, given[..., 0].long().where(is_name, labels), known, classes)


def _one_hot_classes(labels: Tensor, *, under_softmax: bool) -> Tensor | None:
    """Under a softmax, a row of zeros has no label. Anywhere else it shows that the labels are separate answers."""
    unlabelled = (labels.sum(dim=-1) == 0) & under_softmax
    return labels.double().argmax(dim=-1).where(~unlabelled, -1) if are_distributions(labels[~unlabelled]) else None


def check_options(recording: Recording, task: Task | None, columns: int, label_columns: int) -> None:
    fits = {"binary": columns == 1, "multiclass": columns > 1, "multilabel": label_columns == columns > 1}
    fits["regression"], names = label_columns == columns, columns if task == Regression() else max(columns, 2)
    if not fits.get(recording.task, True):
        raise InputError(
            f"task={recording.task!r} does not fit {columns} outputs with {label_columns} labels a row. Leave it out."
        )
    if recording.class_names is not None and len(recording.class_names) != names:
        raise InputError(f"class_names has {len(recording.class_names)} names for {names} classes. Give one for each.")


def _label_values(recording: Recording, columns: int) -> list[int] | None:
    """What the labels may be in place of class numbers, when no loss call shows that they are those."""
    names = recording.numeric_names
    if names is None:
        return [-1, 1] if columns <= 2 else None
    if sorted(names) == list(range(len(names))) != names:
        raise InputError(
            f"With class_names={names}, a label could be a name or a position in that list. If the labels are "
            "positions, give the names as strings; if they are names, put the logits in their order."
        )
    return names


def join(batches: Sequence[Rows]) -> Rows:
    if len({(rows.task, rows.columns, rows.position is None) for rows in batches}) > 1:
        raise InputError("The model's outputs change their shape from batch to batch. Choose them with extract=.")
    if len(batches) == 1:
        return batches[0]
    names = [name for name, own in vars(batches[0]).items() if isinstance(own, Tensor)]
    columns = {name: _column([getattr(rows, name) for rows in batches]) for name in names}
    return replace(batches[0], **columns)


def _column(parts: list[Any]) -> Any:
    """None if some batch lacks it, or has it in another width."""
    complete = all(part is not None and part.shape[1:] == parts[0].shape[1:] for part in parts)
    return torch.cat(parts) if complete else None


@dataclass(frozen=True)
class Evidence:
    """What the values of all rows so far allow. A single row of logits may well sum to 1, so one batch cannot tell."""

    between_0_and_1: bool = True
    summing_to_1: bool = True
    classes: bool = True  # every label fits the reading in `Rows.classes`
    any_label: bool = False  # is not negative

    def updated(self, rows: Rows) -> "Evidence":
        if not len(rows):
            return self
        if rows.summarised_columns or rows.task == "regression":  # which leave nothing open
            return Evidence(False, False, False, True)
        between = summing = False
        negative = (rows.outputs.amin(dim=1) < 0).any()  # by rows, or the comparison would take a byte for each logit
        if self.between_0_and_1 and rows.may_be_probabilities and not negative:
            finite = rows.outputs[rows.outputs.isfinite().all(dim=1)]
            between = are_probabilities(finite, exclusive=False)
            summing = self.summing_to_1 and (not len(finite) or are_probabilities(finite, exclusive=True))
        classes = self.classes and rows.classes is not None
        return Evidence(between, summing, classes, self.any_label or bool((rows.labels >= 0).any()))

    def shows_probabilities(self, task: TaskName, recording: Recording) -> bool:
        if task == "regression":
            return False
        if recording.outputs != "auto":
            return recording.outputs == "probabilities"
        return self.summing_to_1 if task == "multiclass" else self.between_0_and_1

    def shows_classes(self, task: TaskName, recording: Recording) -> bool:
        if task == "multilabel":  # probabilities that do not sum to 1 are separate answers, whatever the labels
            return self.classes and (self.summing_to_1 or not self.shows_probabilities(task, recording))
        # Labels that are all -1 are unknown, unless that is a class's name.
        return self.classes and (self.any_label or recording.numeric_names is not None)


def settled(rows: Rows, evidence: Evidence, recording: Recording) -> Rows:
    """With logits and class numbers, and sorted by index so that neither batches nor ranks can change a sum's order."""
    task, labels, values = rows.task, rows.labels, None
    if task == "regression":
        if rows.loss_name is None and recording.task == "auto":
            _require_more_than_answers(labels)
        return rows.picked(rows.sample.argsort(stable=True))
    if rows.classes is not None and evidence.shows_classes(task, recording):
        task, labels, values = "multiclass" if task == "multilabel" else task, rows.classes, recording.numeric_names
    classes = max(rows.columns, 2)
    require_classes(labels, labels >= classes, classes)
    left_out = (*rows.ignored_classes, recording.ignore_index) if task == "multiclass" else ()
    ignored = [number for number, value in enumerate(values or range(classes)) if value in left_out]
    rows = replace(rows, task=task, labels=labels, classes=None, ignored_classes=ignored)
    if evidence.shows_probabilities(task, recording) and not rows.summarised_columns:
        rows = replace(rows, outputs=as_logits(rows.outputs, exclusive=task == "multiclass"))
    known = (labels >= 0).any(dim=1) if task == "multilabel" else labels >= 0
    order = rows.sample.argsort(stable=True)
    order = order[known[order]]
    return rows if torch.equal(order, torch.arange(len(rows))) else rows.picked(order)


def _require_more_than_answers(labels: Tensor) -> None:
    if len(values := labels.unique()) == 2 < len(labels) and values[0] >= 0 and values[1] <= 1:
        raise InputError(
            f"The labels are all {values[0]:g} or {values[1]:g}, which could be a regression or smoothed classes. Say "
            "task='regression', 'binary' or 'multilabel'."
        )


def tabulate(rows: Rows, recording: Recording) -> PredictionTable:
    """The whole table of `settled` rows, with those that have no prediction still among them."""
    classes = rows.columns if rows.task == "regression" else max(rows.columns, 2)
    return PredictionTable(
        rows.task,
        torch.empty(len(rows), 0) if rows.summarised_columns else rows.outputs,
        rows.labels if rows.known is None else rows.labels.where(rows.known, torch.nan),
        rows.sample,
        rows.sample if rows.source_index is None else rows.source_index,
        [str(name) for name in recording.class_names or range(classes)],
        rows.position if rows.are_sequences else None,
        threshold=recording.threshold,
        ignored_classes=list(rows.ignored_classes),
        summary=rows.outputs if rows.summarised_columns else None,
        confidence_bins=rows.confidence_bins,
        variance=rows.variance,
    )


def caveats_of(table: PredictionTable, *, from_probabilities: bool) -> list[str]:
    """What has no right value in a table whose invalid rows are apart."""
    caveats = []
    if table.invalid_rows is not None:
        indices = table.invalid_rows.index.unique().tolist()
        where = f" (at index {listed(indices, 3)})" if indices[0] >= 0 else ""
        what = f"{'pixels' if table.confidence_bins else 'rows'} have a NaN or infinite "
        what += "output" if table.task == "regression" else "logit"
        caveats.append(
            f"{int(table.invalid_rows.counts.sum()):,} {what}{where}. The figures count each as the worst "
            "possible answer, and the pictures leave them out."
        )
    if from_probabilities and table.summary is None and _rules_out_a_label(table):
        caveats.append(
            "Some labels have a probability of exactly 0, as rounding leaves. Each adds 87.3 to the summed NLL, so "
            "the NLL and the temperature say little. Give the logits if you have them."
        )
    return caveats


def _rules_out_a_label(table: PredictionTable) -> bool:
    if table.task == "multiclass":
        return bool((table.logits.gather(1, table.labels[:, None]) < _LOG_OF_ZERO).any())
    labels = table.labels.view_as(table.logits)
    return bool((MultiLabel().margin(table.logits, labels) < _LOG_OF_ZERO)[labels >= 0].any())
