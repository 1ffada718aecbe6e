"""Inputs that are too large for JSON. A case refers to one as {"$file": path in the suite, "md5": its hash}."""

import hashlib
import io
import re
from collections.abc import Hashable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image

from lit_attrib.exceptions import InputError, one_line

KEY = "$file"
STORED_NAME = re.compile(r"files/[0-9a-f]{32}(?:\.[A-Za-z0-9]+)?")
_KEYS = {KEY, "md5", "row", "image"}
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


class FileWriter:
    """Collects one test's files. Its arrays share a .npy file per shape, which loads far faster than one each."""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}
        self._rows: dict[tuple[str, tuple[int, ...]], dict[bytes, int]] = {}
        self._pending: list[tuple[dict[str, Any], Hashable]] = []

    def add(self, content: Any) -> dict[str, Any]:
        """The reference to an array, a picture or (suffix, bytes). An array's is complete only after `finish`."""
        if isinstance(content, np.ndarray):
            kind = content.dtype.str, content.shape
            rows = self._rows.setdefault(kind, {})
            reference = {KEY: "", "md5": "", "row": rows.setdefault(content.tobytes(), len(rows))}
            self._pending.append((reference, kind))
            return reference
        if isinstance(content, Image.Image):
            kind_of_file = "png" if content.mode in _PNG_MODES else "tiff"
            content.save(buffer := io.BytesIO(), kind_of_file)
            return self._store(buffer.getvalue(), f".{kind_of_file}") | {"image": True}
        suffix, stored = content
        return self._store(stored, suffix if re.fullmatch(r"\.[A-Za-z0-9]+", suffix) else "")

    def finish(self) -> dict[str, bytes]:
        """Each file's content, by its path in the suite."""
        stored: dict[Hashable, dict[str, Any]] = {}
        for (dtype, shape), rows in self._rows.items():
            np.save(buffer := io.BytesIO(), np.frombuffer(b"".join(rows), dtype).reshape(len(rows), *shape))
            stored[dtype, shape] = self._store(buffer.getvalue(), ".npy")
        for reference, kind in self._pending:
            reference |= stored[kind]
        return self._files

    def _store(self, content: bytes, suffix: str) -> dict[str, Any]:
        md5 = _md5(content)
        self._files[f"files/{md5}{suffix}"] = content
        return {KEY: f"files/{md5}{suffix}", "md5": md5}


class FileReader:
    """Checks the references of the suite in `folder`, and turns them back into what they stand for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._checked: dict[tuple[str, str], Path] = {}
        self._arrays: dict[str, np.ndarray] = {}

    def check(self, reference: Mapping[str, Any]) -> Hashable:
        """Refuse a reference that cannot be trusted. Equal contents give equal results."""
        name, md5 = reference[KEY], reference.get("md5")
        if not (isinstance(name, str) and isinstance(md5, str) and reference.keys() <= _KEYS):
            raise InputError(f"a file reference has a path as {KEY} and a hash as md5, unlike {reference}")
        if (name, md5) not in self._checked:
            self._checked[name, md5] = self._verified(name, md5)
        if "row" not in reference:
            return md5, bool(reference.get("image"))
        if name not in self._arrays:
            self._arrays[name] = self._load_array(self._checked[name, md5])
        array, row = self._arrays[name], reference["row"]
        if type(row) is not int or not 0 <= row < len(array):
            raise InputError(f"{name} has the rows 0 to {len(array) - 1}, and no row {row!r}")
        return hashlib.sha256(array[row]).digest(), array.dtype, array.shape[1:]

    def open(self, reference: Mapping[str, Any]) -> Any:
        """An array or a picture of the caller's own, or an absolute path."""
        if "row" in reference:
            return self._arrays[reference[KEY]][reference["row"]].copy()
        path = self._checked[reference[KEY], reference["md5"]]
        if not reference.get("image"):
            return str(path)
        with Image.open(path) as picture:
            return picture.copy()

    def _verified(self, name: str, md5: str) -> Path:
        path = (self._folder / name).resolve()
        if PureWindowsPath(name).anchor or not path.is_relative_to(self._folder):
            raise InputError(f"the file {name!r} is outside the suite; give a path within {self._folder}")
        if not path.is_file():
            raise InputError(f"the file {path} is missing; restore it, or generate the suite again")
        if _md5(path.read_bytes()) != md5:
            raise InputError(f"the file {path} has been altered; restore it, or generate the suite again")
        return path

    @staticmethod
    def _load_array(path: Path) -> np.ndarray:
        try:
            with path.open("rb") as file:
                return np.ascontiguousarray(np.lib.format.read_array(file, allow_pickle=False))
        except ValueError as error:
            raise InputError(f"{path} is no plain NumPy array, so it has no rows ({one_line(error)})") from None


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
