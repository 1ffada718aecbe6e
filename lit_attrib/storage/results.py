"""A run's folder: its final figures, and the config that led to them."""

import fnmatch
import json
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import Format, PathLike, create_empty, file_system_of, is_remote, reachable, write_json

FORMAT = Format("lit_attrib.results", 1)
CONFIG_FORMAT = Format("lit_attrib.config", 1)
RESULTS, CONFIG, TABLE = "results.json", "config.yaml", "predictions.safetensors"
CLAIM = ".lit_attrib"  # an object store has no empty folders, so this empty file takes a name there


class ForeignFolder(InputError):
    """Nothing in a folder says that a run of ours wrote it."""


@dataclass(frozen=True)
class SavedRun:
    folder: Path
    config: dict[str, Any]
    results: dict[str, Any]

    @property
    def finished(self) -> str:
        """In ISO 8601 and UTC, so that the text sorts by time."""
        return str(self.results.get("finished", ""))


def read_run(folder: Path) -> SavedRun:
    """A finished run. For any other folder, the error's message is a clause that says what is wrong with it."""
    config, results = read_config(folder), _mapping(folder / RESULTS, json.loads)
    has_results = str(results.get("format")).startswith(f"{FORMAT.name}/")
    if not config and not has_results:
        raise ForeignFolder("it is no run of lit_attrib")
    if not (folder / RESULTS).exists():
        raise InputError(f"it has no {RESULTS}, so it is still running or was interrupted")
    if not config or not has_results:
        raise InputError(f"its {CONFIG if has_results else RESULTS} is missing, cut short or altered")
    try:
        FORMAT.check(results["format"], folder / RESULTS)
    except InputError as error:
        raise InputError(f"its format {results['format']} needs a later release of lit_attrib") from error
    return SavedRun(folder, config, results)


def read_config(folder: Path) -> dict[str, Any]:
    """The config that a run saved in `folder`, finished or not. It is empty if there is none."""
    config = _mapping(folder / CONFIG, yaml.safe_load)
    return config if "stages" in config and isinstance(config.get("output_dir"), str) else {}


def _mapping(path: Path, parse: Callable[[bytes], Any]) -> dict[str, Any]:
    try:
        content = parse(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError):
        return {}
    return content if isinstance(content, dict) else {}


def free_folder(folder: Path, results: Collection[str] = (RESULTS,)) -> Path:
    """`folder`, or if it holds any of `results` (names or patterns), the first of folder-2, ... that has none."""
    return next(candidate for candidate in _numbered(folder) if not holds_any(candidate, results))


def claim_folder(folder: Path, results: Sequence[str]) -> Path:
    """The same, made and claimed against other processes by an empty file with the first of the names `results`."""
    while True:
        free = free_folder(folder, results)
        if not is_remote(free):
            free.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            create_empty(free / results[0])
            return free


def holds_any(folder: Path, patterns: Collection[str]) -> bool:
    if is_remote(folder):
        files, root = file_system_of(folder)
        names = [PurePosixPath(name).name for name in files.ls(root, detail=False)] if files.isdir(root) else []
        return any(fnmatch.filter(names, pattern) for pattern in patterns)
    # The first test finds a name that the file system takes for the same, and a link to nothing.
    return any(os.path.lexists(folder / pattern) or any(folder.glob(pattern)) for pattern in patterns)


def _numbered(folder: Path) -> Iterator[Path]:
    yield folder
    if not folder.absolute().name:
        raise InputError(f"{folder} holds results already. Name a folder inside it.")
    yield from (folder.absolute().with_name(f"{folder.absolute().name}-{number}") for number in count(2))


def new_folder(path: PathLike) -> Path:
    """An empty folder: `path`, or if anything is there already, the first of path-2, path-3, ... that is free."""
    first = reachable(path)
    if not is_remote(first) and first.is_dir() and not any(first.iterdir()):
        return first
    if first.name in ("", ".."):
        raise InputError(f"{path} is not empty. Name a new folder.")
    return made_anew(first)


def made_anew(first: Path) -> Path:
    """The first of first, first-2, ... that this call could make, which claims it also against another process."""
    if not is_remote(first):
        first.parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        folder = first if number == 1 else first.with_name(f"{first.name}-{number}")
        with suppress(FileExistsError):
            if not is_remote(folder):
                folder.mkdir()
            elif holds_any(folder, ["*"]):
                continue
            else:
                create_empty(folder / CLAIM)
            break
    return folder


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    write_figures(folder / RESULTS, FORMAT, results)


def write_figures(path: Path, kind: Format, figures: Mapping[str, Any]) -> None:
    write_json(path, {"format": str(kind)} | _as_json(figures))


def _as_json(value: Any) -> Any:
    """JSON has no NaN, so an undefined figure is null."""
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
