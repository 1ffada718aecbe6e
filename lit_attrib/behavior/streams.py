"""A random stream for each test, so that no test's draws depend on another's."""

import hashlib
import importlib
import random
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

import numpy as np

T = TypeVar("T")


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
