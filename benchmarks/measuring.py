"""What the benchmarks share."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil


def peak_megabytes() -> float:
    """Of this process or its largest child. Linux only: getrusage would report a peak inherited from the parent."""
    processes = [psutil.Process(), *psutil.Process().children()]
    statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in processes]
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1024


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
