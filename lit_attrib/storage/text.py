"""Keeping users' text harmless in CSV files and file names."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any

from pathvalidate import sanitize_filename

from lit_attrib.storage.files import PathLike, atomic_write

_FORMULA = re.compile(r"(?![+-][\d.]+$)[=+\-@\t\r]")
_OUR_SUFFIXES = (".csv", ".html", ".json", ".md", ".png", ".safetensors")


def write_csv(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row] for row in rows)


def folder_names(names: Sequence[str]) -> list[str]:
    """A distinct folder for each name, on any file system. One that had to change ends in its number."""
    folders: list[str] = []
    taken: set[str] = set()
    for number, name in enumerate(names):
        folder = str(sanitize_filename(name, "_", max_len=100)).strip(". ")
        # Our own files lie beside these folders.
        if folder != name or not folder or folder.lower().endswith(_OUR_SUFFIXES):
            folder = f"{folder}-{number}"
        while folder.casefold() in taken:
            folder = f"{folder}-{number}"
        folders.append(folder)
        taken.add(folder.casefold())
    return folders
