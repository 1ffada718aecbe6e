"""Running a user's Python: importing its files, reporting its errors, and seeding its random draws."""

import hashlib
import importlib
import random
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import numpy as np

from lit_attrib.exceptions import InputError, one_line

T = TypeVar("T")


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


def in_own_stream(seed: int, name: str, work: Callable[[], T]) -> T:
    """Call `work` with `random`, NumPy and torch seeded from (seed, name), and put their states back afterwards."""
    digest = hashlib.sha256(name.encode("utf-8", "backslashreplace")).digest()
    own_seed = int(np.random.SeedSequence([seed, *digest]).generate_state(1)[0])
    torch = sys.modules.get("torch")  # never imported here: most suites do not need it
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        # Its first import draws from `random`, and many libraries would cause that in the middle of some test.
        importlib.import_module("rich.style")
        random.seed(own_seed)
        np.random.seed(own_seed)
        if torch is not None:
            undo.enter_context(torch.random.fork_rng(None if torch.cuda.is_initialized() else []))
            torch.manual_seed(own_seed)
        result = work()
    # Work that imported torch itself may have drawn from a generator that nobody had seeded.
    return in_own_stream(seed, name, work) if torch is None and _torch_has_drawn() else result


def _torch_has_drawn() -> bool:
    if (torch := sys.modules.get("torch")) is None:
        return False
    return not torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(torch.initial_seed()).get_state())
