"""The model under test, from any framework."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import numpy as np

from lit_attrib.behavior import frameworks
from lit_attrib.behavior.inputs import Inputs
from lit_attrib.behavior.outputs import Kind, Outputs
from lit_attrib.behavior.reading import Rows, read_outputs, rows_of
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.options import one_of, whole_number

Predict = Callable[[list[Any]], Any]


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
        self._kind = frameworks.kind_of(predict) if outputs == "auto" else outputs
        self._class_names = None if class_names is None else np.array(class_names, dtype=object).tolist()
        self._batch_size = whole_number("batch_size", batch_size, least=1)
        self._module = None
        if (torch := sys.modules.get("torch")) and isinstance(predict, torch.nn.Module):
            from lit_attrib.behavior.modules import ModuleAdapter

            self._module = ModuleAdapter(predict, prepare, datamodule)

    def outputs(self, inputs: Inputs, numbers: np.ndarray, advance: Callable[[int], None]) -> Outputs:
        """Predict the inputs with these `numbers`. One that the model cannot take spoils no other."""
        batches: list[Rows] = []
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
        carried = frameworks.class_names(self._model) or frameworks.class_names(self._datamodule)
        outputs = read_outputs(batches, kind, self._class_names, carried)
        notes = {number: f"the model raised {one_line(error)}" for number, error in problems.items()}
        return outputs.placed(numbers[~np.isin(numbers, list(problems))], len(inputs), notes)

    @contextmanager
    def _ready(self) -> Iterator[Predict]:
        if self._module is not None:
            with self._module.evaluating():
                yield self._module
        elif torch := sys.modules.get("torch"):
            with frameworks.evaluating(getattr(self._model, "__self__", None)), torch.no_grad():
                yield self._call
        else:
            yield self._call

    def _call(self, inputs: list[Any]) -> Any:
        model, batch = self._model, inputs if self._prepare is None else self._prepare(inputs)
        if frameworks.is_pipeline(model):
            return frameworks.call_pipeline(model, batch)
        if callable(model):
            return model(batch)
        table = frameworks.as_table(inputs, model) if self._prepare is None else batch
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
