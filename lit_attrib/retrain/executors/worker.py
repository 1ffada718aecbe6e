"""The inside of a worker process.

Nothing heavy is imported here, so that starting a worker returns at once and its imports overlap the parent's work.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from typing import Any

_job: Any = None


def start(parent: int, job: bytes) -> None:
    global _job
    # Ctrl-C reaches the whole process group. The parent alone acts on it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # loky has made itself the default, and a DataLoader cannot start its workers that way.
    multiprocessing.set_start_method(multiprocessing.get_all_start_methods()[0], force=True)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    # Importing torch and Lightning makes a million objects that live for ever; collecting among them is wasted time.
    gc.disable()
    _job = unpacked(job)
    gc.freeze()
    gc.enable()


def unpacked(message: bytes) -> Any:
    path, content = pickle.loads(message)
    sys.path += [entry for entry in path if entry not in sys.path]
    return pickle.loads(content)


def ready() -> None:
    """A first task, which makes the executor start its process."""


def run(*task: Any) -> Any:
    return _job.run(*task)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
