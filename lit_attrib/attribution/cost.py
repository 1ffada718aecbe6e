"""What a method took."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch

_PERIOD = 0.02  # seconds between two looks at the memory


@contextmanager
def measured(device: torch.device) -> Iterator[Callable[[], dict[str, float]]]:
    """Tells the `seconds` so far, and the `peak_megabytes` of this process or, if it works on one, of the GPU."""
    process, done = psutil.Process(), threading.Event()

    def in_use() -> int:
        return torch.cuda.memory_reserved(device) if device.type == "cuda" else process.memory_info().rss

    def follow() -> None:
        # The system's own peak is that of the process's whole life, and resetting it would spoil it for the user.
        while not done.wait(_PERIOD):
            peak[0] = max(peak[0], in_use())

    if device.type == "cuda":  # or an earlier method's peak would count
        torch.cuda.empty_cache()
    peak, start, follower = [in_use()], time.perf_counter(), threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield lambda: {"seconds": time.perf_counter() - start, "peak_megabytes": max(peak[0], in_use()) / 2**20}
    finally:
        done.set()
        follower.join()
