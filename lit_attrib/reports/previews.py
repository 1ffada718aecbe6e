"""Which samples of a pass get a stored picture or text: the worst of every group that the viewer can show."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from lit_attrib.storage.folders import OwnFolder
from lit_attrib.storage.stored import PREVIEWS, Preview, StoredResult
from lit_attrib.viewer.logs import Folder
from lit_attrib.viewer.parts import read_part
from lit_attrib.viewer.predictions import read_predictions

_BINS, _CELLS, _CLASSES, _SLICES = 15, 100, 20, 20  # the most groups of each kind
_WORST_SHARE = 0.2  # of the previews go to the worst samples overall, before the groups take turns


def store_previews(folder: OwnFolder, most: int, previews_of: Callable[[list[int]], dict[int, Preview]]) -> None:
    table = read_predictions(Folder(folder.path))
    if previews := previews_of(worst_of_each_group(table, _slices_in(folder.path), most)):
        with folder.draft() as draft:
            StoredResult(PREVIEWS, {"fingerprint": table["fingerprint"]}, {}, {"samples": previews}).write(draft)


def worst_of_each_group(table: dict[str, Any], slices: Sequence[np.ndarray], most: int) -> list[int]:
    """The indices of up to `most` samples. Confusion cells, confidence bins and `slices` give their worst in turn."""
    rows = _rows(table)
    order = np.argsort(-rows["loss"], kind="stable")
    rows = {name: column[order[rows["index"][order] >= 0]] for name, column in rows.items()}
    index, wrong = rows["index"], rows["wrong"]
    groups = [
        *(index[np.isin(index, members)] for members in slices),
        *_commonest(rows["cell"][wrong], index[wrong], _CELLS),
        *_commonest(np.ceil(_BINS * np.nan_to_num(rows["confidence"])), index, _BINS + 1),
        *_commonest(rows["cell"][~wrong], index[~wrong], _CLASSES),
    ]
    turns = chain.from_iterable(zip_longest(*(group[:most].tolist() for group in groups)))
    wanted = chain(index[: int(_WORST_SHARE * most)].tolist(), turns, index.tolist())
    return list(islice((one for one in dict.fromkeys(wanted) if one is not None), most))


def _rows(table: dict[str, Any]) -> dict[str, np.ndarray]:
    """A multi-label sample has a row for each known label."""
    columns, classes = table["columns"], len(table["class_names"])
    if table["kind"] == "regression":  # which has no groups, so that the worst get all previews
        errors = np.abs(columns["prediction"] - columns["label"].astype(float))
        spread = np.ma.masked_invalid(columns["label"]).std(axis=0).filled(0)
        loss = np.nan_to_num(errors / np.where(spread > 0, spread, 1)).max(axis=1)
        same = np.zeros(len(loss))
        return {"index": columns["index"], "loss": loss, "wrong": loss > 0, "cell": same, "confidence": same}
    if "logit" not in columns:
        label, prediction = columns["label"].astype(np.int64), columns["prediction"]
        return {
            **{"index": columns["index"], "loss": columns["loss"] * columns.get("count", 1)},
            **{"wrong": label != prediction, "cell": label * (classes + 1) + prediction},
            "confidence": columns["confidence"],
        }
    labels = columns["label"].reshape(columns["logit"].shape)
    row, column = np.nonzero(labels >= 0)
    label, logit = labels[row, column], np.nan_to_num(columns["logit"][row, column].astype(float))
    yes = np.exp(-np.logaddexp(0, -logit))
    prediction = yes > table["threshold"]
    return {
        **{"index": columns["index"][row], "loss": np.where(label, -logit, logit)},
        **{"wrong": label != prediction, "cell": 4 * column + 2 * label + prediction},
        "confidence": np.maximum(yes, 1 - yes),
    }


def _commonest(keys: np.ndarray, index: np.ndarray, most: int) -> Iterator[np.ndarray]:
    values, counts = np.unique(keys, return_counts=True)
    return (index[keys == value] for value in values[np.argsort(-counts, kind="stable")[:most]])


def _slices_in(path: Path) -> list[np.ndarray]:
    found = read_part(Folder(path), "slices")
    return [found["index"][found["slice"] == one["slice"]] for one in found.get("slices", [])[:_SLICES]]
