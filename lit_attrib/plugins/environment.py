"""IndependentEnvironment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

import lightning.fabric.utilities.rank_zero
import lightning_fabric.utilities.rank_zero
from lightning.pytorch.plugins.environments import LightningEnvironment

if TYPE_CHECKING:
    _OlderEnvironment = object
else:
    from pytorch_lightning.plugins.environments import ClusterEnvironment as _OlderEnvironment

_RANK_HOLDERS = [home.utilities.rank_zero.rank_zero_only for home in (lightning.fabric, lightning_fabric)]


class IndependentEnvironment(LightningEnvironment, _OlderEnvironment):
    """Keeps a single-device fit to itself inside a SLURM or torchrun job.

    Lightning would otherwise log nothing on ranks above 0, refuse some task layouts, requeue the job, and silently
    resume any `hpc_ckpt_*.ckpt` that it finds. It looks at the process for the first and last of these, so creating
    this plugin makes the process rank 0 and sets SLURM_JOB_NAME=bash, which is Lightning's own switch for that.
    """

    def __init__(self) -> None:
        super().__init__()
        for holder in _RANK_HOLDERS:
            holder.rank = 0
        if "SLURM_NTASKS" in os.environ:
            os.environ["SLURM_JOB_NAME"] = "bash"

    @classmethod
    @contextmanager
    def temporarily(cls) -> Iterator[Self]:
        """Create one, and afterwards give the process back its rank and its job name."""
        ranks, name = [holder.rank for holder in _RANK_HOLDERS], os.environ.get("SLURM_JOB_NAME")
        try:
            yield cls()
        finally:
            for holder, rank in zip(_RANK_HOLDERS, ranks, strict=True):
                holder.rank = rank
            os.environ.pop("SLURM_JOB_NAME", None)
            os.environ.update({} if name is None else {"SLURM_JOB_NAME": name})

    @property
    def creates_processes_externally(self) -> bool:
        return False

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return 0

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        if num_devices * num_nodes > 1:
            raise ValueError("IndependentEnvironment is for a fit on one device. Set devices=1 and num_nodes=1.")

    def teardown(self) -> None:
        """The job's variables are not ours to remove."""
