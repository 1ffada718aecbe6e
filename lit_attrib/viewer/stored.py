"""Our JSON and CSV files as plain values, without the pandas that `StoredResult` would bring."""

import csv
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lit_attrib.storage.files import Format
from lit_attrib.storage.stored import file_of
from lit_attrib.viewer.logs import Folder
from lit_attrib.viewer.predictions import short_source


def read_json(folder: Folder, file: str, kind: Format) -> dict[str, Any]:
    content = json.loads(folder.read(file), parse_constant=lambda _: None)
    kind.check(content.get("format"), f"{folder.name}/{file}")
    return content


def read_stored(folder: Folder, kind: Format) -> dict[str, Any]:
    """The `figures`, `tables` and `previews` of a `StoredResult`."""
    content = read_json(folder, file_of(kind, Path()).name, kind)
    return {key: content[key] for key in ("figures", "tables", "previews")}


def read_csv(folder: Folder, file: str) -> list[dict[str, str]]:
    """Without the apostrophes that keep a spreadsheet from running a text."""
    rows = csv.DictReader(io.StringIO(folder.read(file).decode("utf-8-sig"), newline=""))
    return [{name: re.sub(r"^'(?=[=+\-@\t\r])", "", cell) for name, cell in row.items()} for row in rows]


def records(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    if "source" in columns:
        columns = {**columns, "source": [short_source(path or "") for path in columns["source"]]}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
