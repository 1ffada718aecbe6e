"""A suite's files: the JSON of its tests, and the large inputs that are stored beside them."""

import hashlib
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.storage.files import BACKUP, Format, atomic_write, set_aside, write_json

RESULTS_FORMAT = Format("lit_attrib.behavior_results", 1)
SUITE_FORMAT = Format("lit_attrib.behavior_suite", 2)
_SUITE_KEYS = ("format", "generated_from", "seed", "checksum", "tests")
# Searched for rather than parsed, so that a file broken by hand can still be generated again.
_ORIGIN = re.compile(r'"generated_from"\s*:\s*"([^"]*)\.py"')

KEY = "$file"
STORED_NAME = re.compile(r"files/[0-9a-f]{32}(?:\.[A-Za-z0-9]+)?")
_KEYS = {KEY, "md5", "row", "image"}
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). Correct it there."
        ) from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}. Correct it.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is given twice in one object")
    return content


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


def json_files(folder: Path) -> list[Path]:
    names = (path.relative_to(folder) for path in visible_files(folder, "*.json"))
    return [folder / name for name in names if not STORED_NAME.fullmatch(name.as_posix())]


def visible_files(folder: Path, pattern: str) -> list[Path]:
    """At any depth, but not in hidden folders, which hold virtual environments and editors' copies."""
    found = (path for path in folder.rglob(pattern) if path.is_file())
    return sorted(path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts))


def read_modules(paths: Iterable[Path]) -> Iterator[tuple[Path, list[Any]]]:
    """The tests in each file, unchecked. A bare list is how model_test writes them."""
    for path in paths:
        content = read_json(path)
        if isinstance(content, list):
            yield path, content
        elif not _meant_as_tests(content):
            warnings.warn(f"{path} holds no tests, and is left out. Keep it outside the suite.", stacklevel=1)
        elif not str(content.get("format")).startswith(RESULTS_FORMAT.name):
            SUITE_FORMAT.check(content.get("format"), path)
            if content.keys() - set(_SUITE_KEYS) or not isinstance(content.get("tests"), list):
                raise InputError(f"{path} needs a list of tests, and may only have the keys {', '.join(_SUITE_KEYS)}.")
            yield path, content["tests"]


def _meant_as_tests(content: Any) -> bool:
    """Also with a misspelt key, so that a typo cannot take a file's tests out of the suite."""
    return isinstance(content, dict) and (
        bool(content.keys() & {"tests", "examples", "generated_from"})
        or str(content.get("format")).startswith(SUITE_FORMAT.name)
    )


def write_suite(folder: Path, seed: int, modules: Mapping[str, list[Any]], files: Mapping[str, bytes]) -> None:
    """Make `folder` hold the tests of `modules`, by their path.

    Whatever we did not write there stays, and a file of ours that someone has edited is kept as a backup.
    """
    ours = {path for path in json_files(folder) if _was_generated(path.relative_to(folder), _text(path))}
    targets = {folder / PurePosixPath(module).with_suffix(".json"): module for module in modules}
    if theirs := [path for path in targets if path.exists() and path not in ours]:
        raise InputError(
            f"{theirs[0]} was not generated by lit_attrib for this folder of tests, so it is not replaced. Move it "
            "away, or choose another folder for the suite (--suite)."
        )
    stored_before = _stored_names(ours)
    # In this order, an interruption leaves no case without its files.
    for name, content in files.items():
        _keep_if_altered(folder / name)
        with atomic_write(folder / name) as draft:
            draft.write_bytes(content)
    for path, module in targets.items():
        checksum = _checksum(seed, modules[module])
        _keep_if_edited(path, checksum)
        header = {"format": str(SUITE_FORMAT), "generated_from": module, "seed": seed, "checksum": checksum}
        write_json(path, header | {"tests": modules[module]})
    for path in ours - targets.keys():
        _keep_if_edited(path, None)
        path.unlink(missing_ok=True)
    others = {*json_files(folder), *visible_files(folder, f"*.json*{BACKUP}")} - targets.keys()
    for name in stored_before - files.keys() - _stored_names(others):
        _keep_if_altered(folder / name)
        (folder / name).unlink(missing_ok=True)


def _checksum(seed: Any, tests: Any) -> str:
    """Of the content, so that other line ends, indentation or order of keys are no edit."""
    return _md5(json.dumps([seed, tests], sort_keys=True).encode())


def _keep_if_edited(path: Path, coming: str | None) -> None:
    """Set a module's file aside, unless it is as we wrote it or its replacement, with checksum `coming`, is equal."""
    if not path.exists():
        return
    with suppress(InputError):  # JSON that is broken has been edited
        content = read_json(path)
        sound = isinstance(content, dict) and content.keys() <= set(_SUITE_KEYS)
        if sound and _checksum(content.get("seed"), content.get("tests")) in (content.get("checksum"), coming):
            return
    warnings.warn(
        f"{path} may have been edited by hand, so it is kept as {set_aside(path).name}, which is no part of the suite. "
        "To keep a case in the suite, add it to its test's module or to a JSON file with a name of your own.",
        stacklevel=1,
    )


def _keep_if_altered(path: Path) -> None:
    """A stored input is named after its content."""
    if path.exists() and not path.name.startswith(_md5(path.read_bytes())):
        warnings.warn(f"{path} has been altered, so it is kept as {set_aside(path).name}.", stacklevel=1)


def _was_generated(path: Path, text: str) -> bool:
    """A copy that someone made under another name is theirs, and so is the suite of a folder above or below."""
    origin = _ORIGIN.search(text)
    return origin is not None and path.as_posix() == f"{origin[1]}.json"


def _stored_names(paths: Iterable[Path]) -> set[str]:
    return {name for path in paths for name in STORED_NAME.findall(_text(path))}


def _text(path: Path) -> str:
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), "replace")
