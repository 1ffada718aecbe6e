"""Running a user's Python files."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from lit_attrib.exceptions import InputError, one_line


def load(path: Path) -> ModuleType:
    """Execute the file afresh. Call this inside `beside`."""
    module = ModuleType(f"lit_attrib_behavior_{path.stem}")
    module.__file__ = str(path.absolute())
    sys.modules[module.__name__] = module  # where dataclasses and pickle look
    with blaming(str(path), path):
        exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    return module


@contextmanager
def beside(*folders: Path) -> Iterator[None]:
    """Let files import their neighbours in `folders`, which are forgotten afterwards: other suites have their own."""
    homes, known = [str(folder.absolute()) for folder in folders], set(sys.modules)
    sys.path[:0] = homes
    try:
        yield
    finally:
        for home in homes:
            sys.path.remove(home)
        for name in set(sys.modules) - known:
            # Single files only. A package there may be a whole project, which must not be imported twice.
            if "." not in name and str(Path(getattr(sys.modules[name], "__file__", None) or "").parent) in homes:
                del sys.modules[name]


@contextmanager
def blaming(culprit: str, path: Path) -> Iterator[None]:
    """Turn whatever the user's code in `path` raises into one message, with the line that it came from."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path.absolute())]
        cause = str(error) if isinstance(error, InputError) else one_line(error)
        raise InputError(f"{culprit}{''.join(lines[-1:])}: {cause.rstrip('.')}.") from error
