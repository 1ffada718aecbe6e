"""The model under test, from any framework. None of them is imported for it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, get_args

import numpy as np

from lit_attrib.behavior.outputs import Batch, Kind, Outputs, read_outputs, rows_of
from lit_attrib.behavior.suite import Inputs
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.options import one_of, whole_number

Predict = Callable[[list[Any]], Any]

_PIPELINE_TASKS = ("text-classification", "sentiment-analysis", "image-classification")


class Model:
    """A model with options, for the built-in judges. Wherever a model goes, one without options goes too.

    Args:
        predict: A function from a list of inputs to a prediction for each; a torch module or LightningModule; a
            scikit-learn estimator; or a transformers classification pipeline.
        prepare: Turns a list of inputs into the batch that `predict` takes.
        class_names: The classes in the order of the outputs, if the model does not carry them.
        outputs: Whether it gives "logits", "probabilities", "labels" or a regression's "values".
        batch_size: The most inputs in one call.
        datamodule: Its batch-transfer hooks are applied before a LightningModule.
    """

    def __init__(
        self,
        predict: Any,
        *,
        prepare: Predict | None = None,
        class_names: Sequence[Any] | None = None,
        outputs: Kind = "auto",
        batch_size: int = 256,
        datamodule: Any = None,
    ) -> None:
        if isinstance(predict, type) or not (callable(predict) or hasattr(predict, "predict")):
            raise InputError(f"A model is a predict function, a torch module or an estimator, not {predict!r:.60}.")
        one_of("outputs", outputs, get_args(Kind))
        self._model, self._prepare, self._datamodule = predict, prepare, datamodule
        self._kind = _kind_of(predict) if outputs == "auto" else outputs
        self._class_names = None if class_names is None else np.array(class_names, dtype=object).tolist()
        self._batch_size = whole_number("batch_size", batch_size, least=1)
        self._module = None
        if (torch := sys.modules.get("torch")) and isinstance(predict, torch.nn.Module):
            from lit_attrib.behavior.modules import ModuleAdapter

            self._module = ModuleAdapter(predict, prepare, datamodule)

    def outputs(self, inputs: Inputs, numbers: np.ndarray, advance: Callable[[int], None]) -> Outputs:
        """Predict the inputs with these `numbers`. One that the model cannot take spoils no other."""
        batches: list[Batch] = []
        problems: dict[int, Exception] = {}
        with self._ready() as predict:
            for start in range(0, len(numbers), self._batch_size):
                batch = numbers[start : start + self._batch_size].tolist()
                if not isinstance(rows := _attempt(predict, inputs, batch), Exception):
                    batches.append(rows)
                else:
                    singles = [rows] if len(batch) == 1 else [_attempt(predict, inputs, [number]) for number in batch]
                    batches += [one for one in singles if not isinstance(one, Exception)]
                    problems |= {n: e for n, e in zip(batch, singles, strict=True) if isinstance(e, Exception)}
                if not batches and len(problems) >= min(len(numbers), 32):
                    raise InputError(
                        f"The model fails on all of its first inputs ({one_line(rows)}). It is given a list of each "
                        "example's data. To turn that into what it takes, use Model(model, prepare=...)."
                    ) from rows
                advance(len(batch))
        kind = self._kind if self._module is None else self._module.kind or self._kind
        carried = _carried_names(self._model) or _carried_names(self._datamodule)
        outputs = read_outputs(batches, kind, self._class_names, carried)
        notes = {number: f"the model raised {one_line(error)}" for number, error in problems.items()}
        return outputs.placed(numbers[~np.isin(numbers, list(problems))], len(inputs), notes)

    @contextmanager
    def _ready(self) -> Iterator[Predict]:
        torch = sys.modules.get("torch")
        try:
            with evaluating(getattr(self._model, "__self__", self._model)), torch.no_grad() if torch else nullcontext():
                yield self._module or self._call
        finally:
            if self._module is not None:
                self._module.release()

    def _call(self, inputs: list[Any]) -> Any:
        model, batch = self._model, inputs if self._prepare is None else self._prepare(inputs)
        if _is_pipeline(model):
            return _call_pipeline(model, batch)
        if callable(model):
            return model(batch)
        table = _as_table(inputs, model) if self._prepare is None else batch
        wants_scores = hasattr(model, "predict_proba") and self._kind in ("auto", "probabilities")
        return model.predict_proba(table) if wants_scores else model.predict(table)


def _attempt(predict: Predict, inputs: Inputs, numbers: list[int]) -> Any:
    try:
        output = predict([inputs[number] for number in numbers])
    except InputError:
        raise
    except Exception as error:
        return error.with_traceback(None)  # whose frames would keep the batch's activations alive
    return rows_of(output, len(numbers))


def _kind_of(model: Any) -> Kind:
    if not hasattr(model, "__sklearn_tags__") or hasattr(model, "predict_proba"):
        return "auto"
    return "values" if sys.modules["sklearn.base"].is_regressor(model) else "labels"


def _carried_names(model: Any) -> list[Any] | None:
    owner = getattr(model, "__self__", model)  # of estimator.predict_proba, say
    for attribute in ("classes_", "class_names", "classes"):
        if isinstance(names := getattr(owner, attribute, None), list | tuple | np.ndarray):
            return np.array(names, dtype=object).tolist()
    by_number = getattr(getattr(getattr(owner, "model", owner), "config", None), "id2label", None)
    return [by_number[number] for number in sorted(by_number)] if by_number else None


def _is_pipeline(model: Any) -> bool:
    return getattr(model, "task", None) in _PIPELINE_TASKS and hasattr(model, "preprocess")


def _call_pipeline(pipeline: Any, inputs: list[Any]) -> Any:
    """Left to itself, it would give only its best class, and run one input at a time."""
    pads = getattr(getattr(pipeline, "tokenizer", None), "pad_token", True)
    classes = len(pipeline.model.config.id2label)
    rows = pipeline(inputs, top_k=classes, batch_size=len(inputs) if pads else 1)
    return rows if classes > 1 else [row[0]["score"] for row in rows]


def _as_table(rows: list[Any], estimator: Any) -> Any:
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
