"""Files, local or remote, that are written whole or not at all, and that say which format they hold."""

import json
import os
import re
import shutil
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, cast

from lit_attrib.exceptions import InputError, one_line

PathLike = str | os.PathLike[str]
DRAFT = ".draft-"
_ABANDONED = 3600  # seconds
BACKUP = ".bak"
_ADDRESS, _LOCAL = re.compile(r"(\w+::)*[A-Za-z][\w+-]+://"), re.compile(r"^(file|local)://")


def as_path(path: PathLike) -> Path:
    """A user's path on this machine, with `~` expanded as a shell does: a name such as `~draft` stays."""
    if is_remote(path):
        raise InputError(f"{path} is a remote address, and this needs a local path. Give one, or mount the store.")
    return Path(os.path.expanduser(_LOCAL.sub("", os.fspath(path))))  # noqa: PTH111 (pathlib's raises for such a name)


def is_remote(path: PathLike) -> bool:
    return bool(_ADDRESS.match(str(path))) and not _LOCAL.match(str(path))


def as_address(path: PathLike) -> Path:
    """The same for what may also be at an fsspec address such as s3://bucket/runs. A UPath has a Path's methods."""
    if not is_remote(path):
        return as_path(path)
    from upath import UPath  # late, so that the command line starts quickly

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "UPath .* not explicitly implemented")  # fsspec's own methods suffice
            address = UPath(path)
        address.fs.invalidate_cache()
    except (ImportError, ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be used ({one_line(error)}). Check it, or install its file system.") from error
    return cast(Path, address)


def reachable(path: PathLike) -> Path:
    """`as_address`, after making sure that a remote store answers. Each has errors of its own for when it does not."""
    address = as_address(path)
    try:
        if is_remote(address):
            with suppress(FileNotFoundError):
                address.stat()
    except Exception as error:
        raise InputError(f"{path} cannot be reached ({one_line(error)}). Check it and your credentials.") from error
    return address


def file_system_of(path: Path) -> tuple[Any, str]:
    """Its fsspec file system, which has forgotten its listings because others write too, and its name there."""
    from fsspec.implementations.local import LocalFileSystem

    remote: Any = path
    files, name = (remote.fs, remote.path) if is_remote(path) else (LocalFileSystem(), path.absolute().as_posix())
    files.invalidate_cache()
    return files, name


@contextmanager
def local_copy(path: PathLike) -> Iterator[Path]:
    """The file itself, or for the length of the block a download of it."""
    address = reachable(path)
    if not is_remote(address):
        yield address
        return
    with draft_beside(address) as copy:
        files, name = file_system_of(address)
        if files.isfile(name):  # or else the reader says that there is none
            files.get_file(name, str(copy))
        try:
            yield copy
        except InputError as error:
            raise type(error)(str(error).replace(str(copy), str(address))) from error


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """A local path of the same name, if possible on the same file system. Its folder is removed after the block."""
    # In a folder of its own, a draft keeps its name, and a library's temporary files are not left beside the result.
    home = (Path(tempfile.gettempdir()) if is_remote(path) else path.parent) / f"{DRAFT}{uuid.uuid4().hex}"
    home.mkdir(0o700 if is_remote(path) else 0o777, parents=True)
    try:
        yield home / path.name
    finally:
        shutil.rmtree(home, ignore_errors=True)


@contextmanager
def atomic_write(path: PathLike, *, replace: bool = True) -> Iterator[Path]:
    """Yield a local draft to write to, which becomes `path` once the block succeeds.

    With `replace=False` an existing file wins, also against another process, and the draft is dropped.
    """
    path = as_address(path)
    with draft_beside(path) as draft:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if is_remote(path):
            files, name = file_system_of(path)
            with suppress(FileExistsError):
                files.put_file(str(draft), name, mode="overwrite" if replace else "create")
        elif replace:
            draft.replace(path)
        else:
            _place_if_first(draft, path)


def create_empty(path: Path) -> None:
    """Of several processes that try this, all but one get a FileExistsError."""
    if not is_remote(path):
        path.touch(exist_ok=False)
        return
    files, name = file_system_of(path)
    with draft_beside(path) as draft:
        draft.touch()
        files.put_file(str(draft), name, mode="create")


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
    claim, own = path.with_name(f"{DRAFT}for-{path.name}"), draft.rename(draft.with_name(draft.parent.name))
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
    for home in folder.glob(f"{DRAFT}*"):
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
