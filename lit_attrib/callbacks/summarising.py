"""Rows of tokens and pixels, reduced batch by batch so that their logits are never kept.

Pixels are always pooled. Tokens keep their logits while those are few, and which passes do depends only on their size.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from lit_attrib.callbacks.rows import Evidence, Recording, Rows, check_options, rows_of, settled
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.calibration import NUM_BINS
from lit_attrib.metrics.summaries import pooled_pixels, summarise
from lit_attrib.storage.table import TaskName
from lit_attrib.tasks import USE_EXTRACT, MultiLabel, Predictions, SingleLabel, as_logits

MOST_LOGITS = 2**24  # that are kept of one pass over tokens
MOST_CLASSES = 2048  # of tokens whose logits are kept at all


def rows_to_keep(
    predictions: Predictions, recording: Recording, bins: int = NUM_BINS, *, are_class_numbers: bool = False
) -> Rows:
    """As `rows_of`, but summarised where the logits are too many. Pixels are pooled in `bins` of confidence."""
    stated = recording.with_task(predictions)
    if stated.grid and isinstance(stated.task, MultiLabel):
        raise InputError(
            f"The logits {tuple(stated.logits.shape)} are several masks for each image. The diagnostics judge one at a "
            f"time, so use a callback for each, told apart by name=. {USE_EXTRACT}"
        )
    is_large = stated.kind == "tokens" and stated.by_position()[0].shape[-1] > MOST_CLASSES
    if stated.kind != "pixels" and not is_large:
        return rows_of(predictions, recording, are_class_numbers=are_class_numbers)
    outputs, given = stated.by_position()
    check_options(recording, stated.task, outputs.shape[-1], given.shape[-1])
    rows = _of_tokens(stated, recording) if is_large else _of_pixels(stated, recording, bins)
    ignored = () if stated.ignored_class is None else [stated.ignored_class]
    return replace(rows, summarised_columns=outputs.shape[-1], loss_name=stated.loss_name, ignored_classes=ignored)


def logits_of(predictions: Predictions, recording: Recording, sample: int) -> Tensor:
    """One sample's (positions, columns). So many values show by themselves whether they are probabilities."""
    outputs = predictions.aligned.outputs[sample]
    if recording.gives_probabilities(predictions, outputs):
        return as_logits(outputs, exclusive=predictions.task == SingleLabel())
    return outputs


def _of_tokens(predictions: Predictions, recording: Recording) -> Rows:
    _, labels, known = predictions.aligned
    summaries = []
    for sample, own in enumerate(known):
        logits = logits_of(predictions, recording, sample)
        own = own.to(logits.device)
        # Picking rows copies them, which pays only if many have no label.
        if own.float().mean() < 0.5:
            summaries.append(summarise(logits[own], labels[sample][known[sample]]))
        else:
            summaries.append(summarise(logits, labels[sample])[own.cpu().numpy()])
    samples, positions = known.cpu().nonzero(as_tuple=True)
    return Rows("multiclass", torch.from_numpy(np.concatenate(summaries)), labels[known].cpu(), samples, positions)


def _of_pixels(predictions: Predictions, recording: Recording, bins: int) -> Rows:
    outputs, labels, known = predictions.aligned
    images = []
    for sample, (own, mask) in enumerate(zip(labels, known.cpu().numpy(), strict=True)):
        summary = summarise(logits_of(predictions, recording, sample), own, recording.threshold)
        images.append(pooled_pixels(summary, own.cpu().numpy(), mask, max(outputs.shape[-1], 2), bins))
    pooled, truths = (torch.from_numpy(np.concatenate(column)) for column in zip(*images, strict=True))
    samples = torch.from_numpy(np.repeat(np.arange(len(images)), [len(own) for _, own in images]))
    assert predictions.task is not None
    return Rows(cast(TaskName, predictions.task.name), pooled, truths, samples, confidence_bins=bins)


def logits_in(rows: Rows, *, are_samples: bool) -> float:
    """How much these rows count towards `MOST_LOGITS`.

    A step may pick or flatten its positions before its last layer. Its rows are then no samples, and only their width
    shows that they are tokens.
    """
    if rows.summarised_columns:
        return np.inf
    are_loose_tokens = rows.task == "multiclass" and rows.columns > MOST_CLASSES and not are_samples
    return rows.outputs.numel() if rows.kind == "tokens" or are_loose_tokens else 0


def summarised(rows: Rows, recording: Recording) -> Rows:
    """Rows of tokens that were kept whole until their pass grew too large."""
    if rows.summarised_columns:
        return rows
    rows = settled(rows, Evidence().updated(rows), recording)
    summary = torch.from_numpy(summarise(rows.outputs, rows.labels, recording.threshold))
    return replace(rows, outputs=summary, summarised_columns=rows.columns)


def alike(batches: Sequence[Rows], recording: Recording) -> Sequence[Rows]:
    """All summarised, if any is."""
    is_mixed = any(rows.summarised_columns for rows in batches)
    return [summarised(rows, recording) for rows in batches] if is_mixed else batches
