"""Creating a file only if it is not there yet, also where the file system has no hard links."""

import errno
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from lit_attrib.storage.files import atomic_write


def refuse(*args, **kwargs):
    raise OSError(errno.ENOSYS, "Function not implemented")


def create(path, text):
    with atomic_write(path, replace=False) as draft:
        draft.write_text(text)
    return Path(path).read_text()


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("links", [True, False])
def test_writers_that_start_together_agree_on_one_file(links, monkeypatch, frequent_switches):
    if not links:
        monkeypatch.setattr("os.link", refuse)
    start, names = Barrier(6), [f"{number}.json" for number in range(40)]

    def write_all(writer):
        return [(start.wait(60), create(name, str(writer)))[1] for name in names]

    with ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(write_all, range(6)))
    assert all(own == [Path(name).read_text() for name in names] for own in seen)
    assert {path.name for path in Path().iterdir()} == set(names)


def test_the_draft_of_a_writer_that_was_killed_after_winning_is_put_in_place(monkeypatch):
    monkeypatch.setattr("os.link", refuse)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", lambda *args: sys.exit())
        create("file", "first")
    assert create("file", "second") == "first" and list(Path().iterdir()) == [Path("file")]


def test_a_file_system_that_cannot_rename_folders_either_still_keeps_the_first_file(monkeypatch):
    rename = Path.rename
    monkeypatch.setattr("os.link", refuse)
    monkeypatch.setattr(Path, "rename", lambda path, to: refuse() if path.is_dir() else rename(path, to))
    assert [create("file", text) for text in ("first", "second")] == ["first", "first"]
