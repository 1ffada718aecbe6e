"""What scikit-learn and transformers models take and tell. Neither library is imported for it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lit_attrib.behavior.outputs import Kind

_PIPELINE_TASKS = ("text-classification", "sentiment-analysis", "image-classification")


def kind_of(model: Any) -> Kind:
    if not hasattr(model, "__sklearn_tags__") or hasattr(model, "predict_proba"):
        return "auto"
    return "values" if sys.modules["sklearn.base"].is_regressor(model) else "labels"


def class_names(model: Any) -> list[Any] | None:
    owner = getattr(model, "__self__", model)  # of estimator.predict_proba, say
    for attribute in ("classes_", "class_names", "classes"):
        if isinstance(names := getattr(owner, attribute, None), list | tuple | np.ndarray):
            return np.array(names, dtype=object).tolist()
    by_number = getattr(getattr(getattr(owner, "model", owner), "config", None), "id2label", None)
    return [by_number[number] for number in sorted(by_number)] if by_number else None


def is_pipeline(model: Any) -> bool:
    return getattr(model, "task", None) in _PIPELINE_TASKS and hasattr(model, "preprocess")


def call_pipeline(pipeline: Any, inputs: list[Any]) -> Any:
    """Left to itself, it would give only its best class, and run one input at a time."""
    pads = getattr(getattr(pipeline, "tokenizer", None), "pad_token", True)
    classes = len(pipeline.model.config.id2label)
    rows = pipeline(inputs, top_k=classes, batch_size=len(inputs) if pads else 1)
    return rows if classes > 1 else [row[0]["score"] for row in rows]


def as_table(rows: list[Any], estimator: Any) -> Any:
    """Rows as the estimator was fitted on them. Texts stay a list."""
    if isinstance(rows[0], str):
        return rows
    if isinstance(rows[0], np.ndarray) and rows[0].ndim > 1:
        return np.stack(rows)
    import pandas as pd

    frame = pd.DataFrame([_with_nan(row) for row in rows])
    if (columns := getattr(estimator, "feature_names_in_", None)) is None:
        return frame.to_numpy()
    return frame[list(columns)] if isinstance(rows[0], dict) else frame.set_axis(columns, axis=1)


def _with_nan(row: Any) -> Any:
    if isinstance(row, dict):
        return dict(zip(row, _with_nan(list(row.values())), strict=True))
    return [np.nan if cell is None else cell for cell in row] if isinstance(row, list) else row


@contextmanager
def evaluating(*things: Any) -> Iterator[None]:
    """Put those that are torch modules in eval mode."""
    torch = sys.modules.get("torch")
    modules = [thing for thing in things if torch and isinstance(thing, torch.nn.Module)]
    # Each layer's own mode, since people freeze batch norm in a module that trains.
    modes = {layer: layer.training for module in modules for layer in module.modules()}
    try:
        for module in modules:
            module.eval()
        yield
    finally:
        for layer, mode in modes.items():
            if layer.training != mode:
                layer.train(mode)  # not the bare flag: a LoRA layer unmerges its weights here
