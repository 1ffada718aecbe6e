"""From the `devices` option to one device per worker."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import loky
import psutil
import torch

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.options import one_of, whole_number

DeviceOption = int | Sequence[int] | Literal["auto"]


@dataclass(frozen=True)
class Devices:
    """What was asked for. It is matched to a machine only where the fits run, since a login node has no GPUs."""

    count: int | None = None
    indices: tuple[int, ...] = ()  # among the visible GPUs
    gpu: bool | None = None  # None: if there is one
    threads: int = 1
    workers_per_gpu: int = 1

    @classmethod
    def parse(cls, devices: Any, accelerator: str = "auto", threads: int = 1, workers_per_gpu: int = 1) -> Self:
        kinds = {"auto": None, "cpu": False, "gpu": True, "cuda": True}
        one_of("accelerator", accelerator, kinds)
        sharing = whole_number("threads", threads, least=1), whole_number("workers_per_gpu", workers_per_gpu, least=1)
        if isinstance(devices, str) or not isinstance(devices, Sequence):
            count = None if devices == "auto" else whole_number("devices, unless 'auto' or a list,", devices, least=1)
            return cls(count, (), kinds[accelerator], *sharing)
        indices = tuple(whole_number("Each entry of devices", index, least=0) for index in devices)
        if not indices or len(set(indices)) < len(indices) or accelerator == "cpu":
            raise InputError(
                f"A list as devices names GPUs, each once, and cannot be {list(devices)} with accelerator="
                f"{accelerator!r}. Give a number for CPU workers, or workers_per_gpu to share a GPU."
            )
        return cls(len(indices), indices, True, *sharing)

    def gpus(self) -> list[torch.device]:
        """Those of this machine to use; none means the CPU."""
        visible = torch.cuda.device_count()
        if self.gpu is False or (self.gpu is None and not visible):
            return []
        indices = self.indices or range(self.count or max(visible, 1))
        if max(indices) >= visible:
            mask = os.environ.get("CUDA_VISIBLE_DEVICES")
            raise InputError(
                f"There is no GPU {max(indices)}: {visible} are visible"
                f"{'' if mask is None else f' under CUDA_VISIBLE_DEVICES={mask}'}, counted from 0. Ask for those, or "
                "for a number of workers with accelerator='cpu'."
            )
        return [torch.device("cuda", index) for index in indices]

    def slots(self) -> list[torch.device]:
        """A device for each worker. Every GPU gets one before any gets a second."""
        cores = loky.cpu_count(only_physical_cores=True)
        on_cpu = [torch.device("cpu")] * (self.count or max(1, cores // self.threads))
        return self.gpus() * self.workers_per_gpu or on_cpu


def seen_alone(device: torch.device) -> tuple[torch.device, dict[str, str]]:
    """The device's name in a process that sees no other GPU, and the variables that start such a process.

    A user's own `.cuda()` then lands on the right one, and no worker takes memory on the first.
    """
    if device.type == "cpu":
        return device, {}
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    name = str(device.index) if mask is None else mask.split(",")[device.index].strip()
    return torch.device("cuda", 0), {"CUDA_VISIBLE_DEVICES": name}


def memory_of(device: torch.device) -> int:
    """All of a GPU's bytes. How many are free would depend on what else runs. Apple's GPUs share the machine's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total // 2


def named_device(name: torch.device | str) -> torch.device:
    """A user's `device`, if it is there and has float64."""
    try:
        return torch.empty(0, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:  # a build without CUDA asserts
        raise InputError(f"The device {name!r} cannot be used ({one_line(error)}). Use 'cpu' or 'cuda:0'.") from error
