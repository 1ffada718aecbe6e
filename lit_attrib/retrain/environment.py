"""The state of the process while a fit runs."""

import ctypes
import logging
import os
import platform
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from lit_attrib.isolation import quiet_lightning, seeded
from lit_attrib.plugins.environment import IndependentEnvironment

log = logging.getLogger(__name__)

_warned: set[str] = set()


@contextmanager
def fit_environment(threads: int) -> Iterator[None]:
    """Make a fit compute the same numbers in any process, and leave the caller's process as it was."""
    with ExitStack() as undo:
        undo.enter_context(quiet_lightning())
        _show_each_warning_once()
        undo.enter_context(seeded(0))
        undo.enter_context(torch.enable_grad())  # which a Trainer would leave on
        undo.enter_context(_lightning_leftovers())
        undo.enter_context(IndependentEnvironment.temporarily())
        # The number of threads decides the order of sums.
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        # The momentum of a dead unit decays into denormal numbers, on which a CPU is many times slower.
        undo.callback(torch.set_flush_denormal, bool(torch.tensor(1e-40, dtype=torch.float32) * 2 == 0))
        torch.set_flush_denormal(True)
        undo.enter_context(_memory_kept())
        yield


class Numerics(NamedTuple):
    """What a script sets once at its top, and its workers must do likewise."""

    dtype: torch.dtype
    matmul_precision: str
    cudnn_benchmark: bool

    @classmethod
    def current(cls) -> "Numerics":
        try:
            precision = torch.get_float32_matmul_precision()
        except RuntimeError:  # it was set per backend, and then torch refuses to sum it up
            precision = "high" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "highest"
        return cls(torch.get_default_dtype(), precision, torch.backends.cudnn.benchmark)

    @contextmanager
    def applied(self, device: torch.device) -> Iterator[None]:
        """Also makes `device` what a bare "cuda" means."""
        before = self.current()
        try:
            self._set()
            with torch.cuda.device(device.index if device.type == "cuda" else -1):
                yield
        finally:
            before._set()

    def _set(self) -> None:
        if self != self.current():
            torch.set_default_dtype(self.dtype)
            torch.set_float32_matmul_precision(self.matmul_precision)
            torch.backends.cudnn.benchmark = self.cudnn_benchmark


@contextmanager
def signals_as_exceptions(bank: Path) -> Iterator[None]:
    """Let SIGTERM unwind as Ctrl-C does, so that workers are ended, and say of either what it has cost."""

    def terminate(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    with ExitStack() as undo:
        if ours:
            undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate))
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            log.warning("Retraining was interrupted. The finished models are in %s, and a rerun trains the rest.", bank)
            raise


def _show_each_warning_once() -> None:
    """Python's own record of them is lost whenever filters change, so a user's would come again with every fit.

    Call it inside `catch_warnings`, which undoes it.
    """
    show = warnings.showwarning

    def show_if_new(message: Warning | str, *where: Any, **options: Any) -> None:
        if str(message) not in _warned:
            show(message, *where, **options)
            _warned.add(str(message))

    warnings.showwarning = show_if_new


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
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning's answer to Ctrl-C would end a notebook
            raise KeyboardInterrupt from None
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
