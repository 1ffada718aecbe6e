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

from threadpoolctl import threadpool_limits

from lit_attrib import compat

_jobs: dict[str, Any] = {}
_KEPT = 3  # jobs; one may train while the other evaluates


class UnknownJob(Exception):
    """The worker is new, or has dropped the job, and must be sent it."""


def start(parent: int, variables: dict[str, str], cache_home: str) -> None:
    gc.freeze()  # a forked worker must not finalise its parent's garbage
    os.environ.update(variables, LIT_ATTRIB_CACHE=cache_home)
    threadpool_limits(int(variables["OMP_NUM_THREADS"]))
    compat.allow_worker_to_grow()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _jobs.clear()
    # Ctrl-C reaches the whole process group. The parent alone acts on it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # loky has made itself the default, and a DataLoader cannot start its workers that way.
    multiprocessing.set_start_method(multiprocessing.get_all_start_methods()[0], force=True)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def load(key: str, message: bytes) -> None:
    # Importing torch and Lightning makes a million objects that live for ever; collecting among them is wasted time.
    gc.disable()
    try:
        job = unpacked(message)
        if not _jobs:
            gc.freeze()
    finally:
        gc.enable()
    _jobs[key] = job
    for old in list(_jobs)[:-_KEPT]:
        del _jobs[old]


def run(key: str, message: bytes | None, folder: str, *arguments: Any) -> Any:
    os.chdir(folder)  # the parent may have moved since this worker started
    if message is not None:
        load(key, message)
    if key not in _jobs:
        raise UnknownJob
    return _jobs[key].run(*arguments)


def unpacked(message: bytes) -> Any:
    path, content = pickle.loads(message)
    sys.path += [entry for entry in path if entry not in sys.path]
    return pickle.loads(content)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
