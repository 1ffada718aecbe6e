"""The prediction table: one pass over a loader, from which every diagnostic can be redone."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np
import torch
from torch import Tensor

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.storage.files import Format, PathLike, as_address, local_copy
from lit_attrib.storage.tensors import Damaged, read_metadata, read_tensors, write_tensors
from lit_attrib.tasks import TASKS, Kind, two_sided

if TYPE_CHECKING:
    import pandas as pd

FORMAT = Format("lit_attrib.predictions", 3)
TaskName = Literal["multiclass", "binary", "multilabel", "regression"]
# What stands for a row's logits where those are too many to keep. The last four are means over `count` positions,
# and `confidence` and `correct` are about the likeliest class.
SUMMARY = ("count", "prediction", "confidence", "correct", "loss", "brier")


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """A row per labelled sample, or per labelled position of a sequence, in the order of the dataset.

    A row whose logits are NaN or infinite has no prediction. Such rows are kept apart, in `invalid_rows`.

    A large pass over tokens has a `summary` in place of the logits, which then have no columns. So has segmentation,
    where a row is all the pixels of one image that share their label, their prediction and their bin of confidence.
    """

    task: TaskName
    logits: Tensor = field(repr=False)  # (rows, classes); binary: (rows, 1); regression: the outputs
    labels: Tensor = field(repr=False)  # (rows,); else like the logits: multi-label -1, regression NaN if missing
    index: Tensor = field(repr=False)  # the position in loader.dataset; -1 if rows and samples do not correspond
    source_index: Tensor = field(repr=False)  # the same with Subsets unwrapped
    class_names: list[str] = field(repr=False)
    position: Tensor | None = field(default=None, repr=False)  # within the sequence
    sources: list[str] | None = field(default=None, repr=False)  # each row's file
    threshold: float = 0.5  # the probability above which a binary or multi-label output says yes
    invalid: int = 0  # how many rows are kept apart
    partial: str | None = None  # why the pass ended early
    fingerprint: str | None = field(default=None, repr=False)  # of a few samples' inputs, as kind:digest
    ignored_classes: list[int] = field(default_factory=list, repr=False)  # which have a logit, but are never scored
    caveats: list[str] = field(default_factory=list, repr=False)  # what to know before trusting its figures
    invalid_rows: "PredictionTable | None" = field(default=None, repr=False)  # format 1 has only their number
    summary: Tensor | None = field(default=None, repr=False)  # (rows, 6) float64, with the columns of SUMMARY
    confidence_bins: int | None = field(default=None, repr=False)  # by which pixels were pooled into rows
    variance: Tensor | None = field(default=None, repr=False)  # like the outputs, if a regression gives one

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def kind(self) -> Kind:
        if self.task == "multilabel" or self.task == "regression":
            return self.task
        return "pixels" if self.confidence_bins else "classes" if self.position is None else "tokens"

    @property
    def counts(self) -> Tensor:
        """How many pixels each row stands for; otherwise 1."""
        return torch.ones(len(self), dtype=torch.int64) if self.summary is None else self.summarised("count").long()

    def summarised(self, column: str) -> Tensor:
        assert self.summary is not None
        return self.summary[:, SUMMARY.index(column)]

    @property
    def valid(self) -> Tensor:
        """Which rows have a prediction."""
        if self.summary is not None:
            return self.summarised("confidence").isfinite()
        if self.task == "regression":
            return (self.logits.isfinite() | self.labels.isnan()).all(dim=1)
        if self.task == "multiclass":  # in which minus infinity is a masked class
            return self.logits.amax(dim=1).isfinite()
        return (self.logits.isfinite() | (self.labels < 0).view_as(self.logits)).all(dim=1)

    def picked(self, rows: Tensor) -> Self:
        """The rows with these numbers."""
        columns: dict[str, Any] = {name: column[rows] for name, column in self._tensors().items()}
        return replace(self, **columns, sources=self.sources and [self.sources[row] for row in rows.tolist()])

    def with_invalid_apart(self) -> Self:
        valid = self.valid
        if valid.all():
            return self
        apart = self.picked((~valid).nonzero()[:, 0])
        return replace(self.picked(valid.nonzero()[:, 0]), invalid=len(apart), invalid_rows=apart)

    def whole(self) -> Self:
        """With the invalid rows at its end."""
        if (apart := self.invalid_rows) is None:
            return self
        columns: dict[str, Any] = {
            name: torch.cat([own, getattr(apart, name)]) for name, own in self._tensors().items()
        }
        sources = None if apart.sources is None else [*(self.sources or ()), *apart.sources]
        return replace(self, **columns, sources=sources, invalid=0, invalid_rows=None)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    @property
    def predictions(self) -> Tensor:
        """Shaped like `labels`."""
        if self.summary is not None:
            return self.summarised("prediction").long()
        return TASKS[self.task].decide(self.logits, self.threshold)

    def to_frame(self) -> "pd.DataFrame":
        """Indices, label, prediction, confidence and loss, with a row for each known label.

        Multi-label rows name theirs in `class`. A regression's name theirs in `output`, and end in the `error`.
        """
        import pandas as pd

        rows, columns = np.arange(len(self)), {}
        cells: tuple[np.ndarray, ...] = (rows,)
        if self.labels.ndim == 2:
            is_regression = self.task == "regression"
            cells = rows, classes = np.nonzero((~self.labels.isnan() if is_regression else self.labels >= 0).numpy())
            columns = {"output" if is_regression else "class": np.array(self.class_names, dtype=object)[classes]}
        places = {"index": self.index, "source_index": self.source_index, "position": self.position}
        places_and_sources = {name: column.numpy()[rows] for name, column in places.items() if column is not None}
        if self.sources is not None:
            places_and_sources["source"] = np.array(self.sources, dtype=object)[rows]
        verdicts = {name: value.numpy() for name, value in self._verdicts(cells).items()}
        return pd.DataFrame(places_and_sources | columns | verdicts)

    def _verdicts(self, cells: tuple[np.ndarray, ...]) -> dict[str, Tensor]:
        labels, predictions = self.labels[cells], self.predictions[cells]
        if self.task == "regression":
            spread = {} if self.variance is None else {"deviation": self.variance[cells].sqrt()}
            return {"label": labels, "prediction": predictions, "error": predictions - labels} | spread
        answers = {"label": labels.long(), "prediction": predictions}
        if self.summary is not None:
            pixels = {"pixels": self.counts} if self.confidence_bins else {}
            return answers | {name: self.summarised(name) for name in ("confidence", "loss")} | pixels
        logits = self.logits[cells][:, None] if self.task == "multilabel" else self.logits
        log_p = two_sided(logits.double()).log_softmax(dim=1)
        return answers | {
            "confidence": log_p.gather(1, predictions[:, None])[:, 0].exp(),
            "loss": -log_p.gather(1, labels.long()[:, None])[:, 0],
        }

    def save(self, path: PathLike) -> None:
        """Write a .safetensors file."""
        whole = self.whole()
        tensors = whole._tensors()
        # As bytes rather than metadata, which a million paths would overflow.
        text = json.dumps({name: value for name, value in vars(whole).items() if name not in tensors})
        tensors["details"] = torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)
        write_tensors(_table_file(path), tensors, {"format": str(FORMAT)})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        path = _table_file(path)
        with local_copy(path) as file:
            FORMAT.check(read_metadata(file).get("format"), path)
            tensors = read_tensors(file)
        try:
            table = cls(**json.loads(tensors.pop("details").numpy().tobytes()), **tensors)
            table._check()
            return table.with_invalid_apart()
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise Damaged(f"{path} is no whole prediction table ({one_line(error)}). Save it again.") from error

    def _check(self) -> None:
        rows, width = self.logits.shape
        columns = (self.labels, self.index, self.source_index, self.position, self.sources, self.summary, self.variance)
        if self.task not in get_args(TaskName) or any(column is not None and len(column) != rows for column in columns):
            raise ValueError("its task is unknown, or its columns differ in length")
        if self.task == "regression":
            agree = self.labels.shape == (rows, width) and len(self.class_names) == width
        else:
            fits = (
                len(self.class_names) == max(width, 2)
                if self.summary is None
                else self.summary.shape[1] == len(SUMMARY)
            )
            agree = fits and not (self.labels >= len(self.class_names)).any()
        if not agree:
            raise ValueError("its labels, logits and class names disagree")


def _table_file(path: PathLike) -> Path:
    if Path(str(path)).suffix.lower() != ".safetensors":
        raise InputError(
            f"A prediction table is a .safetensors file, and {path} is none. To make one from your own logits, call "
            "prediction_table(logits, labels).save('NAME.safetensors')."
        )
    return as_address(path)
