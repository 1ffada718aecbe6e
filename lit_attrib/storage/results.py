"""A run's final figures."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lit_attrib.storage.files import Format, write_json

FORMAT = Format("lit_attrib.results", 1)
RESULTS = "results.json"


def free_folder(folder: Path, sign: str = RESULTS) -> Path:
    """`folder`, or if the file `sign` shows results there, the first of folder-2, folder-3, ... that has none."""
    candidate, number = folder, 1
    while (candidate / sign).exists():
        number += 1
        candidate = folder.with_name(f"{folder.name}-{number}")
    return candidate


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    write_json(folder / RESULTS, {"format": str(FORMAT)} | _as_json(results))


def _as_json(value: Any) -> Any:
    """JSON has no NaN, so an undefined figure is null."""
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
