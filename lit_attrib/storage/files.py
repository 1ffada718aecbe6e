"""Files that are written whole or not at all, and that say which format they hold."""

import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from lit_attrib.exceptions import InputError

PathLike = str | os.PathLike[str]
_DRAFT = ".draft-"
_ABANDONED = 3600  # seconds
BACKUP = ".bak"


def as_path(path: PathLike) -> Path:
    """A path that a user gave, with `~` expanded as a shell does: a name such as `~draft` that is no user's stays."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises for such a name)


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """A path with the same name in a hidden folder on the same file system, which is removed after the block."""
    # In a folder of its own, a draft keeps its name, and a library's temporary files are not left beside the result.
    draft = path.with_name(f"{_DRAFT}{uuid.uuid4().hex}") / path.name
    draft.parent.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)


@contextmanager
def atomic_write(path: PathLike, *, replace: bool = True) -> Iterator[Path]:
    """Yield a draft to write to, which becomes `path` once the block succeeds.

    With `replace=False` an existing file wins, also against another process, and the draft is dropped.
    """
    path = as_path(path)
    with draft_beside(path) as draft:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            _place_if_first(draft, path)


def _place_if_first(draft: Path, path: Path) -> None:
    """Without a lock, which network file systems get wrong and a killed process would leave behind."""
    try:
        os.link(draft, path)  # which fails if the name is taken
    except FileExistsError:
        pass
    except OSError:  # there are no hard links, as on Google Drive or a FAT disk
        _place_by_renaming(draft, path)


def _place_by_renaming(draft: Path, path: Path) -> None:
    """A folder cannot be renamed onto one that holds a file, so only one process's draft gets into `claim`.

    Any process then moves that draft into place, so none has to wait for the winner.
    """
    claim, own = path.with_name(f"{_DRAFT}for-{path.name}"), draft.rename(draft.with_name(draft.parent.name))
    with suppress(OSError):  # someone else's is there, or this file system cannot even rename a folder
        own.parent.rename(claim)
    with suppress(FileNotFoundError):  # someone else has just moved it
        # Listed before `path` is looked at: a second draft can get in only once the first has become `path`.
        winner = next(claim.glob("*"), own)
        if not path.exists():
            winner.replace(path)
    shutil.rmtree(claim, ignore_errors=True)


def set_aside(path: Path) -> Path:
    """Rename a file that may hold someone's work to name.bak, or else name.2.bak, ..., and return its new path."""
    names = (f"{path.name}{BACKUP}" if number == 1 else f"{path.name}.{number}{BACKUP}" for number in count(1))
    return path.rename(next(backup for backup in map(path.with_name, names) if not backup.exists()))


def remove_dead_drafts(folder: Path, superseded: Callable[[Path], bool]) -> None:
    """Those of killed processes. Another process may be writing, so a young one goes only if its file is superseded."""
    for home in folder.glob(f"{_DRAFT}*"):
        with suppress(OSError):  # its writer has just finished
            old = time.time() - home.stat().st_mtime > _ABANDONED
            if old or any(superseded(folder / draft.name) for draft in home.iterdir()):
                shutil.rmtree(home)


def write_json(path: PathLike, content: Mapping[str, Any], *, replace: bool = True) -> None:
    """Indented, with letters of any script as they are, and the same bytes on every system."""
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    with atomic_write(path, replace=replace) as draft:
        draft.write_bytes(text.encode("utf-8", "backslashreplace"))


@dataclass(frozen=True)
class Format:
    """A stored format, written into each of its files as `name/version`."""

    name: str
    version: int

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"

    def check(self, found: Any, path: PathLike) -> None:
        name, _, version = str(found).partition("/")
        if name != self.name or not version.isdecimal():
            raise InputError(f"{path} is not a {self.name} file (its format is {found!r}). Check the path.")
        if int(version) > self.version:
            raise InputError(f"{path} has format {found}, and this release reads up to {self}. Upgrade lit_attrib.")
