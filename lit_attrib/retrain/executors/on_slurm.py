"""SlurmExecutor."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from unittest import mock

from lit_attrib import compat
from lit_attrib.exceptions import InputError, RetrainError, one_line
from lit_attrib.options import from_extra, one_of, whole_number
from lit_attrib.reports.terminal import say
from lit_attrib.retrain.designs import Shard
from lit_attrib.retrain.devices import Devices
from lit_attrib.retrain.executors.local import LocalExecutor
from lit_attrib.retrain.executors.protocol import Running
from lit_attrib.retrain.executors.worker import unpacked
from lit_attrib.retrain.job import Outcome, Work, packed
from lit_attrib.storage.bank import Fit
from lit_attrib.storage.bank_writer import BankWriter
from lit_attrib.storage.layouts import MANIFEST

_DEFAULTS = {"name": "lit_attrib", "timeout_min": 240, "cpus_per_task": 4, "stderr_to_stdout": True}
_REQUEUES = 20  # after a time limit; submitit's own 3 would not see a long job through
_POLL = 1.0  # seconds
_STALE = 75  # seconds; by default NFS remembers for up to 60 that a file was not there
# SLURM's states of a job that will not run again. A pre-empted one requeues itself.
_ENDED = ("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT")
# Variables by which a user or a site says where and how to submit. The others describe the job that is running.
_SETTINGS = re.compile(r"SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)|SBATCH_(?!CPU_BIND|MEM_BIND).*|SUBMITIT_PREEMPT_SIGNAL")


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
            total = min(self._shards, len(work.design.fits))
            shards = [Shard(number, total) for number in range(total)]
            program = _Program(folder / "work.pkl", self._parameters["cpus_per_task"])
            try:
                with _outside_any_job():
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


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """A job that is submitted from another would inherit its CPU binding and memory, with which `srun` fails."""
    settings = {name: value for name, value in os.environ.items() if _SETTINGS.fullmatch(name)}
    with from_extra("submitit.helpers", "slurm").clean_env(), mock.patch.dict(os.environ, settings):
        yield


@dataclass(frozen=True)
class _Program:
    """What each job of the array runs."""

    message: Path
    cpus: int | None

    def __call__(self, shard: Shard) -> list[Outcome]:
        if self.cpus:  # a node need not keep a job to its share of the cores
            os.environ["LOKY_MAX_CPU_COUNT"] = str(self.cpus)
        work, devices = unpacked(self.message.read_bytes())
        work = replace(work, shard=shard)
        outcomes: list[Outcome] = []
        try:
            outcomes.append(Outcome(list(filter(work.bank.holds, work.own_fits()))))  # from before it was requeued
            with closing(LocalExecutor(keep_out=True)) as local, local.start(work, devices) as running:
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


def _watch(work: Work, jobs: list[Any]) -> Iterator[Outcome]:
    """Progress is read off the bank. Failures are told at the end, so that one job's do not cancel the others."""
    missing = work.missing()
    compat.set_final_states(jobs, _ENDED)
    while not all(job.done() for job in jobs):
        time.sleep(_POLL)
        if arrived := list(filter(work.bank.holds, missing)):
            missing.difference_update(arrived)
            yield Outcome(arrived)
        if time.time() > work.deadline and all(job.done() or job.state == "PENDING" for job in jobs):
            waiting, jobs = [job for job in jobs if not job.done()], [job for job in jobs if job.done()]
            for job in waiting:
                job.cancel(check=False)

    ending, dead = _reports(jobs)
    missing -= ending.failed.keys()
    _refresh(work.bank.path)
    # A job that died may have finished any of them. Were none to be seen, the bank would be discarded as empty.
    if dead and work.bank.recorded():
        _wait_to_see(work.bank, missing)
    if ending.finished and not _wait_to_see(work.bank, missing.intersection(ending.finished)):
        raise RetrainError(
            f"The jobs have written models to {work.bank.path} that this machine does not see. Check that it is on a "
            "file system which the nodes share, and run again."
        )
    reason = f"the job {dead[0].job_id} failed; see {dead[0].paths.stdout}" if dead else "its job ended without it"
    lost = Outcome.lost(work.bank, sorted(missing), reason)
    excused = ending.fatal or (time.time() > work.deadline and not dead)
    yield replace(ending, finished=lost.finished, failed=ending.failed | ({} if excused else lost.failed))


def _reports(jobs: list[Any]) -> tuple[Outcome, list[Any]]:
    """The sum of what the jobs say, and the jobs that have said nothing."""
    total, dead = Outcome(), []
    for job in jobs:
        try:
            outcomes = job.result()
        except RuntimeError:  # submitit's, for a job that raised or left no result
            dead.append(job)
            continue
        for outcome in outcomes:
            total.finished += outcome.finished
            total.failed |= outcome.failed
            total.remarks |= outcome.remarks
            total.trace, total.fatal = total.trace or outcome.trace, total.fatal or outcome.fatal
    return total, dead


def _wait_to_see(bank: BankWriter, fits: Collection[Fit]) -> bool:
    """Whether this machine comes to see the bank with these models, in the time that its view can lag a node's."""
    deadline = time.monotonic() + _STALE
    while True:
        fits = [fit for fit in fits if not bank.holds(fit)]
        # A folder's listing, which `some_fit` reads, is cached apart from the names that were looked up in it.
        if not fits and bank.some_fit() and (bank.path / MANIFEST).is_file():
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL)


def _refresh(bank: Path) -> None:
    """Have an NFS client forget what it knows of the bank's folders, as it does of any that has changed."""
    with suppress(OSError):  # then waiting has the same effect
        os.utime(bank)
        os.utime(bank / "subsets")
        for folder in bank.glob("subsets/[0-9]*"):
            os.utime(folder)
