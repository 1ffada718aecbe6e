"""The worst samples of a pass in their own task's terms: spans of text, images with their masks, or residuals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lit_attrib.callbacks.masks import MOST_MASKS
from lit_attrib.callbacks.passes import Pass
from lit_attrib.metrics.classification import mean_overlap
from lit_attrib.metrics.paired import overlap_terms, overlaps_of
from lit_attrib.reports.samples import as_picture
from lit_attrib.reports.worst import colours_of, overlay
from lit_attrib.samples.vocabulary import token_numbers
from lit_attrib.storage.stored import WORST, Preview, StoredResult

_SPANS, _SPAN = 20, 24  # how many are shown, and the labelled tokens of each
_CONTEXT = 8  # tokens that are shown in front of a span
_LONGEST = 96  # tokens that are shown of one whose labels are far apart
_LISTED, _POINTS = 100, 2000


def worst_spans(done: Pass) -> StoredResult:
    """For the sequences where that is highest, the run of labelled tokens with the highest mean loss."""
    table, graded = done.table, done.graded[0]
    # Not `to_frame`, which would copy all logits twice in float64.
    places = {name: getattr(table, name).numpy() for name in ("index", "source_index", "position")}
    frame = pd.DataFrame(places | {"label": graded.labels, "prediction": graded.predictions, "loss": graded.loss})
    index, position, losses = places["index"], places["position"], graded.loss
    starts = np.flatnonzero(np.r_[True, (np.diff(index) != 0) | (np.diff(position) <= 0)]).tolist()
    runs = [_worst_run(losses, start, stop) for start, stop in zip(starts, [*starts[1:], len(frame)], strict=True)]
    spans, tokens = [], []
    for number, (loss, lead, start, stop) in enumerate(sorted(runs, key=lambda run: -run[0])[:_SPANS]):
        own = _tokens(done, frame.iloc[lead:stop], int(position[start])).assign(span=number)
        about = {"span": number, **frame[["index", "source_index"]].iloc[start]}
        first, text = max(0, int(own["position"].iloc[0])), "".join(own["text"]).strip()
        spans.append(about | {"start": first, "loss": loss, "text": text})
        tokens.append(own)
    tables = {"spans": pd.DataFrame(spans), "tokens": pd.concat(tokens, ignore_index=True)}
    return StoredResult(WORST, {"kind": "tokens"}, tables)


def _worst_run(losses: np.ndarray, first: int, end: int) -> tuple[float, int, int, int]:
    """Among the rows of one sequence: its mean loss, the row where its context starts, and its own start and stop."""
    length = min(_SPAN, end - first)
    means = np.convolve(losses[first:end], np.full(length, 1 / length), "valid")
    start = first + int(means.argmax())
    return float(means.max()), max(first, start - _CONTEXT), start, start + length


def _tokens(done: Pass, rows: pd.DataFrame, start: int) -> pd.DataFrame:
    """A language model's labels are its text. The input has a tagger's words, and what lies between masked ones."""
    names, vocabulary = np.array(done.table.class_names, dtype=object), done.vocabulary
    scored = rows.assign(label=names[rows["label"]], prediction=names[rows["prediction"]]).set_index("position")
    are_words = vocabulary is None or vocabulary.is_predicted_by(len(names))
    spaced = any(name.startswith(" ") for name in names)
    tokens = scored[["label", "prediction", "loss"]].assign(text=scored["label"] if spaced else " " + scored["label"])
    numbers = None if vocabulary is None else token_numbers(done.sample(int(rows["index"].iloc[0])))
    if vocabulary is not None and numbers is not None and scored.index[-1] < len(numbers):
        # A causal model's label at each position is the next token of its input, whose first is thus at position -1.
        ahead = int(are_words and _are_next_tokens(rows, numbers))
        has_gaps = np.ptp(scored.index) >= len(scored) or len(scored) < _CONTEXT
        if ahead or has_gaps or not are_words:
            first = max(-ahead, start - _CONTEXT)
            tokens = tokens.reindex(pd.RangeIndex(first, min(scored.index[-1] + 1, first + _LONGEST), name="position"))
            places = tokens.index[tokens["text"].isna()] if are_words else tokens.index
            tokens.loc[places, "text"] = [vocabulary[numbers[place + ahead]] for place in places]
    return tokens.fillna({"label": "", "prediction": ""}).reset_index()


def _are_next_tokens(rows: pd.DataFrame, numbers: Sequence[int]) -> bool:
    """The last label may lie beyond the input, if the dataset has done the shifting."""
    inside = rows[rows["position"] + 1 < len(numbers)]
    return len(inside) > 0 and np.array_equal(np.take(numbers, inside["position"] + 1), inside["label"])


def worst_images(done: Pass, normalisation: tuple[Any, Any] | None) -> StoredResult:
    table, graded = done.table, done.graded[0]
    _, firsts, image = np.unique(table.index.numpy(), return_index=True, return_inverse=True)
    pixels, right = np.bincount(image, graded.counts), graded.labels == graded.predictions
    terms = overlap_terms(graded.labels, graded.predictions, graded.counts, image, graded.classes).toarray()
    iou = mean_overlap(overlaps_of(terms)["iou"], binary=table.task == "binary", ignored_classes=table.ignored_classes)
    columns = {name: getattr(table, name).numpy()[firsts] for name in ("index", "source_index")}
    columns |= {"source": [table.sources[row] if table.sources else "" for row in firsts]}
    means = {"loss": graded.loss, "accuracy": right}
    columns |= {name: np.bincount(image, own * graded.counts) / pixels for name, own in means.items()} | {"iou": iou}
    images = pd.DataFrame(columns).sort_values("loss", ascending=False, kind="stable", ignore_index=True).head(_LISTED)

    colours = colours_of(graded.classes)
    previews: dict[str, dict[int, Preview]] = {"input": {}, "truth": {}, "prediction": {}}
    for index in [index for index in images["index"].tolist() if index in done.masks][:MOST_MASKS]:
        masks = done.masks[index]
        picture = _picture(masks.picture, normalisation)
        previews["input"][index] = overlay(picture, np.full(masks.truth.shape, -1), colours)
        for name, mask in [("truth", masks.truth), ("prediction", masks.prediction)]:
            # The background of a binary mask stays clear.
            previews[name][index] = overlay(
                picture, np.where(mask.numpy() < (table.task == "binary"), -1, mask), colours
            )
    figures = {"kind": "pixels", "class_names": table.class_names, "colours": colours}
    return StoredResult(WORST, figures, {"images": images}, previews)


def _picture(given: Any, normalisation: tuple[Any, Any] | None) -> Any:
    """A scan with another number of channels is shown by its first."""
    if given is None:
        return None
    return as_picture(given, normalisation) or as_picture(given.reshape(-1, *given.shape[-2:])[:1].float(), None)


def worst_errors(done: Pass) -> StoredResult:
    """With several outputs, each one's errors are weighed against the spread of its labels."""
    frame = done.table.to_frame()
    frame = frame if "source" in frame else frame.assign(source="")
    spread = frame.groupby("output")["label"].transform("std")
    worst = (frame["error"].abs() / spread.where(spread > 0, 1)).nlargest(_LISTED).index
    points = frame.sample(min(_POINTS, len(frame)), random_state=0).sort_index()[["output", "label", "prediction"]]
    tables = {"errors": frame.loc[worst].reset_index(drop=True), "residuals": points.reset_index(drop=True)}
    return StoredResult(WORST, {"kind": "regression"}, tables)
