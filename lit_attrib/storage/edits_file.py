"""Edits as a CSV file that people review in a spreadsheet, or type by hand.

What is said about the whole file stands in columns, so that it outlives sorting the rows and deleting some.
"""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lit_attrib.exceptions import InputError, listed, one_line
from lit_attrib.options import folded
from lit_attrib.storage.files import Format, PathLike, as_address, atomic_write, set_aside
from lit_attrib.storage.text import write_csv

FORMAT = Format("lit_attrib.edits", 1)
ACTIONS = ("keep", "drop", "relabel")
_WHOLE = ("index", "source_index", "label", "suggested")
_REAL = ("p_wrong", "harm")
_TASKS = ("multilabel", "regression", "tokens", "pixels")  # a file of classes need not name its task
_SEPARATORS, _TITLE_ROWS = ",;\t|", 50
_ID_LETTERS, _IDS_IN_A_CELL = 8, 4000  # a spreadsheet's cell holds 32,767 letters
_MISSING = {"", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\u2019])\d{3}(\1\d{3})*([.,]0{1,2})?")
_VALUE = r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d{1,2})?"
_PAIR = re.compile(rf"(\d{{1,9}}) *= *({_VALUE})")
_DECIMAL = re.compile(r"(\d*)([.,])(\d+)(?![\de]| *=)")
_PLAIN = re.compile(r"\+?(\d{1,18})([.,]0*)?")


class EditsFile(NamedTuple):
    frame: pd.DataFrame
    fingerprint: str  # of the dataset; empty if it is unknown
    chosen_on: str  # the identities of the held-out samples that chose the edits


def task_of(frame: pd.DataFrame) -> str | None:
    """What its column `task` says, on any of its rows. None for classes."""
    stated = {re.sub(r"[ _-]", "", folded(cell)) for cell in frame["task"].unique()} if "task" in frame else set()
    return next((task for task in _TASKS if task in stated), None)


def has_values(frame: pd.DataFrame) -> bool:
    """Whether its new labels are a regression's targets or a multi-label model's answers, and no class numbers."""
    names_outputs = any(isinstance(cell, str) and "=" in cell for cell in frame["new_label"])
    return names_outputs or task_of(frame) in ("multilabel", "regression")


def as_cell(values: float | Mapping[int, float]) -> float | str:
    """For the column new_label.

    >>> as_cell({3: 1.0, 7: 0}), from_cell("3=1; 7 = 0,5"), from_cell("-2.5"), from_cell("3=1 3=0")
    ('3=1 7=0', {3: 1.0, 7: 0.5}, -2.5, None)
    """
    if not isinstance(values, Mapping):
        return values
    return " ".join(f"{output}={value}".removesuffix(".0") for output, value in values.items())


def from_cell(cell: Any) -> float | dict[int, float] | None:
    """None if it is neither a number nor some outputs with a number each."""
    text = folded(cell).replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(_VALUE, text):
        return float(text.replace(",", "."))
    pairs = [_PAIR.fullmatch(part) for part in re.split(r"[;, ] *(?=\d+ *=)", text)]
    values = {int(pair[1]): float(pair[2].replace(",", ".")) for pair in pairs if pair}
    return values if len(values) == len(pairs) else None


def write_edits(path: PathLike, content: EditsFile) -> None:
    """A file of that name may hold a review, so unless it is the same it is kept as a backup."""
    path, frame = as_address(path), content.frame
    ids = len(content.chosen_on) // _ID_LETTERS
    step = _ID_LETTERS * int(np.clip(np.ceil(ids / max(len(frame), 1)), 1, _IDS_IN_A_CELL))
    pieces = [content.chosen_on[start : start + step] for start in range(0, step * len(frame), step)]
    # The x keeps a spreadsheet from taking a piece for a number.
    about = {"chosen_on": [piece and f"x{piece}" for piece in pieces]} if ids else {}
    frame = frame.assign(format=str(FORMAT), fingerprint=content.fingerprint, **about)
    with atomic_write(path) as draft:
        write_csv(draft, list(frame), frame.astype(object).where(frame.notna(), "").itertuples(index=False))
        if path.is_file() and path.read_bytes() != draft.read_bytes():
            set_aside(path)


def read_edits(path: PathLike, class_names: Sequence[str] | None = None) -> EditsFile:
    path = as_address(path)
    cells = _cells(path)
    for found in set(cells.pop("format") if "format" in cells else ()) - {""}:
        FORMAT.check(found.lower(), path)
    fingerprints = {text.lower() for text in cells.pop("fingerprint")} - {""} if "fingerprint" in cells else set()
    if len(fingerprints) > 1:
        raise InputError(f"The rows of {path} have different fingerprints, so they are of several datasets. Split it.")
    pieces = [piece.lower() for piece in cells.pop("chosen_on")] if "chosen_on" in cells else []
    if not all(re.fullmatch(r"(x([0-9a-f]{8})+)?", piece) for piece in pieces):
        raise InputError(f"The column chosen_on of {path} was altered. Copy it again from the file as it was saved.")
    try:
        frame = _typed(cells, class_names)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    return EditsFile(frame, next(iter(fingerprints), ""), "".join(piece[1:] for piece in pieces))


def _cells(path: Path) -> pd.DataFrame:
    """As text, by the number of their line."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({one_line(error)}). Check the path.") from error
    text = content.decode(json.detect_encoding(content), "replace")
    try:
        header, rows = _below_the_header(text, path)
        found = {line: row for line, row in rows if any(row) and _names(row)[: len(header)] != header}
    except csv.Error as error:
        raise InputError(
            f"{path} is no CSV file ({one_line(error)}). Save it as CSV, and look for a stray quote."
        ) from error
    for line, row in found.items():
        if any(row[len(header) :]):
            raise InputError(f"{path}, line {line}: there are more cells than columns. Put text with commas in quotes.")
    if twice := {name for name in header if name and header.count(name) > 1}:
        raise InputError(f"{path} has two columns named {min(twice)}. Remove one.")
    columns = {name: [row[n] if n < len(row) else "" for row in found.values()] for n, name in enumerate(header)}
    return pd.DataFrame({name: own for name, own in columns.items() if name}, list(found), dtype=object)


def _below_the_header(text: str, path: Path) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        for _, row in islice(rows, _TITLE_ROWS):
            if {"index", "action"} <= set(header := _names(row)):
                return header, rows
    raise InputError(f"{path} has no header with the columns index and action. Add one, and save the file as CSV.")


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text + "\n\n", newline=""), delimiter=separator, skipinitialspace=True)
    for row in reader:
        # The apostrophe is the one that kept a spreadsheet from running the text.
        yield reader.line_num, [re.sub(r"^'(?=[=+\-@\t\r])", "", cell).strip() for cell in row]
    if row:  # the empty line that was added has been swallowed, and so may many edits
        raise csv.Error("a quote is never closed")


def _names(row: list[str]) -> list[str]:
    return [re.sub(r"[ -]", "_", folded(cell)) for cell in row]


def _typed(cells: pd.DataFrame, class_names: Sequence[str] | None) -> pd.DataFrame:
    frame = cells.assign(action=cells["action"].map(folded))
    if "new_label" not in frame:
        frame["new_label"] = ""
    for line, action in frame["action"][~frame["action"].isin(ACTIONS)].items():
        raise InputError(f"line {line}: the action {action!r} is none of {', '.join(ACTIONS)}. Type one of those.")
    # Only a relabelled row's new label counts, so that a reviewer can reject one by changing the action alone.
    frame["new_label"] = frame["new_label"].where(frame["action"] == "relabel", "")
    if task := task_of(frame):
        frame["task"] = task
    of_values = has_values(frame)
    for column in (name for name in (*_WHOLE, *_REAL) if name in frame):
        is_real = column in _REAL or (of_values and column in ("label", "suggested"))
        frame[column] = list(map(_real, frame[column])) if is_real else _numbers(frame[column], {})
    if of_values:
        frame["new_label"] = _values(frame["new_label"], _decimal_mark(cells))
    else:
        frame["new_label"] = _numbers(frame["new_label"], _classes_by_name(frame, class_names))
    for line in frame.index[frame["index"].isna()]:
        raise InputError(f"line {line}: the index is missing. Give the sample's position in the dataset, from 0.")
    for line in frame.index[(frame["action"] == "relabel") & frame["new_label"].isna()]:
        raise InputError(f"line {line}: the action is relabel, and new_label is empty. Fill it in, or say drop.")
    frame = frame.drop_duplicates(["index", "action", "new_label"]).astype({"index": "int64"})
    for line, index in frame["index"][frame["index"].duplicated()].items():
        raise InputError(f"line {line}: an earlier line has another edit for the sample {index}. Keep one of them.")
    return frame.reset_index(drop=True).infer_objects()


def _classes_by_name(frame: pd.DataFrame, class_names: Sequence[str] | None) -> dict[str, set[int]]:
    pairs = [(number, str(name)) for number, name in enumerate(() if class_names is None else class_names)]
    for column in (name for name in ("label", "suggested") if {name, f"{name}_name"} <= set(frame)):
        named = frame[frame[column].notna() & (frame[f"{column}_name"] != "")]
        numbers, names = named[column], named[f"{column}_name"].map(folded)
        pairs += set(zip(numbers, names, strict=True))
        if column == "label":
            _require_unchanged_labels(numbers, names)
    classes: dict[str, set[int]] = {}
    for number, name in pairs:
        classes.setdefault(folded(name), set()).add(int(number))
    return classes


def _require_unchanged_labels(numbers: pd.Series, names: pd.Series) -> None:
    """A reviewer may well correct one of these columns, which would have no effect."""
    alike, by_number, by_name = (numbers.groupby(key).transform("size") for key in ([numbers, names], numbers, names))
    # Two classes may share a name, but then neither has a lone row.
    for line in numbers.index[(2 * alike <= by_number) | ((alike == 1) & (by_name > 1))]:
        raise InputError(
            f"line {line}: label and label_name do not go together. Both must stay as they were. To change a label, "
            "set the action to relabel and fill in new_label."
        )


def _decimal_mark(cells: pd.DataFrame) -> str:
    """A comma if all numbers that can tell have one."""
    texts = cells.filter(["label", "new_label", "suggested", *_REAL]).to_numpy().ravel()
    marks = {number[2] for text in texts for number in _DECIMAL.finditer(text) if not _GROUPED.fullmatch(number[0])}
    return "," if marks == {","} else "."


def _values(column: pd.Series, decimal_mark: str) -> pd.Series:
    def value(line: Any, text: str) -> float | str:
        if folded(text) in _MISSING:
            return np.nan
        grouped = any(one[2] != decimal_mark and _GROUPED.fullmatch(one[0]) for one in _DECIMAL.finditer(text))
        if grouped or (values := from_cell(text)) is None:
            raise InputError(
                f"line {line}: new_label is {text!r}. Give a number such as -1250{decimal_mark}5, with no thousands "
                "separator, or each output's number with its value, as in 3=1 7=0."
            )
        return as_cell(values)

    return pd.Series([value(*cell) for cell in column.items()], column.index, object)


def _numbers(column: pd.Series, classes: dict[str, set[int]]) -> Any:
    return pd.array(
        [_number(folded(text), classes, f"line {line}: {column.name}") for line, text in column.items()], "Int64"
    )


def _number(text: str, classes: dict[str, set[int]], where: str) -> int | None:
    plain, grouped, named = _PLAIN.fullmatch(text), _GROUPED.fullmatch(text), classes.get(text, set())
    readings = set(named) | ({int(plain[1])} if plain else set())
    readings |= {int(re.sub(r"\D", "", text.removesuffix(grouped[3] or "")))} if grouped else set()
    if plain and not grouped:  # a number is always a class's number, also where some class has it for a name
        return int(plain[1])
    if len(readings) > 1:
        raise InputError(f"{where} is {text!r}, which could mean {listed(sorted(readings))}. Type the plain number.")
    if not readings and text not in _MISSING:
        names = f", or one of {listed(list(classes))}" if classes else ""
        remedy = " For names, pass class_names=." if where.endswith("new_label") and not classes else ""
        remedy += " For a regression, add a column task that says regression." if remedy else ""
        raise InputError(f"{where} is {text!r}. It must be a whole number from 0, in plain digits{names}.{remedy}")
    return next(iter(readings), None)


def _real(text: str) -> float:
    """No edit depends on it, so one that cannot be read is only undefined."""
    try:
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-").rstrip("% "))
    except ValueError:
        return np.nan
    return number / 100 if text.endswith("%") else number
