"""Edits: which training samples to drop or relabel, as a value that people can review."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lit_attrib.causes.answers import Noise
from lit_attrib.causes.labelled import LabelledSamples, previews
from lit_attrib.causes.suspects import Suspects
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import Generators
from lit_attrib.metrics.label_noise import LabelNoise
from lit_attrib.options import whole_number
from lit_attrib.reports.curation import on_edits, review_page, show_curation, suspects_figure, suspects_of
from lit_attrib.reports.writer import ReportWriter, saved
from lit_attrib.samples.edited import (
    DatasetIdentity,
    EditedDataset,
    LabelPlace,
    NewLabel,
    Relabel,
    find_label,
    relabeller,
    require_dataset,
    value_setter,
)
from lit_attrib.samples.fingerprint import as_text, from_text
from lit_attrib.samples.vocabulary import Vocabulary
from lit_attrib.storage.edits_file import (
    ACTIONS,
    EditsFile,
    as_cell,
    from_cell,
    has_values,
    read_edits,
    task_of,
    write_edits,
)
from lit_attrib.storage.files import PathLike, as_address
from lit_attrib.storage.stored import CURATION, MOST_PREVIEWS, StoredResult, file_of

FILE = "edits.csv"
_SURE = 0.8  # the chance that a suggested class needs to become the label
_FIRST = ["index", "source_index", "action", "label", "new_label", "p_wrong", "reason"]


class Policy(NamedTuple):
    """Samples whose label is wrong with a chance above `doubt` are dropped, or relabelled if their class is sure."""

    doubt: float
    relabels: bool = False

    def actions(self, noise: Noise) -> np.ndarray:
        edit = np.where(self.relabels & (noise.p_suggested > _SURE), "relabel", "drop")
        return np.where(noise.p_wrong > self.doubt, edit, "keep")


# From the mildest on. A model that learns wrong labels by heart gains most when the merely doubtful ones go too.
POLICIES = {"keep": Policy(1), "drop": Policy(0.5), "relabel": Policy(0.1, True), "drop_doubtful": Policy(0.1)}


@dataclass(frozen=True, eq=False, repr=False)
class Edits:
    """`curate`, `LabelMonitor` and `blame` make these. `Edits.of` and `Edits.load` take your own.

    Attributes:
        frame: A row for each sample, the likeliest wrong labels first. Its `index`, `action` and `new_label` are the
            edits, and may be changed in place.
        identity: Of the dataset, if that is known.
        chosen_on: The identities of the held-out samples that chose the edits, which may not judge them.
    """

    frame: pd.DataFrame
    identity: DatasetIdentity | None = None
    chosen_on: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    _found: StoredResult = field(default_factory=lambda: StoredResult(CURATION))  # all else that their maker found

    @classmethod
    def of(cls, *, drop: Iterable[int] = (), relabel: Mapping[int, NewLabel] | None = None) -> Self:
        """From positions in the dataset, and for `relabel` the new label of each.

        That is a class number, a float for a regression's target, or a dict of some outputs' numbers and new values.

        >>> Edits.of(drop=[4], relabel={7: 0}).frame["action"].tolist()
        ['drop', 'relabel']
        """

        def whole(name: str, values: Iterable[Any]) -> list[int]:
            return [whole_number(name, _plain(one), least=0) for one in values]

        dropped, relabel = list(dict.fromkeys(whole("each index", drop))), dict({} if relabel is None else relabel)
        new = list(map(_plain, relabel.values()))
        for row in (one for one in new if isinstance(one, list | tuple)):
            raise InputError(f"The new label {row} is a row. Name the outputs that change, as in {{3: 1, 7: 0}}.")
        of_values = any(isinstance(one, float | Mapping) for one in new)
        labels = [None] * len(dropped) + (list(map(as_cell, new)) if of_values else whole("each new label", new))
        columns: dict[str, Any] = {
            "index": np.array(dropped + whole("each index", relabel), dtype=np.int64),
            "action": ["drop"] * len(dropped) + ["relabel"] * len(relabel),
            "new_label": pd.Series(labels, dtype=object if of_values else "Int64"),
        }
        columns |= {"task": "regression"} if any(isinstance(one, float) for one in new) else {}
        edits = cls(pd.DataFrame(columns))
        edits._checked()
        return edits

    @property
    def dropped(self) -> list[int]:
        frame = self._checked()
        return sorted(frame["index"][frame["action"] == "drop"].tolist())

    @property
    def relabelled(self) -> dict[int, Any]:
        """The new label by index, as `Edits.of` takes it."""
        rows = self._checked().query("action == 'relabel'").sort_values("index")
        labels = map(from_cell if has_values(self.frame) else int, rows["new_label"])
        return dict(zip(rows["index"].tolist(), labels, strict=True))

    @property
    def estimated_wrong(self) -> float:
        """How many labels are wrong: the sum of `p_wrong`. NaN if nothing estimated that."""
        return float(self.frame["p_wrong"].sum(min_count=1)) if "p_wrong" in self.frame else np.nan

    @property
    def policy(self) -> str | None:
        return self._found.figures.get("policy")

    @property
    def trials(self) -> pd.DataFrame:
        """How each policy that `curate` tried did on held-out rows."""
        return self._found.tables.get("trials", pd.DataFrame())

    @property
    def duplicates(self) -> pd.DataFrame:
        """The samples that `curate` found to repeat a training sample, those whose labels conflict first."""
        return self._found.tables.get("duplicates", pd.DataFrame())

    @property
    def cells(self) -> pd.DataFrame:
        """The doubtful labels one by one, where a sample has several labels, targets or tokens."""
        return self._found.tables.get("cells", pd.DataFrame())

    def apply(self, dataset: Any, *, label: LabelPlace = None, other_inputs: bool = False) -> EditedDataset:
        """The edited dataset, as a `Subset` of `dataset`, which stays as it is.

        Args:
            label: Where a sample's label is, if that is unclear: its position, key or attribute. Or a function
                (sample, class number) -> the relabelled sample.
            other_inputs: These are the same samples, but prepared in another way, such as at another size. Then
                only their number and their labels are checked.
        """
        self.require_own(dataset, label, other_inputs)
        kept = np.setdiff1d(np.arange(len(dataset)), self.dropped).tolist()
        relabelled, relabel = self.relabelled, self.relabeller(dataset, label)
        if relabel is not None and has_values(self.frame):
            with Generators(dataset).preserved():  # so that a value that does not fit fails here, and not in a fit
                for index, new in relabelled.items():
                    relabel(dataset[index], new)
        return EditedDataset(dataset, kept, relabelled, relabel)

    def require_own(self, dataset: Any, label: LabelPlace = None, other_inputs: bool = False) -> None:
        require_dataset(dataset)
        identity, last = self.identity, np.max(self._checked()["index"].to_numpy(), initial=-1)
        if identity is not None and identity.size != len(dataset):
            raise InputError(
                f"These edits are for a dataset of {identity.size:,} samples, and this one has {len(dataset):,}. Pass "
                "the very dataset that the training loader had: after any split, and before any edit."
            )
        if last >= len(dataset):
            raise InputError(f"The edits name the index {last}, and this dataset's are 0 to {len(dataset) - 1}.")
        if other_inputs and self._labels() and not callable(label):
            find_label(dataset, self._labels(), label)
        if identity is not None and not other_inputs and not identity.matches(dataset):
            raise InputError(
                "These edits are for another dataset: its samples, their labels or their order differ. Pass the one "
                "that the training loader had. If only its preprocessing has changed, say other_inputs=True."
            )

    def relabeller(self, dataset: Any, label: LabelPlace = None) -> Relabel | None:
        if has_values(self.frame):
            return value_setter(dataset, label) if self.relabelled else None
        classes = set(self.relabelled.values())
        return relabeller(dataset, self._labels(), classes, label) if classes else None

    def show(self, dataset: Any = None, *, start: int = 0, count: int = 24) -> Figure:
        """A figure of `count` suspects. The edits hold the first 1,000 samples; later ones need their `dataset`."""
        rows = suspects_of(self.frame).iloc[whole_number("start", start, least=0) :]
        rows = rows.head(whole_number("count", count, least=1, most=MOST_PREVIEWS))
        if dataset is None:
            return suspects_figure(rows, self._found.previews.get("train", {}))
        self.require_own(dataset, other_inputs=True)
        return suspects_figure(rows, previews(dataset, rows["index"], Vocabulary.find([dataset])))

    def save(self, path: PathLike) -> None:
        """Write a CSV file. Another file of that name is kept as a backup, since it may hold a review."""
        if Path(path).suffix.lower() != ".csv":
            raise InputError(f"Edits are saved as CSV, so end the name {path} in .csv. For a folder, call report().")
        write_edits(path, EditsFile(self._checked(), str(self.identity or ""), as_text(self.chosen_on)))

    def report(self, dirpath: PathLike, logger: Any = None) -> Path:
        """Write the CSV file, a page of the suspects and all findings into a new folder, and to `logger` if given."""
        return saved(self._show, dirpath, logger)

    @classmethod
    def load(cls, path: PathLike, *, class_names: Sequence[str] | None = None) -> Self:
        """From a CSV file, or from the folder of a report. `class_names` let a typed file name its new labels."""
        path = as_address(path)
        frame, fingerprint, chosen_on = read_edits(path / FILE if path.is_dir() else path, class_names)
        try:
            edits = cls(frame, DatasetIdentity.parse(fingerprint) if fingerprint else None, from_text(chosen_on))
        except ValueError as error:
            raise InputError(f"The fingerprint in {path} was altered. Copy it from the file as saved.") from error
        return replace(edits, _found=StoredResult.read(CURATION, path)) if file_of(CURATION, path).exists() else edits

    def __repr__(self) -> str:
        return " ".join(on_edits(self._stored()))

    def _repr_html_(self) -> str:
        return review_page(self._stored(), most=24)

    def _show(self, writer: ReportWriter) -> None:
        self.save(writer.folder / FILE)
        (stored := self._stored()).write(writer.folder)
        show_curation(writer, stored)

    def _stored(self) -> StoredResult:
        frame, wrong = self._checked(), self.estimated_wrong
        judged = 0 if np.isnan(wrong) else int(frame["p_wrong"].count())
        figures = {"samples": judged or len(frame), "estimated_wrong": wrong if judged else None}
        figures |= {"dropped": len(self.dropped), "relabelled": len(self.relabelled)}
        tables = self._found.tables | {"suspects": suspects_of(frame).head(MOST_PREVIEWS)}
        return replace(self._found, figures=self._found.figures | figures, tables=tables)

    def _labels(self) -> dict[int, int]:
        if has_values(self.frame):
            return {}
        rows = self.frame.dropna(subset="label") if "label" in self.frame else self.frame.assign(label=0)[:0]
        return dict(zip(rows["index"].tolist(), map(int, rows["label"]), strict=True))

    def _checked(self) -> pd.DataFrame:
        """The frame, which its user may have changed."""
        frame = self.frame
        faults = {
            f"its action is none of {', '.join(ACTIONS)}": ~frame["action"].isin(ACTIONS),
            "it has two rows": frame["index"].duplicated(),
            "an index counts from 0": frame["index"] < 0,
        }
        found = [(frame["index"][rows].iloc[0], fault) for fault, rows in faults.items() if rows.any()]
        rows, task, of_values = frame[frame["action"] == "relabel"], task_of(frame), has_values(frame)
        for index, cell in zip(rows["index"], rows["new_label"], strict=True):
            if fault := _fault_of(from_cell(cell), task, of_values):
                found.append((index, fault))
        if found:
            raise InputError("The edit of the sample {} cannot be made: {}.".format(*found[0]))
        return frame


def _plain(value: Any) -> Any:
    """With Python's numbers in place of tensors and NumPy's."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(one) for key, one in value.items()}
    return value.squeeze().tolist() if hasattr(value, "squeeze") else value


def _fault_of(new: NewLabel | None, task: str | None, of_values: bool) -> str | None:
    if task in ("tokens", "pixels"):
        return "tokens and masks cannot be relabelled, but only dropped"
    if task == "multilabel":
        fits, what = isinstance(new, Mapping) and set(new.values()) <= {0, 1}, "labels with 0 or 1, as in 3=1 7=0"
    elif of_values:
        fits, what = new is not None, "a number, or outputs with their values, as in 3=1 7=0"
    else:
        fits, what = isinstance(new, float) and new >= 0 and new.is_integer(), "a class number"
    return None if fits else f"it is to be relabelled, so new_label must be {what}"


def edits_frame(samples: LabelledSamples, order: np.ndarray, suggested: np.ndarray, **columns: Any) -> pd.DataFrame:
    """The rows of `samples` in `order`. `columns` has their `action`, `p_wrong` and `reason`; -1 suggests no class."""

    def classes(numbers: Any) -> Any:
        return pd.Series(numbers, dtype="Int64").mask(np.asarray(numbers) < 0).array

    frame = samples.frame(order, **{name: own[order] for name, own in columns.items()})
    frame = frame.rename(columns={"label": "label_name"})
    frame = frame.assign(label=classes(frame.pop("label_number")), suggested=classes(suggested[order]))
    frame = frame.assign(new_label=frame["suggested"].where(frame["action"] == "relabel"))
    frame["suggested_name"] = samples.named(suggested[order])
    if samples.kind != "classes":
        frame = frame.assign(task=samples.kind, new_label=frame["new_label"].astype(object))
    if samples.kind == "regression" and samples.cells.shape[1] == 1:
        frame["label"] = samples.cells[order, 0]
    first = [*_FIRST, "label_name", "suggested", "suggested_name"]
    return frame[first + [name for name in frame if name not in first]]


def doubted_frame(samples: LabelledSamples, judged: np.ndarray, noise: Noise, policy: str) -> pd.DataFrame:
    """The edits of `policy`. `noise` is about those of `samples` that the mask `judged` has. The others are kept."""
    p_wrong, suggested = np.full(len(judged), np.nan), np.full(len(judged), -1)
    action, reason = np.full(len(judged), "keep", object), np.full(len(judged), "it could not be judged", object)
    p_wrong[judged], action[judged] = noise.p_wrong, POLICIES[policy].actions(noise)
    sure, wrong, doubtful = noise.p_suggested > _SURE, noise.p_wrong > 0.5, noise.p_wrong > POLICIES["relabel"].doubt
    like = f"it looks like the suggested {'class' if samples.kind == 'classes' else 'label'}"
    reasons = [like, "its label is probably wrong", "its label is doubtful"]
    reason[judged] = np.select([sure, wrong, doubtful], reasons, "its label looks right")
    order = np.argsort(-p_wrong, kind="stable")
    if isinstance(noise, LabelNoise):
        suggested[judged] = noise.suggested
        return edits_frame(samples, order, suggested, action=action, p_wrong=p_wrong, reason=reason)
    frame = edits_frame(samples, order, suggested, action=action, p_wrong=p_wrong, reason=reason)
    suspects, rows = Suspects(samples, judged, noise), (np.cumsum(judged) - 1)[order[: judged.sum()]]
    frame.loc[: len(rows) - 1, "suggested_name"] = list(map(suspects.remark, rows))
    for place in np.flatnonzero(frame["action"] == "relabel"):
        frame.loc[place, "new_label"] = as_cell(suspects.new_label(rows[place]))
    if frame["label"].dtype == float:
        frame["suggested"] = pd.Series(noise.suggested[rows, 0], dtype=float)
    return frame


def found_in(samples: LabelledSamples, frame: pd.DataFrame, **figures: Any) -> StoredResult:
    """With previews of the suspects."""
    return StoredResult(CURATION, figures, {}, {"train": samples.previews(suspects_of(frame)["index"])})
