"""The state of the process while a fit runs."""

import ctypes
import logging
import os
import platform
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import torch

from lit_attrib.isolation import quiet_lightning, seeded
from lit_attrib.plugins.environment import IndependentEnvironment

log = logging.getLogger(__name__)

_warned: set[str] = set()


def _switch(place: str) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    owner, _, name = f"backends.{place}".rpartition(".")
    return lambda: getattr(attrgetter(owner)(torch), name), lambda value: setattr(attrgetter(owner)(torch), name, value)


# Since torch 2.9 each backend has a precision of its own. Those come last, because setting an older switch sets them.
_PRECISIONS = [f"{backend}.fp32_precision" for backend in ("cuda.matmul", "mkldnn.matmul", "cudnn.conv", "cudnn.rnn")]
_SWITCHES = {
    "matmul": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    **{f"cudnn.{name}": _switch(f"cudnn.{name}") for name in ("enabled", "benchmark", "deterministic", "allow_tf32")},
    **{place: _switch(place) for place in _PRECISIONS},
}
_WITHOUT_TF32 = {"matmul": "highest", "cudnn.allow_tf32": False} | dict.fromkeys(_PRECISIONS, "ieee")


@contextmanager
def fit_environment(threads: int, device: torch.device | None = None) -> Iterator[None]:
    """Make a fit compute the same numbers in any process, and leave the caller's process as it was."""
    with ExitStack() as undo:
        undo.enter_context(quiet_lightning())
        _show_each_warning_once()
        torch.empty(0, device=device)  # starts an accelerator, so that its generator is saved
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
    deterministic: tuple[bool, bool]  # whether algorithms must be, and whether others only warn
    switches: dict[str, Any]  # of precision and of cuDNN

    @classmethod
    def current(cls) -> "Numerics":
        deterministic = (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        switches = {}
        for name, (read, _) in _SWITCHES.items():
            # An older torch lacks the new ones, and a newer refuses to read the old once the new disagree with them.
            with suppress(AttributeError, RuntimeError):
                switches[name] = read()
        return cls(torch.get_default_dtype(), deterministic, switches)

    def at_full_precision(self, *, cudnn: bool) -> "Numerics":
        """Without TF32, and perhaps without cuDNN."""
        changes = _WITHOUT_TF32 | ({} if cudnn else {"cudnn.enabled": False})
        return self._replace(switches={name: changes.get(name, value) for name, value in self.switches.items()})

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
        now = self.current()
        torch.set_default_dtype(self.dtype)
        if self.deterministic != now.deterministic:
            torch.use_deterministic_algorithms(self.deterministic[0], warn_only=self.deterministic[1])
        for name, value in self.switches.items() if self.switches != now.switches else ():
            _SWITCHES[name][1](value)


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
