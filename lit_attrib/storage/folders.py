"""A folder of ours in which other people may also put and edit files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lit_attrib.storage.files import draft_beside
from lit_attrib.storage.results import made_anew


class OwnFolder:
    """A new folder that remembers what it wrote. It replaces and removes only those files, and only while unedited."""

    def __init__(self, wanted: Path) -> None:
        self.path = made_anew(wanted)
        self._written: dict[str, tuple[int, int]] = {}  # by name, the size and the time of the last change

    @property
    def size(self) -> int:
        """The bytes of our files."""
        return sum(size for size, _ in self._written.values())

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder of the same name. What the block leaves there moves into this one, also after an error."""
        with draft_beside(self.path) as draft:
            draft.mkdir()
            try:
                yield draft
            finally:
                self._take(draft)
                if not self._written:  # as on a full disk, where every pass would leave an empty folder
                    self.remove()

    def remove(self) -> None:
        ours = self._unedited()
        for name in ours:
            (self.path / name).unlink()
        self._written = {}
        for folder in sorted({Path(), *(parent for name in ours for parent in Path(name).parents)}, reverse=True):
            with suppress(OSError):  # it holds someone else's file
                (self.path / folder).rmdir()

    def _take(self, draft: Path) -> None:
        theirs = _stamps(self.path).keys() - self._unedited()
        for name, stamp in _stamps(draft).items():
            if name not in theirs:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).replace(self.path / name)
                self._written[name] = stamp

    def _unedited(self) -> set[str]:
        return {name for name, stamp in _stamps(self.path).items() if self._written.get(name) == stamp}


def _stamps(folder: Path) -> dict[str, tuple[int, int]]:
    found = ((path.relative_to(folder).as_posix(), path.lstat()) for path in folder.rglob("*") if not path.is_dir())
    return {name: (status.st_size, status.st_mtime_ns) for name, status in found}
