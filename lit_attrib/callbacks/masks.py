"""The masks of a pass's worst images, which are kept as they go by since no table holds them."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_attrib.callbacks.rows import Recording, Rows
from lit_attrib.callbacks.summarising import logits_of
from lit_attrib.storage.table import SUMMARY
from lit_attrib.tasks import Predictions

MOST_MASKS = 12
_SIDE = 256  # pixels, to which they are thinned


class Masks(NamedTuple):
    """Of one image, or of the middle slice of a volume."""

    loss: float
    picture: Tensor | None  # as the step got it
    truth: Tensor  # -1 where there is no label
    prediction: Tensor


def keep_worst(
    kept: dict[int, Masks], rows: Rows, predictions: Predictions, inputs: Any, index: Tensor, recording: Recording
) -> None:
    """Add those of a batch's images to `kept`, by their `index`, whose mean loss is among the highest so far."""
    counts, losses = (rows.outputs[:, SUMMARY.index(name)] for name in ("count", "loss"))
    totals, pixels = (rows.sample.bincount(one, len(index)) for one in (counts * losses.nan_to_num(math.inf), counts))
    labelled = pixels.nonzero()[:, 0].tolist()
    known = {number: masks.loss for number, masks in kept.items()}
    known |= {int(index[sample]): float(totals[sample] / pixels[sample]) for sample in labelled}
    worst = sorted(known, key=lambda number: (-known[number], number))[:MOST_MASKS]
    for number in kept.keys() - set(worst):
        del kept[number]
    predictions = recording.with_task(predictions)
    for sample in (one for one in labelled if int(index[one]) in worst):
        given = inputs[sample] if isinstance(inputs, Tensor) and len(inputs) == len(index) else None
        kept[int(index[sample])] = _masks(predictions, sample, given, known[int(index[sample])], recording)


def _masks(predictions: Predictions, sample: int, given: Tensor | None, loss: float, recording: Recording) -> Masks:
    (_, labels, known), grid = predictions.aligned, predictions.grid
    assert predictions.task is not None
    said = predictions.task.decide(logits_of(predictions, recording, sample), recording.threshold)
    truth, prediction = (_thinned(own.view(grid), len(grid)) for own in (labels[sample].where(known[sample], -1), said))
    picture = _thinned(given, len(grid)) if given is not None and given.ndim >= len(grid) else None
    return Masks(loss, picture, truth, prediction)


def _thinned(tensor: Tensor, axes: int) -> Tensor:
    """`axes` is how many of its last axes are sides."""
    for _ in range(axes - 2):
        tensor = tensor.select(-3, tensor.shape[-3] // 2)
    step = math.ceil(max(tensor.shape[-2:]) / _SIDE)
    return torch.clone(tensor.detach()[..., ::step, ::step].cpu())
