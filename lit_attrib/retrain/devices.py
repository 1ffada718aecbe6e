"""From the `devices` option to one device per worker."""

import loky
import torch

from lit_attrib.exceptions import InputError, whole_number


def worker_devices(devices: int | str, accelerator: str, threads: int) -> list[str]:
    """A worker per GPU, or without GPUs one per `threads` cores."""
    if accelerator not in ("auto", "cpu", "gpu", "cuda"):
        raise InputError(f"accelerator must be 'auto', 'cpu' or 'gpu', not {accelerator!r}.")
    threads = whole_number("threads", threads, least=1)
    count = None if devices == "auto" else whole_number("devices, unless 'auto',", devices, least=1)
    gpus = torch.cuda.device_count()
    if accelerator == "cpu" or (accelerator == "auto" and not gpus):
        return ["cpu"] * (count or max(1, loky.cpu_count(only_physical_cores=True) // threads))
    if (count or 1) > gpus:
        raise InputError(f"{count or 1} GPUs are needed and {gpus} are visible. Ask for fewer, or accelerator='cpu'.")
    return [f"cuda:{index}" for index in range(count or gpus)]
