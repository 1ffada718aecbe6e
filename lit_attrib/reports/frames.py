"""pandas frames as tables."""

from typing import Any

import pandas as pd

from lit_attrib.reports.writer import ReportWriter


def show_frame(writer: ReportWriter, name: str, frame: pd.DataFrame) -> None:
    header, *rows = as_rows(frame)
    writer.table(name, header, rows)


def as_rows(frame: pd.DataFrame) -> list[list[Any]]:
    """The header first. A named index becomes a column."""
    frame = frame.reset_index(drop=frame.index.name is None)
    return [list(frame.columns), *map(list, frame.itertuples(index=False))]
