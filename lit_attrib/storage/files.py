"""Files that are written whole or not at all, and that say which format they hold."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_attrib.exceptions import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike, *, replace: bool = True) -> Iterator[Path]:
    """Yield a draft to write to, which becomes `path` once the block succeeds.

    With `replace=False` an existing file wins, also against another process, and the draft is dropped.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            # A hard link fails if its name is taken, so it needs no lock, which network file systems get wrong.
            with suppress(FileExistsError):
                os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: PathLike, content: Mapping[str, Any], *, replace: bool = True) -> None:
    with atomic_write(path, replace=replace) as draft:
        draft.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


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
