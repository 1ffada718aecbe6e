"""From the `devices` option to one device per worker."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import loky
import psutil
import torch
from lightning.pytorch.accelerators import MPSAccelerator

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.options import one_of, whole_number
from lit_attrib.tasks import widened

DeviceOption = int | Sequence[int] | Literal["auto"]

_WANTS_GPU = {"auto": None, "cpu": False, "gpu": True, "cuda": True, "mps": True}


@dataclass(frozen=True)
class Devices:
    """What was asked for. It is matched to a machine only where the fits run, since a login node has no GPUs."""

    count: int | None = None
    indices: tuple[int, ...] = ()  # among the visible GPUs
    gpu: bool | None = None  # None: if there is one
    threads: int = 1
    workers_per_gpu: int = 1
    backend: str | None = None  # "cuda" or "mps", if no other GPU will do

    @classmethod
    def parse(cls, devices: Any, accelerator: str = "auto", threads: int = 1, workers_per_gpu: int = 1) -> Self:
        one_of("accelerator", accelerator, _WANTS_GPU)
        asked = cls(
            gpu=_WANTS_GPU[accelerator],
            threads=whole_number("threads", threads, least=1),
            workers_per_gpu=whole_number("workers_per_gpu", workers_per_gpu, least=1),
            backend=accelerator if accelerator in ("cuda", "mps") else None,
        )
        if isinstance(devices, str) or not isinstance(devices, Sequence):
            count = None if devices == "auto" else whole_number("devices, unless 'auto' or a list,", devices, least=1)
            return replace(asked, count=count)
        indices = tuple(whole_number("Each entry of devices", index, least=0) for index in devices)
        if not indices or len(set(indices)) < len(indices) or accelerator == "cpu":
            raise InputError(
                f"A list as devices names GPUs, each once, and cannot be {list(devices)} with accelerator="
                f"{accelerator!r}. Give a number for CPU workers, or workers_per_gpu to share a GPU."
            )
        return replace(asked, count=len(indices), indices=indices, gpu=True)

    def gpus(self) -> list[torch.device]:
        """Those of this machine to use; none means the CPU."""
        if self.gpu is False:
            return []
        apple = MPSAccelerator.is_available()  # not torch's answer: a Trainer refuses an Intel Mac's GPU
        backend = self.backend or ("mps" if apple else "cuda")
        visible = int(apple) if backend == "mps" else torch.cuda.device_count()
        # No Mac has a second GPU, so a larger number there means CPU workers.
        if self.gpu is None and (not visible or (backend == "mps" and (self.count or 1) > 1)):
            return []
        indices = self.indices or range(self.count or max(visible, 1))
        if max(indices) >= visible:
            raise _no_such_gpu(backend, max(indices), visible)
        return [torch.device(backend, index) for index in indices]

    def computing_in(self, dtype: object) -> Self:
        """The CPU, if the choice was left to us and the GPU lacks this `dtype`."""
        if dtype != torch.float64 or not (gpus := self.gpus()) or has_float64(gpus[0]):
            return self
        if self.gpu:
            raise InputError(f"The model is in float64, and {gpus[0]} has no float64. Use accelerator='cpu'.")
        return replace(self, gpu=False)

    def slots(self) -> list[torch.device]:
        """A device for each worker. Every GPU gets one before any gets a second."""
        cores = loky.cpu_count(only_physical_cores=True)
        on_cpu = [torch.device("cpu")] * (self.count or max(1, cores // self.threads))
        return self.gpus() * self.workers_per_gpu or on_cpu


def seen_alone(device: torch.device) -> tuple[torch.device, dict[str, str]]:
    """The device's name in a process that sees no other GPU, and the variables that start such a process.

    A user's own `.cuda()` then lands on the right one, and no worker takes memory on the first.
    """
    if device.type != "cuda":
        return device, {}
    mask = _inherited_mask()
    name = str(device.index) if mask is None else os.environ[mask].split(",")[device.index].strip()
    return torch.device("cuda", 0), dict.fromkeys(_masks(), name)


def memory_of(device: torch.device) -> int:
    """All of a GPU's bytes. How many are free would depend on what else runs. Apple's GPUs share the machine's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total // 2


def has_float64(device: torch.device) -> bool:
    return device.type in ("cpu", "cuda") or widened(torch.ones(1, dtype=torch.float32, device=device)).device == device


def named_device(name: torch.device | str) -> torch.device:
    """A user's `device`, if it is there."""
    try:
        return torch.empty(0, dtype=torch.float32, device=name).device  # the default dtype may be one that MPS lacks
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:  # a build without CUDA asserts
        raise InputError(
            f"The device {name!r} cannot be used ({one_line(error)}). Use 'cpu', 'cuda:0', or 'mps' on a Mac."
        ) from error


def _masks() -> list[str]:
    """The variables that hide GPUs, of which the first that is set wins. torch calls AMD's GPUs "cuda" too.

    AMD's ROCR_VISIBLE_DEVICES is left alone, because these count among the GPUs that it shows.
    """
    return ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"] if torch.version.hip else ["CUDA_VISIBLE_DEVICES"]


def _inherited_mask() -> str | None:
    return next((name for name in _masks() if name in os.environ), None)


def _no_such_gpu(backend: str, index: int, visible: int) -> InputError:
    if backend == "mps" and not visible:
        return InputError("accelerator='mps' needs a Mac with Apple silicon, and finds none. Use accelerator='auto'.")
    if backend == "mps":
        return InputError(
            f"There is no GPU {index}: a Mac has one. Share it with workers_per_gpu, or ask for a number of workers "
            "with accelerator='cpu'."
        )
    mask = _inherited_mask()
    return InputError(
        f"There is no GPU {index}: {visible} are visible{f' under {mask}={os.environ[mask]}' if mask else ''}, counted "
        "from 0. Ask for those, or for a number of workers with accelerator='cpu'."
    )
