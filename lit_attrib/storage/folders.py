"""A folder of ours, on this machine or at an fsspec address, in which other people may also put and edit files.

Whatever goes there is first written to a local draft, so no writer needs to know what kind of folder it is.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from lit_attrib.storage.files import DRAFT, draft_beside, file_system_of, is_remote
from lit_attrib.storage.results import CLAIM, RESULTS

# What the various file systems call the thing that changes with a file's content. The first that is there counts.
_VERSIONS = ("ETag", "etag", "md5Hash", "mtime", "last_modified", "updated", "created")
Stamp = tuple[int, Any]  # a file's size and version


class OwnFolder:
    """Remembers what it wrote. It replaces and removes only those files, and only while they are unedited.

    Args:
        path: A folder that this process has just claimed.
        claim: The name of the file by which it did so, if there is one.
    """

    def __init__(self, path: Path, claim: str = CLAIM) -> None:
        self.path = path
        self._written = {name: stamp for name, stamp in _stamps(path).items() if name == claim}
        self._mirrored: dict[str, Stamp] = {}

    @property
    def size(self) -> int:
        """The bytes of our files."""
        return sum(size for size, _ in self._written.values())

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty local folder of the same name. What the block leaves there moves here, also after an error."""
        try:
            with draft_beside(self.path / (self.path.absolute().name or "draft")) as draft:
                draft.mkdir()
                try:
                    yield draft
                finally:
                    self._take(draft, _stamps(draft))
        except BaseException:
            if self._written.keys() <= {CLAIM}:  # as on a full disk, where every pass would leave an empty folder
                self.remove()
            raise

    def mirror(self, local: Path) -> None:
        """Have this remote folder follow `local`, in which files have come, changed and gone since the last call."""
        now = {name: stamp for name, stamp in _stamps(local).items() if not (local / name).is_symlink()}
        self._take(local, {name: stamp for name, stamp in now.items() if self._mirrored.get(name) != stamp})
        self._remove(self._mirrored.keys() - now.keys())
        self._mirrored = now

    def remove(self) -> None:
        self._remove(set(self._written))
        _remove_if_empty(self.path)

    def _take(self, local: Path, files: dict[str, Stamp]) -> None:
        present = _stamps(self.path)
        free = [name for name in files if self._written.get(name) == present.get(name) or name not in present]
        taken = {}
        try:
            for name in sorted(free, key=lambda name: name == RESULTS):  # which marks a run as finished
                _move(local / name, self.path / name)
                taken[name] = files[name]
        finally:
            # A file that is moved keeps its stamp, and one that is uploaded gets another.
            stamps = _stamps(self.path) if taken and is_remote(self.path) else taken
            self._written |= {name: stamps[name] for name in taken if name in stamps}

    def _remove(self, names: set[str]) -> None:
        present = _stamps(self.path) if names else {}
        unedited = [name for name in names & present.keys() if self._written.get(name) == present[name]]
        for name in unedited:
            (self.path / name).unlink()
        self._written = {name: stamp for name, stamp in self._written.items() if name not in names}
        for inner in sorted({parent for name in unedited for parent in PurePosixPath(name).parents[:-1]}, reverse=True):
            _remove_if_empty(self.path / str(inner))


def _stamps(folder: Path) -> dict[str, Stamp]:
    """Of all files under `folder` but drafts, by their relative names."""
    files, root = file_system_of(folder)
    found = {name[len(root) :].lstrip("/"): info for name, info in files.find(root, detail=True).items()}
    return {
        name: (info["size"], next((info[key] for key in _VERSIONS if key in info), None))
        for name, info in found.items()
        if name and f"/{DRAFT}" not in f"/{name}"
    }


def _move(file: Path, target: Path) -> None:
    """An upload leaves the local file where it is."""
    if is_remote(target):
        files, name = file_system_of(target)
        files.put_file(str(file), name)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)


def _remove_if_empty(folder: Path) -> None:
    # An object store has no empty folders, and a remote path's own rmdir would remove all that is in one.
    files, name = file_system_of(folder)
    if files.isdir(name) and not files.ls(name):
        files.rmdir(name)
