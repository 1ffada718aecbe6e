"""SlurmExecutor."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from lit_attrib.exceptions import InputError, RetrainError, one_line
from lit_attrib.options import from_extra, one_of, whole_number
from lit_attrib.reports.terminal import say
from lit_attrib.retrain.designs import Shard
from lit_attrib.retrain.devices import Devices
from lit_attrib.retrain.executors.local import LocalExecutor
from lit_attrib.retrain.executors.protocol import Running
from lit_attrib.retrain.executors.worker import unpacked
from lit_attrib.retrain.job import Outcome, Work, packed

_DEFAULTS = {"name": "lit_attrib", "timeout_min": 240, "cpus_per_task": 4, "stderr_to_stdout": True}
_REQUEUES = 20  # after a time limit; submitit's own 3 would not see a long job through
_POLL = 1.0  # seconds


class SlurmExecutor:
    """Submits an array of `shards` jobs and waits for them. A job that is pre-empted or runs out of time resumes.

    The bank must be on a file system that the nodes share. The loop's `devices` are those of each job.

    Args:
        shards: How many jobs share the fits.
        cluster: "slurm", or "local" to try the same jobs on this machine.
        **parameters: For submitit, such as `gpus_per_node`, `cpus_per_task`, `timeout_min` or `slurm_partition`.
    """

    def __init__(self, shards: int = 4, *, cluster: Literal["slurm", "local"] = "slurm", **parameters: Any) -> None:
        one_of("cluster", cluster, ("slurm", "local"))
        self._shards, self._cluster = whole_number("shards", shards, least=1), cluster
        self._parameters: dict[str, Any] = _DEFAULTS | parameters

    def check(self, devices: Devices) -> None:
        from_extra("submitit", "slurm")
        if self._cluster == "slurm" and not shutil.which("sbatch"):
            raise InputError("There is no sbatch here. Run this on a SLURM login node, or try it with cluster='local'.")
        with tempfile.TemporaryDirectory() as folder:
            self._submitter(folder)

    @contextmanager
    def start(self, work: Work, devices: Devices) -> Iterator[Running]:
        message = packed((work, devices))
        work.bank.path.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="jobs-", dir=work.bank.path))  # which no other user can write to
        jobs: list[Any] = []
        try:
            (folder / "work.pkl").write_bytes(message)  # by path, because submitit would store it once per job
            shards = [Shard(number, self._shards) for number in range(self._shards)]
            program = _Program(folder / "work.pkl", self._parameters["cpus_per_task"])
            try:
                jobs += self._submitter(folder).map_array(program, shards)
            except RuntimeError as error:
                raise InputError(f"SLURM refused the jobs ({one_line(error)}). Check the parameters.") from error
            say(f"Submitted the jobs {', '.join(job.job_id for job in jobs)}. Their logs are in {folder}.")
            yield Running(_watch(work, jobs), len(jobs))
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            for job in jobs if folder.exists() else ():
                job.cancel(check=False)
            for path in folder.glob("*.pkl"):
                path.unlink(missing_ok=True)

    def close(self) -> None:
        """Each array of jobs has ended by the time that `start` is left."""

    def _submitter(self, folder: Path | str) -> Any:
        requeues = {f"{self._cluster}_max_num_timeout": _REQUEUES}
        submitter = from_extra("submitit", "slurm").AutoExecutor(folder, cluster=self._cluster, **requeues)
        try:
            submitter.update_parameters(**self._parameters)
        except (AssertionError, NameError, ValueError) as error:
            raise InputError(f"submitit does not take these parameters ({one_line(error)}). Correct them.") from error
        return submitter


@dataclass(frozen=True)
class _Program:
    """What each job of the array runs."""

    message: Path
    cpus: int | None

    def __call__(self, shard: Shard) -> list[Outcome]:
        if self.cpus:  # a node need not keep a job to its share of the cores
            os.environ["LOKY_MAX_CPU_COUNT"] = str(self.cpus)
        work, devices = unpacked(self.message.read_bytes())
        outcomes: list[Outcome] = []
        try:
            with (
                closing(LocalExecutor(keep_out=True)) as local,
                local.start(replace(work, shard=shard), devices) as running,
            ):
                for outcome in running.outcomes:
                    outcomes.append(outcome)
                    if outcome.fatal:
                        break
        except (InputError, RetrainError) as error:
            outcomes.append(Outcome(fatal=str(error)))
        return outcomes

    def checkpoint(self, shard: Shard) -> Any:
        """Has submitit requeue the job. The bank is all the state there is."""
        return from_extra("submitit.helpers", "slurm").DelayedSubmission(self, shard)


def _watch(work: Work, jobs: Sequence[Any]) -> Iterator[Outcome]:
    """Progress is read off the bank. Failures are told at the end, so that one job's do not cancel the others."""
    missing, over = work.missing(), False
    while not over:
        time.sleep(_POLL)
        over = all(job.done() for job in jobs)
        if arrived := list(filter(work.bank.holds, missing)):
            missing.difference_update(arrived)
            yield Outcome(arrived)
    ending, reason = Outcome(), "its job ended without it"
    for job in jobs:
        try:
            for outcome in job.result():
                ending.failed |= outcome.failed
                ending.remarks |= outcome.remarks
                ending.trace, ending.fatal = ending.trace or outcome.trace, ending.fatal or outcome.fatal
        except RuntimeError:  # submitit's, for a job that raised or left no result
            reason = f"the job {job.job_id} failed; see {job.paths.stdout}"
    lost = Outcome.lost(work.bank, [] if ending.fatal else sorted(missing - ending.failed.keys()), reason)
    yield replace(ending, finished=lost.finished, failed=ending.failed | lost.failed)
