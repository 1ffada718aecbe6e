"""The state of the process while a fit runs."""

import ctypes
import os
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from lit_attrib.capture.isolation import quiet_lightning, seeded


@contextmanager
def fit_environment(threads: int) -> Iterator[None]:
    """Make a fit compute the same numbers in any process, and leave the caller's process as it was."""
    with ExitStack() as undo:
        undo.enter_context(quiet_lightning())
        undo.enter_context(seeded(0))
        undo.enter_context(_lightning_leftovers())
        # The number of threads decides the order of sums.
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        # The momentum of a dead unit decays into denormal numbers, on which a CPU is many times slower.
        undo.callback(torch.set_flush_denormal, bool(torch.tensor(1e-40, dtype=torch.float32) * 2 == 0))
        torch.set_flush_denormal(True)
        undo.enter_context(_memory_kept())
        yield


@contextmanager
def _memory_kept() -> Iterator[None]:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again in the next step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
    libc.mallopt(mmap_threshold, 32 << 20)
    libc.mallopt(trim_threshold, 1 << 30)
    try:
        yield
    finally:
        # These cannot be read back. 32 and 64 MB are where glibc's own adjustment ends up.
        libc.mallopt(trim_threshold, 64 << 20)


@contextmanager
def _lightning_leftovers() -> Iterator[None]:
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark = torch.backends.cudnn.benchmark
    variables = {
        name: os.environ.get(name) for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS", "CUBLAS_WORKSPACE_CONFIG")
    }
    interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        # Lightning turns SIGTERM into an exit with status 0, as if the bank were complete.
        raise SystemExit(stop.code or 128 + signal.SIGTERM) from None
    finally:
        if deterministic != torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        torch.backends.cudnn.benchmark = benchmark
        for name, value in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        if interrupt is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, interrupt)
