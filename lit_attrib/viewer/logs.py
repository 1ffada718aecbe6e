"""Finding the runs and results under a log folder, and keeping every read inside it."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import file_system_of, is_remote
from lit_attrib.storage.results import CONFIG, RESULTS, TABLE

MOST_ENTRIES = 200_000  # files and folders that one search looks at

# What the front end asks for is a *part* of a folder. Any of these files shows that a folder has it.
_PARTS = {
    "findings": ("findings.json",),
    "predictions": (TABLE,),
    "previews": ("previews.json",),
    "worst": ("worst.json",),
    "slices": ("slices.csv",),
    "blame": ("blame.json", "blame_errors.csv"),
    "gain": ("gain.json",),
    "leaderboard": ("lds.json",),
    "queue": ("curation.json", "audit.json"),
}
_REPEATED = {"predictions", "leaderboard"}  # in a run's own folder, after its passes and figures have had more of them
_RUN_FILES = re.compile(rf"events\.out\.|hparams\.yaml$|metrics\.csv$|{CONFIG}$")
_INNER_FOLDERS = ("diagnostics", "labels", "behavior", "figures")
_WHEN = re.compile(r"(_epoch\d+)?_step(\d+)|_partial|-\d+$")


@dataclass(frozen=True)
class Folder:
    """`name` is its path below `root`, with forward slashes."""

    root: Path
    name: str = "."

    def path(self, file: str = ".") -> Path:
        """Refuses whatever lies outside the root, also by way of a link."""
        relative = PurePosixPath(self.name, file)
        path = self.root.joinpath(*relative.parts)
        if (
            relative.is_absolute()
            or ".." in relative.parts
            or not (is_remote(path) or path.resolve().is_relative_to(self.root.resolve()))
        ):
            raise InputError(f"{relative} lies outside the log folder, so it is not shown. Copy it there.")
        return path

    def has(self, file: str) -> bool:
        return self.path(file).is_file()

    def read(self, file: str) -> bytes:
        if not self.has(file):
            raise FileNotFoundError(f"there is no {file}")
        return self.path(file).read_bytes()

    def entries(self) -> dict[str, dict[str, Any]]:
        """What the file system says about each thing in it, by name. One that has gone or is locked has none."""
        try:
            files, name = file_system_of(self.path())
            found = {PurePosixPath(info["name"]).name: info for info in files.ls(name, detail=True)}
        except (OSError, InputError):
            return {}
        return {name: info for name, info in sorted(found.items()) if not name.startswith(".")}


def find_runs(root: Path, most: int = MOST_ENTRIES) -> list[dict[str, Any]]:
    """The newest run first, each with its folders from the oldest to the newest.

    A folder's `parts` give a stamp for each, which changes with its file. It is `superseded` if a later pass or
    result of the same kind follows it.
    """
    runs: dict[str, list[dict[str, Any]]] = {}
    for run, folder in walk(root, most):
        runs.setdefault(run, []).append(folder)
    for name, folders in runs.items():
        inner = {part for folder in folders if folder["path"] != name for part in folder["parts"]}
        for own in (folder for folder in folders if folder["path"] == name):
            own["parts"] = {part: stamp for part, stamp in own["parts"].items() if part not in inner & _REPEATED}
        folders.sort(key=_order)
        latest = {_WHEN.sub("", folder["path"]): folder for folder in folders}
        for folder in folders:
            folder["superseded"] = latest[_WHEN.sub("", folder["path"])] is not folder
    listed = [{"name": name, "time": max(one["time"] for one in own), "folders": own} for name, own in runs.items()]
    return sorted(listed, key=lambda run: -run["time"])


def walk(root: Path, most: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each folder that holds results, with the name of its run. The nearest come first."""
    pending: deque[tuple[PurePosixPath, PurePosixPath | None]] = deque([(PurePosixPath(), None)])
    while pending and most > 0:
        name, run = pending.popleft()
        folder = Folder(root, str(name))
        entries = folder.entries()
        most -= len(entries)
        if {"manifest.json", "subsets"} <= entries.keys():  # a bank, of thousands of folders
            continue
        # A run is where a logger writes. With no logger, it is where the callbacks have put their folders.
        if any(map(_RUN_FILES.match, entries)) or (run is None and any(inner in entries for inner in _INNER_FOLDERS)):
            run = name
        if files := _files_of_parts(folder, entries):
            stamps = {part: f"{info['size']}@{_time(info)}" for part, info in files.items()}
            yield str(run or name), {"path": str(name), "parts": stamps, "time": max(map(_time, files.values()))}
        if TABLE not in entries or not _WHEN.search(name.name) or run == name:  # a pass has a folder for each class
            inner = (own for own, info in entries.items() if info["type"] == "directory" and not info.get("islink"))
            pending.extend((name / own, run) for own in inner)


def _files_of_parts(folder: Folder, entries: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    files = {name: info for name, info in entries.items() if info["type"] == "file"}
    found = {part: files[name] for part, names in _PARTS.items() for name in reversed(names) if name in files}
    for part in _parts_of_results(folder, _time(files[RESULTS])) if RESULTS in files else ():
        found.setdefault(part, files[RESULTS])
    # The first release stored no previews and no findings, but saved some samples in a folder for each class.
    if "false_positives.csv" in files and "findings" not in found and len(files) < len(entries):
        found.setdefault("previews", files["false_positives.csv"])
    if (found or folder.name.endswith("figures")) and (pictures := [name for name in files if name.endswith(".png")]):
        found["figures"] = max(map(files.__getitem__, pictures), key=_time)
    return found


@lru_cache(4096)
def _parts_of_results(folder: Folder, _written: float) -> list[str]:
    """A run's results and a suite's have the same name, as do many files that are not ours."""
    with suppress(OSError, InputError), folder.path(RESULTS).open("rb") as file:
        start = file.read(100)
        if b'"lit_attrib.behavior_results/' in start:
            return ["behavior"]
        if b'"lit_attrib.results/' in start:
            return ["findings", "leaderboard"] if b'"leaderboard"' in file.read() else ["findings"]
    return []


def _time(info: dict[str, Any]) -> float:
    time = next((info[key] for key in ("mtime", "LastModified", "last_modified", "created") if key in info), 0)
    return time.timestamp() if isinstance(time, datetime) else float(time)


def _order(folder: dict[str, Any]) -> tuple[bool, int, float]:
    """By step before time, because a copy of a run loses its times. Testing comes after validating."""
    name = PurePosixPath(folder["path"]).name
    step = re.search(r"_step(\d+)", name)
    return name.startswith("test_"), int(step[1]) if step else 0, folder["time"]
