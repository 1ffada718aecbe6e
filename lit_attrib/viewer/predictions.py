"""A stored prediction table, cut down with NumPy alone to the few numbers for each row that the views need."""

import base64
import json
from pathlib import PurePath
from typing import Any

import numpy as np
from safetensors import safe_open

from lit_attrib.storage.files import Format, local_copy
from lit_attrib.storage.results import TABLE
from lit_attrib.viewer.logs import Folder

FORMAT = Format("lit_attrib.predictions", 3)
MOST_ROWS = 1_000_000  # each label of a multi-label row counts as a row
_BLOCK = 2**18  # logits at a time, so that a block stays in the processor's cache
_SOURCE_LETTERS = 80


def read_predictions(folder: Folder, most: int = MOST_ROWS) -> dict[str, Any]:
    """Of a table with more than `most` rows, a seeded sample of so many. `total` is the number that it has."""
    if not folder.has(TABLE):
        raise FileNotFoundError(f"there is no {TABLE}")
    with local_copy(folder.path(TABLE)) as path, safe_open(path, framework="numpy") as file:
        FORMAT.check((file.metadata() or {}).get("format"), f"{folder.name}/{TABLE}")
        details = json.loads(file.get_tensor("details").tobytes())
        stored = set(file.keys())
        columns = {name: file.get_tensor(name) for name in ("index", "source_index", "position") if name in stored}
        columns |= _answers(file, details["task"])
    if details["task"] in ("multilabel", "regression"):
        kind, width = details["task"], len(details["class_names"])
    else:
        kind, width = "pixels" if details.get("confidence_bins") else "tokens" if "position" in stored else "classes", 1
    total = len(columns["label"])
    rows = np.arange(total)
    if total * width > most:
        rows = np.sort(np.random.default_rng(0).choice(total, max(1, most // width), replace=False))
    sources = details.get("sources")
    return {
        **{name: details.get(name) for name in ("task", "class_names", "threshold", "partial", "fingerprint")},
        **{name: details.get(name, []) for name in ("caveats", "ignored_classes")},
        "kind": kind,
        "total": total,
        "unlisted": details["invalid"],  # rows without a prediction, of which version 1 has only the number
        "sources": sources and [short_source(sources[row]) for row in rows.tolist()],
        "columns": {name: column[rows] for name, column in columns.items()},
    }


def _answers(file: Any, task: str) -> dict[str, np.ndarray]:
    labels = file.get_tensor("labels")
    if task == "regression":
        return {"label": labels, "prediction": file.get_tensor("logits")}
    labels = labels.astype(np.int32)
    if "summary" in file.keys():  # noqa: SIM118 (it is no dict)
        count, prediction, confidence, correct, loss, _ = file.get_tensor("summary").T
        valid = np.isfinite(confidence)
        return {
            "label": labels,
            "count": count.astype(np.int64),
            "prediction": np.where(valid, prediction, -1).astype(np.int32),
            "confidence": confidence,
            "correct": correct.astype(np.float32),
            "loss": np.where(valid, loss, np.inf).astype(np.float32),
        }
    if task == "multiclass":
        return {"label": labels} | _top_class(file.get_slice("logits"), labels)
    return {"label": labels, "logit": file.get_tensor("logits")}  # whose answers follow a threshold that can be dragged


def _top_class(logits: Any, labels: np.ndarray) -> dict[str, np.ndarray]:
    """A row whose logits are NaN or infinite has the prediction -1."""
    rows, classes = logits.get_shape()
    predictions, confidences, losses = np.empty(rows, np.int32), np.empty(rows), np.empty(rows, np.float32)
    step = max(1, _BLOCK // classes)
    with np.errstate(invalid="ignore"):
        for start in range(0, rows, step):
            part = slice(start, min(start + step, rows))
            block = logits[part]
            block = block.astype(np.promote_types(block.dtype, np.float32), copy=False)
            each, top = np.arange(len(block)), block.argmax(axis=1)
            largest = block[each, top]
            total = np.exp(block - largest[:, None]).sum(axis=1, dtype=np.float64)
            predictions[part], confidences[part] = np.where(np.isfinite(largest), top, -1), 1 / total
            losses[part] = np.log(total) + (largest - block[each, labels[part]])
    return {"prediction": predictions, "confidence": confidences, "loss": np.where(predictions < 0, np.inf, losses)}


def short_source(path: str) -> str:
    """Its last folder and its name tell a file apart, and say nothing about the machine that a report came from.

    >>> short_source("/home/ann/pets/cat/7.jpg")
    'cat/7.jpg'
    """
    return "/".join(PurePath(path).parts[-2:])[-_SOURCE_LETTERS:]


def packed(column: np.ndarray) -> dict[str, str]:
    """As the bytes of a typed array, which a browser reads far faster than a list of numbers."""
    if column.dtype.kind == "f":
        kind = np.promote_types(column.dtype, np.float32)
    else:
        largest = np.abs(column.astype(np.int64)).max(initial=0)
        kind = np.dtype(np.int16 if largest < 2**15 else np.int32 if largest < 2**31 else np.float64)
    return {"dtype": kind.name, "base64": base64.b64encode(column.astype(kind.newbyteorder("<")).tobytes()).decode()}
